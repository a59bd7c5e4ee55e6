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
  if (magnitude == low_bits(type.bits - 1)) return NAN;
  if (exponent == 2 * bias + 1 && has_infinity(type)) return fraction ? NAN : sign * INFINITY;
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
    const auto source = [&](int at) { return in[at] ? operand(form, type, in[at] >> shift) : 0; };
    result |= rounded(form, formula(form, source(0), source(1), source(2))) << shift;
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

double extreme(const Form& form, double a, double b, bool wants_larger) {
  const bool signs_differ = signbit(a) != signbit(b);
  if (form.has("xorsign")) a = fabs(a), b = fabs(b);
  if (form.has("NaN") && (isnan(a) || isnan(b))) return NAN;
  const bool is_less = a < b || (a == b && signbit(a));
  const double chosen = isnan(a) ? b : isnan(b) || is_less != wants_larger ? a : b;
  return form.has("xorsign") && signs_differ ? -chosen : chosen;
}

double quotient(const Form& form, double a, double b) {
  // The approximate form multiplies by a reciprocal, which for such a divisor is flushed to zero.
  if (form.has("approx") && fabs(b) > 0x1p126) return a * copysign(0, b);
  return a / b;
}

// The approximate forms for doubles give only the upper word.
double coarse(const Form& form, double value) {
  if (form.type().bits < 64 || !form.has("ftz")) return value;
  return bits_as<double>(bits_as<u64>(value) >> 32 << 32);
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

u64 clamped_integer(const Type& type, __int128 value) {
  const __int128 most = low_bits(type.bits - (type.kind == Type::SIGNED));
  const __int128 least = type.kind == Type::SIGNED ? -most - 1 : 0;
  return larger(least, smaller(value, most));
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

}  // namespace

Outcome compare_floats(const Form& form, const Type& type, u64 a, u64 b) {
  const double left = operand(form, type, a), right = operand(form, type, b);
  return left < right ? LESS : left > right ? GREATER : left == right ? EQUAL : UNORDERED;
}

u64 combine_floats(const Form& form, u64 old, u64 value) {
  const u64 in[] = {old, value, 0};
  const auto formula = [](const Form& form, double a, double b, double) {
    return form.has("add") ? a + b : extreme(form, a, b, form.has("max"));
  };
  return on_elements(formula, form, in);
}

#define ROUNDINGS " rn rz rm rp ftz "
#define CONVERTED " s8 u8 tf32 e4m3x2 e5m2x2 " INTEGERS FLOATS
#define REAL(name, modifiers, expression)                                                     \
  {name, modifiers FLOATS, apply_with_rounding, Spread::FROM_ANY,                             \
   [](const Form& form, const u64* in) {                                                      \
     return on_elements(                                                                      \
         [](const Form& form, double a, double b, double c) -> double { return expression; }, \
         form, in);                                                                           \
   }}

const Definition FLOAT_ARITHMETIC[] = {
    REAL("add", ROUNDINGS "sat", a + b),
    REAL("sub", ROUNDINGS "sat", a - b),
    REAL("mul", ROUNDINGS "sat", a* b),
    REAL("fma", ROUNDINGS "sat relu", fused_multiply_add(form, a, b, c)),
    REAL("mad", ROUNDINGS "sat", fused_multiply_add(form, a, b, c)),
    REAL("div", ROUNDINGS "approx full", quotient(form, a, b)),
    REAL("rcp", ROUNDINGS "approx", coarse(form, 1 / a)),
    REAL("sqrt", ROUNDINGS "approx", sqrt(a)),
    REAL("rsqrt", " approx ftz", coarse(form, 1 / sqrt(a))),
    REAL("ex2", " approx ftz", exp2(a)),
    REAL("lg2", " approx ftz", log2(a)),
    REAL("sin", " approx ftz", sin(a)),
    REAL("cos", " approx ftz", cos(a)),
    REAL("tanh", " approx", tanh(a)),
    REAL("abs", " ftz", fabs(a)),
    REAL("neg", " ftz", -a),
    REAL("copysign", "", copysign(b, a)),
    REAL("min", " ftz NaN xorsign abs", extreme(form, a, b, false)),
    REAL("max", " ftz NaN xorsign abs", extreme(form, a, b, true)),
    {"testp", " finite infinite number notanumber normal subnormal f32 f64 ", apply_formula,
     Spread::FROM_ANY, test_class},
    {"cvt", ROUNDINGS "rna rni rzi rmi rpi sat satfinite relu" CONVERTED, apply_with_rounding,
     Spread::FROM_ALL, convert},
    {}};
