// Converts between doubles and every narrower format of number.
#pragma once
#include <math.h>

#include "program.h"

// Only e4m3 spends its top exponent on finite numbers.
inline bool has_infinity(const Type& type) { return type.exponent_bits != 4; }
// A tf32 lies in the top of its register.
inline u32 unused_bits(const Type& type) {
  return type.bits - 1 - type.exponent_bits - type.fraction_bits;
}

double decode_float(const Type& type, u64 bits);
// With `stays_finite`, what would become infinite becomes the largest finite number.
u64 encode_float(const Type& type, double value, Rounding rounding = Rounding::NEAREST_EVEN,
                 bool stays_finite = false);

// Saturates to the range of an integer type.
inline u64 clamped_integer(const Type& type, __int128 value) {
  const __int128 most = low_bits(type.bits - (type.kind == Type::SIGNED));
  const __int128 least = type.kind == Type::SIGNED ? -most - 1 : 0;
  return larger(least, smaller(value, most));
}
