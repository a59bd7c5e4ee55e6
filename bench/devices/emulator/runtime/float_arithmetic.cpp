// Floating-point instructions in every format and rounding mode, one lane at a time.
//
// Each is computed as a double and then rounded to its own format. For one addition, product,
// quotient or root, rounding twice gives the same as rounding once. Approximate instructions, such
// as ex2.approx, give the correctly rounded result.
#include <fenv.h>

#include "floats.h"
#include "warp.h"

double decode_float(const Type& type, u64 bits) {
  if (type.bits == 64) return bits_as<double>(bits);
  if (type.bits == 32) return bits_as<float>(u32(bits & ~low_bits(unused_bits(type))));
  const u32 magnitude = bits & low_bits(type.bits - 1), bias = low_bits(type.exponent_bits - 1);
  const u32 exponent = magnitude >> type.fraction_bits;
  const u32 fraction = magnitude & low_bits(type.fraction_bits);
  const double sign = bits >> (type.bits - 1) & 1 ? -1 : 1;
  if (magnitude == low_bits(type.bits - 1)) return copysign(NAN, sign);
  if (exponent == 2 * bias + 1 && has_infinity(type))
    return copysign(fraction ? NAN : INFINITY, sign);
  const u64 unit = u64(larger(exponent, 1u) + 1023 - bias - type.fraction_bits) << 52;
  return sign * (fraction | u32(exponent > 0) << type.fraction_bits) * bits_as<double>(unit);
}

u64 encode_float(const Type& type, double value, Rounding rounding, bool stays_finite) {
  if (type.bits == 64) return bits_as<u64>(value);
  if (isnan(value)) return low_bits(type.bits - 1);
  // The host's own conversion is quicker, and is set to round in the instruction's way.
  if (type.fraction_bits == 23) return bits_as<u32>(float(value));
  const u64 bits = bits_as<u64>(value), is_negative = bits >> 63;
  const i32 least_exponent = 1 - i32(low_bits(type.exponent_bits - 1));
  const i32 exponent = i32(bits >> 52 & 0x7ff) - 1023;
  const u64 significand = (bits & low_bits(52)) | u64(exponent > -1023) << 52;
  const u32 dropped = smaller(52 - type.fraction_bits + larger(least_exponent - exponent, 0), 63);
  const u64 rest = significand & low_bits(dropped), half = u64(1) << (dropped - 1);
  u64 magnitude = significand >> dropped;
  magnitude += u64(larger(exponent - least_exponent, 0)) << type.fraction_bits;

  const bool is_nearest = rounding <= Rounding::NEAREST_AWAY;
  const bool is_outward = rounding == (is_negative ? Rounding::DOWN : Rounding::UP);
  const bool tie_goes_up = rounding == Rounding::NEAREST_AWAY || magnitude & 1;
  magnitude += is_nearest ? rest > half || (rest == half && tie_goes_up) : is_outward && rest;

  const u64 beyond = has_infinity(type) ? low_bits(type.exponent_bits) << type.fraction_bits
                                        : low_bits(type.bits - 1);
  const bool may_overflow = !stays_finite && (is_nearest || is_outward || isinf(value));
  magnitude = smaller(magnitude, may_overflow ? beyond : beyond - 1);
  return is_negative << (type.bits - 1) | magnitude << unused_bits(type);
}

namespace {

u64 flush_subnormal(const Type& type, u64 bits) {
  const bool is_subnormal = !(bits >> type.fraction_bits & low_bits(type.exponent_bits));
  return is_subnormal ? bits & u64(1) << (type.bits - 1) : bits;
}

// In a conversion, .ftz is about the side that is f32 alone.
bool flushes(const Form& form, const Type& type) {
  return form.has("ftz") && (form.type_count == 1 || type.bits == 32 || form.true_outcomes);
}

double operand(const Form& form, const Type& type, u64 bits) {
  return decode_float(type, flushes(form, type) ? flush_subnormal(type, bits) : bits);
}

u64 rounded(const Form& form, double value) {
  if (form.has("sat")) value = value > 0 ? smaller(value, 1.0) : 0;
  if (form.has("relu") && value <= 0) value = 0;
  const u64 bits = encode_float(form.type(), value, form.rounding, form.has("satfinite"));
  return flushes(form, form.type()) ? flush_subnormal(form.type(), bits) : bits;
}

using RealFormula = double (*)(const Form&, double a, double b, double c);

__attribute__((noinline)) u64 on_elements(RealFormula formula, const Form& form, const u64* in) {
  const Type& type = form.type();
  u64 result = 0;
  for (u32 shift = 0; shift < type.bits * type.count; shift += type.bits) {
    const double a = operand(form, type, in[0] >> shift);
    const double b = in[1] ? operand(form, type, in[1] >> shift) : 0;
    const double c = in[2] == in[1] ? b : operand(form, type, in[2] >> shift);
    result |= rounded(form, formula(form, a, b, c)) << shift;
  }
  return result;
}

// Rounding twice in one direction is the same as rounding once, so the host rounds that way too.
void apply_with_rounding(Warp& warp, const Instruction& instruction) {
  const Rounding rounding = instruction.form->rounding;
  if (rounding <= Rounding::NEAREST_AWAY) return apply_formula(warp, instruction);
  if (rounding == Rounding::TO_ZERO) fesetround(FE_TOWARDZERO);
  else fesetround(rounding == Rounding::DOWN ? FE_DOWNWARD : FE_UPWARD);
  apply_formula(warp, instruction);
  fesetround(FE_TONEAREST);
}

// The product of two narrow floats is exact. An inexact sum is made odd, which keeps the second
// rounding from taking it for a tie.
double fused_multiply_add(const Form& form, double a, double b, double c) {
  if (form.type().bits == 64 || form.rounding != Rounding::NEAREST_EVEN) return fma(a, b, c);
  const double product = a * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  if (!isfinite(sum) || error == 0 || bits_as<u64>(sum) & 1) return sum;
  return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

// Only sm_100 and later have a third source.
double extreme(const Form& form, double a, double b, double c, bool wants_larger) {
  if (form.has("NaN") && (isnan(a) || isnan(b) || isnan(c))) return NAN;
  const auto choose = [&](double left, double right) {
    if (form.has("abs")) left = fabs(left), right = fabs(right);
    const bool is_less = left < right || (left == right && signbit(left));
    return isnan(left) ? right : isnan(right) || is_less != wants_larger ? left : right;
  };
  const double chosen = choose(choose(a, b), c);
  return form.has("xorsign") && signbit(a) != signbit(b) ? -chosen : chosen;
}

double quotient(const Form& form, double a, double b) {
  // The approximate form multiplies by a reciprocal, which for such a divisor is flushed to zero.
  if (form.has("approx") && fabs(b) > 0x1p126) return a * copysign(0, b);
  return a / b;
}

// With .ftz, the approximate forms for doubles read and give only the upper word.
template <bool TAKES_ROOT>
u64 coarse_reciprocal(const Form& form, const u64* in) {
  const double given = operand(form, form.type(), in[0] >> 32 << 32);
  const double value = 1 / (TAKES_ROOT ? sqrt(given) : given);
  return (isnan(value) ? low_bits(63) : rounded(form, value)) >> 32 << 32;
}

// It keeps the other bits even of a NaN.
u64 copy_sign(const Form& form, const u64* in) {
  const u64 magnitude = low_bits(form.type().bits - 1);
  return (in[0] & ~magnitude) | (in[1] & magnitude);
}

u64 test_class(const Form& form, const u64* in) {
  const Type& type = form.type();
  const double value = decode_float(type, in[0]);
  const bool is_subnormal = value != 0 && flush_subnormal(type, in[0]) != in[0];
  if (form.has("finite")) return -u64(isfinite(value));
  if (form.has("infinite")) return -u64(isinf(value) != 0);
  if (form.has("number")) return -u64(!isnan(value));
  if (form.has("notanumber")) return -u64(isnan(value));
  // PTX counts zero as normal.
  if (form.has("normal")) return -u64(isfinite(value) && !is_subnormal);
  return -u64(is_subnormal);
}

u64 convert_integer(const Form& form, u64 bits) {
  const Type &to = form.type(), &from = form.last_type();
  bits = from.extend(bits);
  const __int128 value = from.kind == Type::SIGNED ? __int128(i64(bits)) : __int128(bits);
  if (to.kind != Type::FLOAT) return form.has("sat") ? clamped_integer(to, value) : to.extend(bits);
  // What a double cannot hold is kept as one sticky bit, so that only the last rounding counts.
  const bool is_large = value >= i64(1) << 53 || value <= -(i64(1) << 53);
  if (to.bits < 64 && is_large && bits & 0x7ff) bits = (bits & ~u64(0x7ff)) | 0x800;
  return rounded(form, from.kind == Type::SIGNED ? double(i64(bits)) : double(bits));
}

u64 convert_float(const Form& form, u64 bits) {
  const Type &to = form.type(), &from = form.last_type();
  double value = operand(form, from, bits);
  if (form.rounds_to_integer) value = nearbyint(value);
  if (to.kind == Type::FLOAT) return rounded(form, value);
  if (isnan(value))
    return from.bits == 64 || to.bits == 64 ? to.extend(u64(1) << (to.bits - 1)) : 0;
  return clamped_integer(to, __int128(larger(-0x1p65, smaller(value, 0x1p65))));
}

u64 convert(const Form& form, const u64* in) {
  const Type &to = form.type(), &from = form.last_type();
  if (from.kind != Type::FLOAT) return convert_integer(form, in[0]);
  if (to.count == 1) return convert_float(form, in[0]);
  const bool is_packed = from.count == 2;
  const u64 high = is_packed ? in[0] >> from.bits : in[0], low = is_packed ? in[0] : in[1];
  return convert_float(form, high) << to.bits | convert_float(form, low);
}

u64 clamp_and_pack(const Form& form, const u64* in) {
  const Type& to = form.type();
  const auto clamped = [&](i32 value) { return clamped_integer(to, value) & low_bits(to.bits); };
  return (in[2] << to.bits | clamped(in[0])) << to.bits | clamped(in[1]);
}

}  // namespace

Outcome compare_floats(const Form& form, const Type& type, u64 a, u64 b) {
  const double left = operand(form, type, a), right = operand(form, type, b);
  return left < right ? LESS : left > right ? GREATER : left == right ? EQUAL : UNORDERED;
}

u64 combine_floats(const Form& form, u64 old, u64 value) {
  const u64 in[] = {old, value, value};
  const auto formula = [](const Form& form, double a, double b, double) {
    return form.has("add") ? a + b : extreme(form, a, b, b, form.has("max"));
  };
  // Global memory adds f32 as if with .ftz.
  Form effective = form;
  if (form.type().bits == 32 && form.space != Space::SHARED)
    effective.words |= u64(1) << Word("ftz").number;
  return on_elements(formula, effective, in);
}

#define ROUNDINGS " rn rz rm rp ftz "
#define CONVERTED " s8 u8 tf32 e4m3x2 e5m2x2 " INTEGERS FLOATS
#define REAL(name, modifiers, expression)                                                        \
  {name, modifiers, apply_with_rounding, Spread::FROM_ANY, [](const Form& form, const u64* in) { \
     return on_elements(                                                                         \
         [](const Form& form, double a, double b, double c) -> double { return expression; },    \
         form, in);                                                                              \
   }}

const Definition FLOAT_ARITHMETIC[] = {
    REAL("add", ROUNDINGS "sat" FLOATS, a + b),
    REAL("sub", ROUNDINGS "sat" FLOATS, a - b),
    REAL("mul", ROUNDINGS "sat" FLOATS, a* b),
    REAL("fma", ROUNDINGS "sat relu" FLOATS, fused_multiply_add(form, a, b, c)),
    REAL("mad", ROUNDINGS "sat f32 f64 ", fused_multiply_add(form, a, b, c)),
    REAL("div", ROUNDINGS "approx full f32 f64 ", quotient(form, a, b)),
    REAL("rcp", ROUNDINGS "f32 f64 ", 1 / a),
    REAL("rcp", " approx ftz f32 ", 1 / a),
    REAL("sqrt", ROUNDINGS "approx f32 f64 ", sqrt(a)),
    REAL("rsqrt", " approx ftz f32 ", 1 / sqrt(a)),
    REAL("rsqrt", " approx f64 ", 1 / sqrt(a)),
    {"rcp", " approx ftz f64 ", apply_formula, Spread::FROM_ANY, coarse_reciprocal<false>},
    {"rsqrt", " approx ftz f64 ", apply_formula, Spread::FROM_ANY, coarse_reciprocal<true>},
    REAL("ex2", " approx ftz f32" HALVES, exp2(a)),
    REAL("lg2", " approx ftz f32 ", log2(a)),
    REAL("sin", " approx ftz f32 ", sin(a)),
    REAL("cos", " approx ftz f32 ", cos(a)),
    REAL("tanh", " approx f32" HALVES, tanh(a)),
    REAL("abs", " ftz" FLOATS, fabs(a)),
    REAL("neg", " ftz" FLOATS, -a),
    REAL("min", " ftz NaN xorsign abs" FLOATS, extreme(form, a, b, c, false)),
    REAL("max", " ftz NaN xorsign abs" FLOATS, extreme(form, a, b, c, true)),
    {"copysign", " f32 f64 ", apply_formula, Spread::FROM_ANY, copy_sign},
    {"testp", " finite infinite number notanumber normal subnormal f32 f64 ", apply_formula,
     Spread::FROM_ANY, test_class},
    {"cvt", ROUNDINGS "rna rni rzi rmi rpi sat satfinite relu" CONVERTED, apply_with_rounding,
     Spread::FROM_ALL, convert, true},
    {"cvt.pack.sat", " s2 u2 s4 u4 s8 u8 s16 u16 s32 b32 ", apply_formula, Spread::FROM_ALL,
     clamp_and_pack, true},
    {}};
