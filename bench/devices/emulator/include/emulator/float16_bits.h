// Converts between floats and the bits of fp16 and bf16. It works by arithmetic, since g++ has
// _Float16 on x86-64 only from version 12.
#pragma once

namespace emulator {

enum Rounding { NEAREST, TO_ZERO, UP, DOWN };

inline double round_whole(double value, Rounding rounding) {
  return rounding == NEAREST   ? __builtin_rint(value)
         : rounding == TO_ZERO ? __builtin_trunc(value)
         : rounding == UP      ? __builtin_ceil(value)
                               : __builtin_floor(value);
}

inline double power_of_two(int exponent) { return as<double>(Bits(1023 + exponent) << 52); }

// Rounds to a 16-bit format whose fraction has this many bits.
template <int FRACTION>
unsigned round_to_16_bits(double value, Rounding rounding = NEAREST) {
  constexpr int BIAS = (1 << (14 - FRACTION)) - 1;
  constexpr unsigned INFINITE = (2 * BIAS + 1) << FRACTION;
  if (value != value) return 0x7fff;
  const unsigned sign = as<Bits>(value) >> 63 << 15;
  int exponent = int(as<Bits>(value) >> 52 & 2047) - 1023;
  if (exponent > BIAS) {
    const bool is_inward = rounding == TO_ZERO || rounding == (sign ? UP : DOWN);
    return sign | (INFINITE - (is_inward && exponent < 1024));
  }
  if (exponent < 1 - BIAS) exponent = 1 - BIAS;
  const double scaled = round_whole(value * power_of_two(FRACTION - exponent), rounding);
  // A significand that rounds up to the next power of two carries into the exponent.
  return sign | (((exponent + BIAS - 1) << FRACTION) + int(__builtin_fabs(scaled)));
}

inline unsigned to_fp16(float value) { return round_to_16_bits<10>(value); }

inline float from_fp16(unsigned bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? __builtin_nanf("") : __builtin_inff())
                          : exponent == 0 ? fraction * 0x1p-24f
                                          : as<float>(((bits & 0x7fff) << 13) + (112u << 23));
  return as<float>(as<unsigned>(magnitude) | (bits & 0x8000) << 16);
}

inline float from_bf16(unsigned bits) { return as<float>(bits << 16); }

// As the GPU's conversions do, it saturates, and turns a NaN into zero or, in 64 bits, the top bit.
template <class Integer>
Integer to_integer(double value, Rounding rounding) {
  constexpr bool IS_SIGNED = Integer(-1) < 0;
  constexpr Integer MOST = ~0ull >> (64 - 8 * sizeof(Integer) + IS_SIGNED), LEAST = ~MOST;
  if (value != value) return sizeof(Integer) == 8 ? Integer(1ull << 63) : 0;
  const double whole = round_whole(value, rounding);
  return whole >= double(MOST) ? MOST : whole <= double(LEAST) ? LEAST : Integer(whole);
}

}  // namespace emulator

// Calls `define(suffix, rounding, ...)` for each of the four roundings.
#define EMULATOR_ROUNDINGS(define, ...)                                                   \
  define(_rn, emulator::NEAREST, __VA_ARGS__) define(_rz, emulator::TO_ZERO, __VA_ARGS__) \
  define(_ru, emulator::UP, __VA_ARGS__) define(_rd, emulator::DOWN, __VA_ARGS__)
