// The type of x and y, chosen by ELEMENT. All arithmetic is fp32, with one rounding at the end.
#pragma once
#include "platform.cuh"

#define FP32 0
#define FP16 1
#define BF16 2

#if ELEMENT == FP32
using Element = float;
DEVICE float to_float(Element value) { return value; }
DEVICE Element to_element(float value) { return value; }
DEVICE void unpack(u32 word, float* values) { values[0] = __uint_as_float(word); }
DEVICE u32 pack(const float* values) { return __float_as_uint(values[0]); }
#else
struct Element {
  unsigned short bits;
};

DEVICE float to_float(Element value) {
  return ELEMENT == FP16 ? from_fp16(value.bits) : __uint_as_float(u32(value.bits) << 16);
}

DEVICE void unpack(u32 word, float* values) {
  values[0] = to_float({(unsigned short)word});
  values[1] = ELEMENT == FP16 ? from_fp16(word >> 16) : __uint_as_float(word & 0xffff0000u);
}

DEVICE u32 pack(const float* values) {
  return ELEMENT == FP16 ? to_fp16_pair(values[0], values[1]) : to_bf16_pair(values[0], values[1]);
}

DEVICE Element to_element(float value) {
  const float pair[2] = {value, 0.0f};
  return {(unsigned short)pack(pair)};
}
#endif

constexpr int PER_WORD = sizeof(u32) / sizeof(Element);
constexpr int PER_VECTOR = sizeof(uint4) / sizeof(Element);

DEVICE void unpack(uint4 vector, float* values) {
  unpack(vector.x, values);
  unpack(vector.y, values + PER_WORD);
  unpack(vector.z, values + 2 * PER_WORD);
  unpack(vector.w, values + 3 * PER_WORD);
}

DEVICE uint4 pack_vector(const float* values) {
  return {pack(values), pack(values + PER_WORD), pack(values + 2 * PER_WORD),
          pack(values + 3 * PER_WORD)};
}

DEVICE uint4 masked_vector() {
  constexpr u32 WORD = ELEMENT == FP32 ? 0xff800000u : ELEMENT == FP16 ? 0xfc00fc00u : 0xff80ff80u;
  return {WORD, WORD, WORD, WORD};
}
