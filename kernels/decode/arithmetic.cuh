// The model's arithmetic on the few values that one thread holds. All of it is in fp32.
#pragma once
#include "step.cuh"

DEVICE float low_half(u32 pair) { return __uint_as_float(pair << 16); }
DEVICE float high_half(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

DEVICE float4 widened(uint2 pairs) {
  return {low_half(pairs.x), high_half(pairs.x), low_half(pairs.y), high_half(pairs.y)};
}

DEVICE uint2 rounded(float4 values) {
  return {to_bf16_pair(values.x, values.y), to_bf16_pair(values.z, values.w)};
}

// Four bf16 values, from `values[4 * quad]` on.
DEVICE uint2 load_quad(const bf16* values, int quad) {
  return __ldca(reinterpret_cast<const uint2*>(values) + quad);
}

DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
DEVICE float4 operator*(float4 a, float b) { return a * float4{b, b, b, b}; }

// a * b + c
DEVICE float4 multiply_add(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

DEVICE float dot(float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, a.x * b.x)));
}

// The eight floats that go with one vector of bf16.
struct Octet {
  float4 low, high;
};

DEVICE Octet widened(uint4 vector) {
  return {widened(uint2{vector.x, vector.y}), widened(uint2{vector.z, vector.w})};
}

DEVICE float dot(uint4 vector, Octet x) {
  const Octet weights = widened(vector);
  float sum = dot(weights.low, x.low);
  sum = fmaf(weights.high.y, x.high.y, fmaf(weights.high.x, x.high.x, sum));
  return fmaf(weights.high.w, x.high.w, fmaf(weights.high.z, x.high.z, sum));
}

// Adds up the lanes whose numbers differ only in the bits from FIRST up to, but not including, END.
template <int FIRST, int END>
DEVICE float sum_of_lanes(float value) {
#pragma unroll
  for (int bit = FIRST; bit < END; bit *= 2) value += __shfl_xor_sync(ALL_LANES, value, bit);
  return value;
}

// RMSNorm multiplies by this and by its gains.
DEVICE float inverse_rms(float sum_of_squares, int count) {
  return rsqrtf(fmaf(sum_of_squares, 1.0f / count, __uint_as_float(NORM_EPS_BITS)));
}

DEVICE float swiglu(float gate, float up) {
  return __fdividef(gate, 1 + fast_exp2(-LOG2_E * gate)) * up;
}

// For the next two, a head lies in this many neighbouring lanes, and the whole warp must call.
constexpr int HEAD_QUADS = HEAD_WIDTH / 4;

DEVICE float4 normalise_head(float4 values, float4 gains) {
  return values * gains * inverse_rms(sum_of_lanes<1, HEAD_QUADS>(dot(values, values)), HEAD_WIDTH);
}

// RoPE at one position. It pairs each value with the one that lies half a head away.
class Rotation {
 public:
  Rotation() = default;
  DEVICE Rotation(const Step& step, int position) {
    const int quad = position * HALF + threadIdx.x % HALF;
    cosines = __ldca(reinterpret_cast<const float4*>(step.cosines) + quad);
    sines = __ldca(reinterpret_cast<const float4*>(step.sines) + quad);
  }

  DEVICE float4 of(float4 values) const {
    const float4 partners{partner(values.x), partner(values.y), partner(values.z),
                          partner(values.w)};
    return multiply_add(partners * (threadIdx.x & HALF ? 1.0f : -1.0f), sines, values * cosines);
  }

 private:
  static constexpr int HALF = HEAD_QUADS / 2;
  static DEVICE float partner(float value) { return __shfl_xor_sync(ALL_LANES, value, HALF); }
  float4 cosines, sines;
};
