#ifndef PACKS_CUH
#define PACKS_CUH

template <typename T, int COUNT>
struct __align__(16) Pack {
  T values[COUNT];

  __device__ static Pack load(const T* from) {
    const int4 bits = *reinterpret_cast<const int4*>(from);
    Pack pack;
    memcpy(&pack.values, &bits, sizeof bits);
    return pack;
  }

  __device__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

template <class Merge>
__device__ __forceinline__ float across_warp(float value, Merge merge) {
  for (int bits = 16; bits; bits >>= 1) value = merge(value, __shfl_xor_sync(~0u, value, bits));
  return value;
}

#endif
