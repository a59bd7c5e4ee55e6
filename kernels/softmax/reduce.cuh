// Reductions in a fixed order, which leave the same bits in every thread that takes part.
#pragma once
#include "platform.cuh"

struct Max {
  static DEVICE float identity() { return minus_infinity(); }
  static DEVICE float apply(float a, float b) { return fmaxf(a, b); }
};

struct Sum {
  static DEVICE float identity() { return 0.0f; }
  static DEVICE float apply(float a, float b) { return a + b; }
};

// Over each aligned run of SPAN lanes, a power of two. The whole warp must call it.
template <class Op, int SPAN = WARP>
DEVICE float reduce_lanes(float value) {
#pragma unroll
  for (int distance = SPAN / 2; distance > 0; distance /= 2)
    value = Op::apply(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

// One instruction in place of five shuffles, where the GPU has it.
template <int SPAN>
DEVICE float max_of_lanes(float value) {
#if HAS_WARP_MAX
  // Flipping a negative float's other bits makes floats compare as integers. It is its own inverse.
  const auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  if (SPAN == WARP)
    return __uint_as_float(flip(__reduce_max_sync(ALL_LANES, flip(__float_as_uint(value)))));
#endif
  return reduce_lanes<Max, SPAN>(value);
}

template <class Op, int BLOCK>
DEVICE float reduce_block(float value) {
  __shared__ float of_warp[BLOCK / WARP];
  const int lane = threadIdx.x % WARP;
  value = reduce_lanes<Op>(value);
  if (lane == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();  // every warp has written
  if (threadIdx.x < WARP) {
    value = reduce_lanes<Op>(lane < BLOCK / WARP ? of_warp[lane] : Op::identity());
    __syncwarp();
    if (lane == 0) of_warp[0] = value;
  }
  __syncthreads();  // the first warp has merged
  value = of_warp[0];
  __syncthreads();  // every thread has read, so the next reduction may write
  return value;
}

// What to subtract before exponentiating. A wholly masked stretch has a max of -inf, and
// -inf - -inf is NaN; with a shift of zero its exponentials are zero, as they should be.
DEVICE float shift_for(float max) { return max == minus_infinity() ? 0.0f : max; }
