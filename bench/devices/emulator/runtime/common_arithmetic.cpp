// The instructions that kernels spend their time in, as loops that the host can vectorise.
// An opcode that is not listed here falls to the general definitions, which are ten times slower.
#include <fenv.h>

#include "warp.h"

namespace {

template <class Value>
Value lane_value(const u32* words, u32 lane) {
  if constexpr (sizeof(Value) == 8)
    return bits_as<Value>(words[lane] | u64(words[LANES + lane]) << 32);
  else if constexpr (sizeof(Value) == 4) return bits_as<Value>(words[lane]);
  else return words[lane];
}

// A GPU has one NaN of 32 bits, whatever the operands were.
u32 result_bits(float value) { return value == value ? bits_as<u32>(value) : 0x7fffffff; }
u64 result_bits(double value) { return bits_as<u64>(value); }
u32 result_bits(bool value) { return -u32(value); }
template <class Integer>
Integer result_bits(Integer value) {
  return value;
}

// A comparison may have a second result, which is the opposite of its first.
void set_opposite(Warp& warp, const Instruction& instruction) {
  const Operand* results = instruction.operands;
  for (u32 lane : Lanes{warp.active}) warp.set(results[1], lane, ~warp.get(results[0], lane));
}

// Inactive lanes are computed too, and then keep their old values.
template <class A, class B, class C, class Compute>
void in_all_lanes(Warp& warp, const Instruction& instruction, Compute compute) {
  const Operand* sources = instruction.sources();
  const u32 last = instruction.source_count() - 1;
  u32* result = warp.low(instruction.operands[0]);
  const u32 *a = warp.low(sources[0]), *b = warp.low(sources[smaller(1u, last)]);
  const u32 *c = warp.low(sources[last]), *active = warp.active_bits.lanes;
#pragma GCC ivdep
  for (u32 lane = 0; lane < LANES; ++lane) {
    const auto bits = result_bits(
        compute(lane_value<A>(a, lane), lane_value<B>(b, lane), lane_value<C>(c, lane)));
    result[lane] ^= (result[lane] ^ u32(bits)) & active[lane];
    if constexpr (sizeof bits == 8)
      result[LANES + lane] ^= (result[LANES + lane] ^ u32(bits >> 32)) & active[lane];
  }
  if (instruction.results > 1) set_opposite(warp, instruction);
}

float float_extreme(float a, float b, bool wants_larger) {
  // As integers in this order, the two zeros differ too.
  const auto key = [](float x) { return bits_as<i32>(x) ^ (bits_as<i32>(x) >> 31 & 0x7fffffff); };
  const bool takes_b = (a != a) | ((b == b) & ((key(a) < key(b)) == wants_larger));
  return takes_b ? b : a;
}

// Only sm_100 and later have a third source, and the loop for three is much slower.
template <bool WANTS_LARGER>
void choose_float(Warp& warp, const Instruction& instruction) {
  const auto of_two = [](float a, float b, float) { return float_extreme(a, b, WANTS_LARGER); };
  const auto of_three = [&](float a, float b, float c) { return of_two(of_two(a, b, 0), c, 0); };
  if (instruction.source_count() == 2) in_all_lanes<float, float, float>(warp, instruction, of_two);
  else in_all_lanes<float, float, float>(warp, instruction, of_three);
}

// Every call of expf has one.
void fma_rounding_down(Warp& warp, const Instruction& instruction) {
  fesetround(FE_DOWNWARD);
  in_all_lanes<float, float, float>(
      warp, instruction, [](float a, float b, float c) { return __builtin_fmaf(a, b, c); });
  fesetround(FE_TONEAREST);
}

}  // namespace

#define MIXED(name, types, A, B, C, spread, expression)                                  \
  {name, types,                                                                          \
   [](Warp& warp, const Instruction& instruction) {                                      \
     in_all_lanes<A, B, C>(warp, instruction, [](A a, B b, C c) { return expression; }); \
   },                                                                                    \
   Spread::spread}
#define ANY(name, types, T, expression) MIXED(name, types, T, T, T, FROM_ANY, expression)
#define ALL(name, types, T, expression) MIXED(name, types, T, T, T, FROM_ALL, expression)
#define WORD_TYPES " b32 u32 s32 "
#define LONG_TYPES " b64 u64 s64 "
#define ORDERINGS(type, T)                                                         \
  ANY("setp.lt", " " type " ", T, a < b), ANY("setp.le", " " type " ", T, a <= b), \
      ANY("setp.gt", " " type " ", T, a > b), ANY("setp.ge", " " type " ", T, a >= b)

const Definition COMMON_ARITHMETIC[] = {
    ANY("copy", WORD_TYPES "b16 u16 s16 f16 f32 f16x2 pred ", u32, a),
    ANY("copy", LONG_TYPES "f64 ", u64, a),
    ALL("pack.b32", "", u32, (a & 0xffff) | b << 16),
    MIXED("selp", WORD_TYPES "b16 u16 s16 f32 ", u32, u32, u32, FROM_CHOSEN, c ? a : b),
    MIXED("selp", LONG_TYPES "f64 ", u64, u64, u32, FROM_CHOSEN, c ? a : b),
    ANY("add", " s16 u16 s32 u32 ", u32, a + b),
    ANY("sub", " s16 u16 s32 u32 ", u32, a - b),
    ALL("mul.lo", " s32 u32 ", u32, a* b),
    ALL("mad.lo", " s32 u32 ", u32, a* b + c),
    ALL("mul.hi.s32", "", i32, i32(i64(a) * b >> 32)),
    ALL("mul.hi.u32", "", u32, u32(u64(a) * b >> 32)),
    ALL("mul.wide.s32", "", i32, i64(a) * b),
    ALL("mul.wide.u32", "", u32, u64(a) * b),
    MIXED("mad.wide.s32", "", i32, i32, u64, FROM_ALL, i64(a) * b + c),
    MIXED("mad.wide.u32", "", u32, u32, u64, FROM_ALL, u64(a) * b + c),
    ANY("min.s32", "", i32, smaller(a, b)),
    ANY("max.s32", "", i32, larger(a, b)),
    ALL("and", " b16 b32 pred ", u32, a& b),
    ALL("or", " b16 b32 pred ", u32, a | b),
    ALL("xor", " b16 b32 pred ", u32, a ^ b),
    ANY("not", " b16 b32 pred ", u32, ~a),
    ALL("shl.b32", "", u32, a << b % 32 & -u32(b < 32)),
    ALL("shr", " b32 u32 ", u32, a >> b % 32 & -u32(b < 32)),
    MIXED("shr.s32", "", i32, u32, u32, FROM_ALL, a >> smaller(b, 31u)),
    ANY("add", " s64 u64 ", u64, a + b),
    ALL("mul.lo", " s64 u64 ", u64, a* b),
    MIXED("shl.b64", "", u64, u32, u32, FROM_ALL, a << b % 64 & -u64(b < 64)),
    ANY("cvt.s64.s32", "", i32, i64(a)),
    ANY("cvt.u64.u32", "", u32, u64(a)),
    ANY("setp.eq", WORD_TYPES, u32, a == b),
    ANY("setp.ne", WORD_TYPES, u32, a != b),
    ORDERINGS("s32", i32),
    ORDERINGS("u32", u32),
    ANY("setp.gt.f32", "", float, a > b),
    ANY("setp.lt.f32", "", float, a < b),
    ANY("setp.eq.f32", "", float, a == b),
    ANY("add", " rn f32 ", float, a + b),
    ANY("sub", " rn f32 ", float, a - b),
    ANY("mul", " rn f32 ", float, a* b),
    ANY("div.rn.f32", "", float, a / b),
    ANY("fma.rn.f32", "", float, __builtin_fmaf(a, b, c)),
    {"fma.rm.f32", "", fma_rounding_down, Spread::FROM_ANY},
    ANY("cvt.sat.f32.f32", "", float, a > 0 ? smaller(a, 1.0f) : 0.0f),
    ANY("fma.rn.f64", "", double, __builtin_fma(a, b, c)),
    ANY("ex2.approx.ftz.f32", "", float, a < -126 ? 0 : __builtin_exp2f(a)),
    ANY("neg.f32", "", float, -a),
    ANY("abs.f32", "", float, __builtin_fabsf(a)),
    {"min.f32", "", choose_float<false>, Spread::FROM_ANY},
    {"max.f32", "", choose_float<true>, Spread::FROM_ANY},
    {}};
