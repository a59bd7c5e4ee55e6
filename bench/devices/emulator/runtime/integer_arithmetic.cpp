// Integer, bitwise and comparing instructions in every width, one lane at a time.
#include "floats.h"
#include "warp.h"

void apply_formula(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 count = smaller(instruction.source_count(), 4u);
  for (u32 lane : Lanes{warp.active}) {
    u64 in[4] = {};
    for (u32 at = 0; at < count; ++at) in[at] = warp.get(instruction.sources()[at], lane);
    // So one formula for min or max serves both two sources and three.
    if (count == 2) in[2] = in[1];
    warp.set(instruction.operands[0], lane, form.definition->formula(form, in));
  }
}

namespace {

// It holds every integer of PTX with its sign, and the bits of every product.
using Exact = __int128;
using IntegerFormula = Exact (*)(const Form&, Exact a, Exact b, const u64* in);

Exact exact(const Type& type, u64 bits) {
  return type.kind == Type::SIGNED ? Exact(i64(type.extend(bits))) : Exact(type.extend(bits));
}

__attribute__((noinline)) u64 on_integers(IntegerFormula formula, const Form& form, const u64* in) {
  const Type& type = form.type();
  const auto element = [&](u32 shift) {
    Exact value = formula(form, exact(type, in[0] >> shift), exact(type, in[1] >> shift), in);
    if (form.has("relu") && value < 0) value = 0;
    return form.has("sat") ? clamped_integer(type, value) : u64(value);
  };
  return type.count == 1 ? element(0) : element(16) << 16 | u16(element(0));
}

Exact product(const Form& form, Exact a, Exact b) {
  const Exact whole = static_cast<unsigned __int128>(a) * b;
  return form.has("hi") ? whole >> form.type().bits : whole;
}

Exact product_of_24_bits(const Form& form, Exact a, Exact b) {
  const Type narrow{form.type().kind, 24};
  return exact(narrow, a) * exact(narrow, b) >> (form.has("hi") ? 16 : 0);
}

// The last operand of mad.wide is as wide as the product.
Exact addend(const Form& form, u64 bits) {
  return form.has("wide") ? Exact(bits) : exact(form.type(), bits);
}

u64 unsigned_bits(const Form& form, Exact value) { return value & low_bits(form.type().bits); }
u32 bit_length(u64 bits) { return bits ? 64 - __builtin_clzll(bits) : 0; }

u64 reversed(const Form& form, u64 bits) {
  u64 result = 0;
  for (u32 at = 0; at < form.type().bits; ++at) result = result << 1 | (bits >> at & 1);
  return result;
}

u32 find_top_bit(const Form& form, Exact value) {
  const u32 length = bit_length(value < 0 ? ~value : value);
  if (!length) return ~0u;
  return form.has("shiftamt") ? form.type().bits - length : length - 1;
}

u32 find_nth_bit(u32 mask, u32 base, i32 offset) {
  if (offset == 0) return mask >> base % 32 & 1 ? base : ~0u;
  const i32 step = offset > 0 ? 1 : -1;
  for (u32 at = base; at < 32; at += step)
    if (mask >> at & 1 && (offset -= step) == 0) return at;
  return ~0u;
}

Exact extract_field(const Form& form, Exact value, u8 start, u8 length) {
  if (!length) return 0;
  const Type field{form.type().kind, smaller(length, form.type().bits)};
  return field.extend(value >> smaller<u32>(start, 64));
}

u64 insert_field(u64 field, u64 into, u8 start, u8 length) {
  if (start >= 64) return into;
  const u64 mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

u32 bit_count(const Form& form, u32 count) {
  return form.has("clamp") ? smaller(count, 32u) : count % 32;
}

u32 funnel_shift(const Form& form, u32 low, u32 high, u32 count) {
  const u64 both = u64(high) << 32 | low;
  return form.has("l") ? both << bit_count(form, count) >> 32 : both >> bit_count(form, count);
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (u32 at = 0; at < 4; ++at, selectors >>= 4) {
    const u8 byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= u32(selectors & 8 ? u8(-(byte >> 7)) : byte) << 8 * at;
  }
  return result;
}

// A mode of prmt is a table of four sets of selectors, with the first set at the right.
u32 permute_in_mode(const u64* in, u64 table) {
  return permute_bytes(in[0], in[1], table >> in[2] % 4 * 16);
}

u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (u32 row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

u32 dot_product(const Form& form, const u64* in, u8 terms) {
  const Type left{form.types[0].kind, u8(32 / terms)}, right{form.types[1].kind, 8};
  const u32 bytes = in[1] >> (form.has("hi") ? 16 : 0);
  u32 sum = in[2];
  for (u32 at = 0; at < terms; ++at)
    sum += left.extend(in[0] >> at * left.bits) * right.extend(bytes >> at * 8);
  return sum;
}

// The video instructions work on the halves or the bytes of a word. Their last two types are those
// of the sources, and with .add they sum their results.
template <u8 BITS_EACH>
u64 on_parts(IntegerFormula formula, const Form& form, const u64* in) {
  const Type to{form.type().kind, BITS_EACH}, right{form.last_type().kind, BITS_EACH};
  const Type left{form.types[form.type_count - 2].kind, BITS_EACH};
  u32 sum = in[2], packed = 0;
  for (u32 shift = 0; shift < 32; shift += BITS_EACH) {
    const Exact value =
        formula(form, exact(left, in[0] >> shift), exact(right, in[1] >> shift), in);
    const u64 bits = form.has("sat") ? clamped_integer(to, value) : value;
    sum += bits;
    packed |= (bits & low_bits(BITS_EACH)) << shift;
  }
  return form.has("add") ? sum : packed;
}

// A division by zero does not stop a GPU. Its result is only unspecified.
void divide(Warp& warp, const Instruction& instruction) {
  u32 by_zero = 0;
  for (u32 lane : Lanes{warp.active})
    by_zero |= u32(!instruction.form->type().extend(warp.get(instruction.operands[2], lane)))
               << lane;
  apply_formula(warp, instruction);
  if (!by_zero) return;
  const u8 origin = new_origin("division", warp, instruction, first_lane(by_zero));
  const Operand result = instruction.operands[0];
  warp.mark(result, {by_zero | warp.undefined_in(result).lanes, origin});
}

// These instructions chain additions through a flag. After a subtraction it holds the borrow.
template <bool TAKES_CARRY, int SIGN>
void add_with_carry(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  for (u32 lane : Lanes{warp.active}) {
    const auto source = [&](u32 at) {
      return exact(form.type(), warp.get(instruction.sources()[at], lane));
    };
    const u32 last = instruction.source_count() - 1;
    const Exact first = last == 2 ? product(form, source(0), source(1)) : source(0);
    const Exact carry = TAKES_CARRY && warp.carries >> lane & 1;
    const Exact sum =
        unsigned_bits(form, first) + SIGN * (unsigned_bits(form, source(last)) + carry);
    warp.set(instruction.operands[0], lane, sum);
    if (!form.has("cc")) continue;
    warp.carries = (warp.carries & ~(1u << lane)) | u32(sum >> form.type().bits != 0) << lane;
  }
}

Outcome compare_integers(Exact a, Exact b) { return a < b ? LESS : a > b ? GREATER : EQUAL; }

bool holds(const Form& form, u64 a, u64 b) {
  const Type& type = form.last_type();
  if (type.kind == Type::FLOAT) return compare_floats(form, type, a, b) & form.true_outcomes;
  return compare_integers(exact(type, a), exact(type, b)) & form.true_outcomes;
}

bool with_predicate(const Form& form, bool outcome, bool predicate) {
  if (form.has("and")) return outcome && predicate;
  if (form.has("or")) return outcome || predicate;
  return form.has("xor") ? outcome != predicate : outcome;
}

// The second result of lop3 says whether any bit of the first is set.
void look_up_and_test(Warp& warp, const Instruction& instruction) {
  apply_formula(warp, instruction);
  for (u32 lane : Lanes{warp.active}) {
    const bool is_set = u32(warp.get(instruction.operands[0], lane));
    const bool predicate = warp.get(instruction.sources()[4], lane);
    warp.set(instruction.operands[1], lane,
             -u64(with_predicate(*instruction.form, is_set, predicate)));
  }
}

// The second result is the opposite of the first or, for a packed type, that of the high halves.
void set_predicates(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const Operand* sources = instruction.sources();
  for (u32 lane : Lanes{warp.active}) {
    const u64 a = warp.get(sources[0], lane), b = warp.get(sources[1], lane);
    const bool predicate = instruction.source_count() > 2 && warp.get(sources[2], lane);
    const bool first = holds(form, a, b);
    const bool outcomes[] = {first,
                             form.type().count == 2 ? holds(form, a >> 16, b >> 16) : !first};
    for (u32 at = 0; at < instruction.results; ++at)
      warp.set(instruction.operands[at], lane, -u64(with_predicate(form, outcomes[at], predicate)));
  }
}

u64 set_number(const Form& form, const u64* in) {
  const Type& to = form.type();
  const u32 halves = form.last_type().count;
  const u64 yes = to.kind == Type::FLOAT ? encode_float(to, 1) : low_bits(32 / halves);
  u64 result = 0;
  for (u32 shift = 0; shift < 16 * halves; shift += 16)
    if (with_predicate(form, holds(form, in[0] >> shift, in[1] >> shift), in[2]))
      result |= yes << shift;
  return result;
}

u64 select_by_sign(const Form& form, const u64* in) {
  const Type& type = form.last_type();
  if (type.kind != Type::FLOAT) return i32(in[2]) >= 0 ? in[0] : in[1];
  return compare_floats(form, type, in[2], 0) & (GREATER | EQUAL) ? in[0] : in[1];
}

// A move also packs several registers into one, or takes one apart.
void move(Warp& warp, const Instruction& instruction) {
  const u32 bits = instruction.form->type().bytes() * 8;
  const u32 source_bits = bits / instruction.source_count(),
            result_bits = bits / instruction.results;
  for (u32 lane : Lanes{warp.active}) {
    u64 value = 0;
    for (u32 at = 0; at < instruction.source_count(); ++at)
      value |= (warp.get(instruction.sources()[at], lane) & low_bits(source_bits))
               << at * source_bits;
    for (u32 at = 0; at < instruction.results; ++at)
      warp.set(instruction.operands[at], lane, value >> at * result_bits);
  }
}

}  // namespace

u64 combine(const Form& form, u64 old, u64 value, u64 replacement) {
  if (form.type().kind == Type::FLOAT) return combine_floats(form, old, value);
  const Exact a = exact(form.type(), old), b = exact(form.type(), value);
  if (form.has("add")) return a + b;
  if (form.has("min")) return smaller(a, b);
  if (form.has("max")) return larger(a, b);
  if (form.has("and")) return a & b;
  if (form.has("or")) return a | b;
  if (form.has("xor")) return a ^ b;
  if (form.has("inc")) return a >= b ? 0 : a + 1;
  if (form.has("dec")) return a == 0 || a > b ? b : a - 1;
  if (form.has("cas")) return a == b ? replacement : old;
  return value;
}

#define FORMULA(on_operands, expression)                                                       \
  [](const Form& form, const u64* in) {                                                        \
    return on_operands(                                                                        \
        [](const Form& form, Exact a, Exact b, const u64* in) -> Exact { return expression; }, \
        form, in);                                                                             \
  }
#define INTEGER(name, modifiers, spread, expression) \
  {name, modifiers, apply_formula, Spread::spread, FORMULA(on_integers, expression)}
#define MIXING(name, modifiers, spread, formula) \
  {name, modifiers, apply_formula, Spread::spread, formula, true}
#define VIDEO(name, modifiers, expression)                                                  \
  MIXING(name "2", modifiers " add s32 u32 ", FROM_ALL, FORMULA(on_parts<16>, expression)), \
      MIXING(name "4", modifiers " add s32 u32 ", FROM_ALL, FORMULA(on_parts<8>, expression))
#define PERMUTATION(mode, table) INTEGER("prmt.b32." mode, "", FROM_ALL, permute_in_mode(in, table))
#define LOOKED_UP FORMULA(on_integers, look_up_bits(a, b, in[2], in[3]))
#define LARGE " s32 u32 s64 u64 "
#define COMPARED " eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz "

const Definition INTEGER_ARITHMETIC[] = {
    INTEGER("add", " sat s16x2 u16x2" INTEGERS, FROM_ANY, a + b),
    INTEGER("sub", " sat" INTEGERS, FROM_ANY, a - b),
    INTEGER("mul", " lo hi wide" INTEGERS, FROM_ALL, product(form, a, b)),
    INTEGER("mad", " lo hi wide sat" INTEGERS, FROM_ALL, product(form, a, b) + addend(form, in[2])),
    INTEGER("mul24", " lo hi s32 u32 ", FROM_ALL, product_of_24_bits(form, a, b)),
    INTEGER("mad24", " lo hi sat s32 u32 ", FROM_ALL,
            product_of_24_bits(form, a, b) + addend(form, in[2])),
    INTEGER("sad", INTEGERS, FROM_ANY, larger(a, b) - smaller(a, b) + in[2]),
    INTEGER("abs", " s16 s32 s64 ", FROM_ANY, larger(a, -a)),
    INTEGER("neg", " s16 s32 s64 ", FROM_ANY, -a),
    INTEGER("min", " relu s16x2 u16x2" INTEGERS, FROM_ANY, smaller(a, b)),
    INTEGER("max", " relu s16x2 u16x2" INTEGERS, FROM_ANY, larger(a, b)),
    INTEGER("and", BITS, FROM_ALL, a& b),
    INTEGER("or", BITS, FROM_ALL, a | b),
    INTEGER("xor", BITS, FROM_ALL, a ^ b),
    INTEGER("not", BITS, FROM_ANY, ~a),
    INTEGER("cnot", BITS, FROM_ANY, !a),
    INTEGER("shl", BITS, FROM_ALL, u32(in[1]) < 64 ? u64(a) << u32(in[1]) : 0),
    INTEGER("shr", BITS INTEGERS, FROM_ALL, a >> smaller<u32>(in[1], 64)),
    INTEGER("shf", " l r wrap clamp b32 ", FROM_ALL, funnel_shift(form, a, b, in[2])),
    INTEGER("popc", " b32 b64 ", FROM_ANY, __builtin_popcountll(a)),
    INTEGER("clz", " b32 b64 ", FROM_ANY, form.type().bits - bit_length(a)),
    INTEGER("brev", " b32 b64 ", FROM_ANY, reversed(form, a)),
    INTEGER("bfind", " shiftamt" LARGE, FROM_ANY, find_top_bit(form, a)),
    INTEGER("fns.b32", "", FROM_ANY, find_nth_bit(a, b, in[2])),
    INTEGER("bfe", LARGE, FROM_ALL, extract_field(form, a, in[1], in[2])),
    INTEGER("bfi", " b32 b64 ", FROM_ALL, insert_field(a, b, in[2], in[3])),
    INTEGER("bmsk", " wrap clamp b32 ", FROM_ANY,
            low_bits(bit_count(form, b)) << bit_count(form, a)),
    INTEGER("szext", " wrap clamp s32 u32 ", FROM_ALL,
            extract_field(form, a, 0, bit_count(form, in[1]))),
    INTEGER("prmt.b32", "", FROM_ALL, permute_bytes(a, b, in[2])),
    PERMUTATION("f4e", 0x6543'5432'4321'3210),
    PERMUTATION("b4e", 0x0123'7012'6701'5670),
    PERMUTATION("rc8", 0x3333'2222'1111'0000),
    PERMUTATION("ecl", 0x3333'3222'3211'3210),
    PERMUTATION("ecr", 0x3210'2210'1110'0000),
    PERMUTATION("rc16", 0x3232'1010'3232'1010),
    {"lop3.b32", "", apply_formula, Spread::FROM_ALL, LOOKED_UP},
    {"lop3", " and or b32 ", look_up_and_test, Spread::FROM_ALL, LOOKED_UP},
    MIXING("dp4a", " s32 u32 ", FROM_ALL, FORMULA(on_integers, dot_product(form, in, 4))),
    MIXING("dp2a", " lo hi s32 u32 ", FROM_ALL, FORMULA(on_integers, dot_product(form, in, 2))),
    VIDEO("vadd", " sat", a + b),
    VIDEO("vsub", " sat", a - b),
    VIDEO("vavrg", " sat", (a + b + (a + b >= 0)) >> 1),
    VIDEO("vabsdiff", " sat", larger(a, b) - smaller(a, b)),
    VIDEO("vmin", " sat", smaller(a, b)),
    VIDEO("vmax", " sat", larger(a, b)),
    VIDEO("vset", " eq ne lt le gt ge", (compare_integers(a, b) & form.true_outcomes) != 0),
    {"div", INTEGERS, divide, Spread::FROM_ANY, FORMULA(on_integers, b ? a / b : -1)},
    {"rem", INTEGERS, divide, Spread::FROM_ANY, FORMULA(on_integers, b ? a % b : -1)},
    {"add.cc", LARGE, add_with_carry<false, 1>, Spread::FROM_ANY},
    {"sub.cc", LARGE, add_with_carry<false, -1>, Spread::FROM_ANY},
    {"mad", " lo hi cc" LARGE, add_with_carry<false, 1>, Spread::FROM_ALL},
    {"addc", " cc" LARGE, add_with_carry<true, 1>, Spread::FROM_ANY},
    {"subc", " cc" LARGE, add_with_carry<true, -1>, Spread::FROM_ANY},
    {"madc", " lo hi cc" LARGE, add_with_carry<true, 1>, Spread::FROM_ALL},
    {"setp", COMPARED INTEGERS BITS FLOATS, set_predicates, Spread::FROM_ANY},
    MIXING("set", COMPARED INTEGERS BITS FLOATS, FROM_ANY, set_number),
    MIXING("slct", " ftz f32 f64" INTEGERS BITS, FROM_ALL, select_by_sign),
    {"mov", " f32 f64" INTEGERS BITS, move, Spread::FROM_ALL},
    {}};
