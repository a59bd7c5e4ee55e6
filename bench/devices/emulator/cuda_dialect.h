// The part of CUDA C++ that the kernels use, for g++. It includes no standard header, which keeps
// a build short.
#pragma once
#include "scheduler.h"

#define EMULATED
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __shared__ static thread_local

#define threadIdx (emulator::current->thread)
#define blockIdx (emulator::current->block)
#define blockDim (emulator::current->block_size)
#define gridDim (emulator::current->grid_size)

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace emulator {

template <class Word>
Word poll(const Word* word) {
  before_poll();
  return *word;
}

template <class Word>
void publish(Word* word, Word value) {
  before_write();
  *word = value;
}

inline uint4* as_vector(const void* address) {
  if (reinterpret_cast<unsigned long>(address) % sizeof(uint4)) fail("misaligned 16-byte access");
  return static_cast<uint4*>(const_cast<void*>(address));
}

// By arithmetic, since g++ has _Float16 on x86-64 only from version 12.
inline float from_fp16(unsigned bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? __builtin_nanf("") : __builtin_inff())
                          : exponent == 0 ? fraction * 0x1p-24f
                                          : (1024 + fraction) * 0x1p-25f * (1 << exponent);
  return bits & 0x8000 ? -magnitude : magnitude;
}

inline unsigned to_fp16(float value) {
  const unsigned sign = __builtin_signbit(value) ? 0x8000 : 0;
  const float magnitude = __builtin_fabsf(value);
  if (!(magnitude < 65520)) return sign | (value != value ? 0x7e00 : 0x7c00);
  const int exponent = magnitude < 0x1p-14f ? -14 : __builtin_ilogbf(magnitude);
  const int significand = __builtin_rintf(__builtin_ldexpf(magnitude, 10 - exponent));
  // A significand that rounds up to the next power of two carries into the exponent.
  return sign | (((exponent + 14) << 10) + significand);
}

// Calls a kernel with its arguments given as the driver takes them: an array of pointers.
template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  struct InOrder {  // braces evaluate left to right, which a plain call does not promise
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  InOrder{kernel, *static_cast<Parameters*>(*arguments++)...};
}

}  // namespace emulator

#define EMULATOR_ENTRY(kernel) \
  extern "C" EXPORTED void run_##kernel(void** arguments) { emulator::call(kernel, arguments); }

extern "C" EXPORTED char* shared_anchor() {
  __shared__ char anchor;
  return &anchor;
}

inline int min(int a, int b) { return a < b ? a : b; }
extern "C" float expf(float) noexcept;
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float __fdividef(float a, float b) { return a / b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

inline void __nanosleep(unsigned) { emulator::before_poll(); }
inline void __syncthreads() { emulator::block_barrier(); }
inline void __syncwarp() { emulator::warp_exchange(0); }

inline float __shfl_xor_sync(unsigned, float value, int distance) {
  const unsigned* values = emulator::warp_exchange(__float_as_uint(value));
  return __uint_as_float(values[threadIdx.x % 32 ^ distance]);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned* votes = emulator::warp_exchange(vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline int __reduce_max_sync(unsigned, int value) {
  const unsigned* values = emulator::warp_exchange(value);
  for (int lane = 0; lane < 32; ++lane) value = int(values[lane]) > value ? values[lane] : value;
  return value;
}

inline bool __all_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, !vote) == 0; }

inline unsigned atomicAdd(unsigned* word, unsigned value) {
  emulator::before_write();
  return (*word += value) - value;
}

inline unsigned atomicCAS(unsigned* word, unsigned expected, unsigned value) {
  emulator::before_write();
  const unsigned old = *word;
  if (old == expected) *word = value;
  return old;
}
