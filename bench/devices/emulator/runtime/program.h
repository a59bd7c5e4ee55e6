// A module's instructions, as the runtime holds them.
#pragma once
#include <stdint.h>
#include <string.h>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;

// For what runs once for each lane of each access.
#define INLINE inline __attribute__((always_inline))

template <class To, class From>
To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}
template <class Number>
Number smaller(Number a, Number b) {
  return a < b ? a : b;
}
template <class Number>
Number larger(Number a, Number b) {
  return a < b ? b : a;
}
inline u64 low_bits(u32 count) { return count >= 64 ? ~u64(0) : (u64(1) << count) - 1; }

struct Type {
  enum Kind : u8 { UNSIGNED, SIGNED, FLOAT, PREDICATE } kind;
  // A packed type, such as f16x2, has `count` elements of `bits` each.
  u8 bits, count, exponent_bits, fraction_bits;

  u32 bytes() const { return bits * count / 8; }
  // Registers may hold anything above a type's own bits, so every use of a value extends it.
  u64 extend(u64 value) const {
    const u32 spare = 64 - bits;
    return kind == SIGNED ? i64(value << spare) >> spare : value << spare >> spare;
  }
};

enum class Space : u8 { GENERIC, GLOBAL, SHARED, LOCAL, PARAMETER };
enum class Rounding : u8 { NEAREST_EVEN, NEAREST_AWAY, TO_ZERO, DOWN, UP };
// The threads for which an atomic or a fence counts. A plain access has no scope.
enum Scope : u8 { NO_SCOPE, BLOCK, CLUSTER, GPU, SCOPE_COUNT };

// The modifiers that some instruction asks about.
// clang-format off
constexpr const char* WORDS[] = {
    "ftz", "sat", "satfinite", "relu", "NaN", "xorsign", "abs", "approx", "hi", "lo", "wide", "cc", "and",
    "or", "xor", "add", "inc", "dec", "min", "max", "exch", "cas", "popc", "l", "wrap", "clamp",
    "shiftamt", "y", "z", "up", "down", "bfly", "all", "any", "ballot", "finite", "infinite",
    "number", "notanumber", "normal", "relaxed", "release", "acq_rel", "parity", "expect_tx",
    "noinc", "trans", "col", "a", "b", "global", "ignore", "L2::cache_hint", "unused"};
// clang-format on
static_assert(sizeof WORDS / sizeof *WORDS <= 64);

// Turns a modifier into its number while compiling, so that a misspelt one is an error.
struct Word {
  u32 number = 0;
  consteval Word(const char* name) {
    while (__builtin_strcmp(WORDS[number], name)) ++number;
  }
};

struct Warp;
struct Instruction;
struct Form;
using Handler = void (*)(Warp&, const Instruction&);
// Computes one lane's result from the bits of its sources.
using Formula = u64 (*)(const Form&, const u64* sources);

// When an instruction's result counts as undefined. Where the defined source might decide the
// result alone, as in `x & 0`, all the source registers must be undefined.
enum class Spread : u8 { FROM_ANY, FROM_ALL, FROM_CHOSEN, NEVER, BY_HANDLER };

struct Definition {
  // An opcode matches if it starts with `name`, and all its other modifiers are among `modifiers`.
  const char *name, *modifiers;
  Handler handler;
  Spread spread = Spread::NEVER;
  Formula formula = nullptr;
  // Otherwise a second type, as in add.f32.f16, makes it another instruction.
  bool mixes_types = false;
};

// The outcomes of a comparison.
enum Outcome : u8 { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// An opcode with its modifiers, such as `ld.relaxed.gpu.global.v4.u32`.
struct Form {
  const Definition* definition;
  Type types[4];
  u8 type_count, vector, true_outcomes;
  Space space;
  Scope scope;
  Rounding rounding;
  bool rounds_to_integer;
  // The sizes m, n and k of a matrix instruction.
  u8 shape[3];
  u64 words;

  bool has(Word word) const { return words >> word.number & 1; }
  const Type& type() const { return types[0]; }
  const Type& last_type() const { return types[type_count - 1]; }
};

// A slot holds 32 bits for each lane. A wide register has its high halves in the following slot,
// and so has every constant.
struct Operand {
  u32 is_constant : 1, is_wide : 1, slot : 30;
};

struct Instruction {
  Handler handler;
  const Form* form;
  // The results come first. An address is two operands: a base and an offset.
  const Operand* operands;
  u16 results, count;
  enum : u32 { ALWAYS, IF_TRUE, IF_FALSE } condition;
  Operand predicate;
  // An atomic has one bit for its operation. A plain load has the bits of those that it guards.
  u32 atomic_bits;

  const Operand* sources() const { return operands + results; }
  u32 source_count() const { return count - results; }
};

// Returns false if the runtime lacks the instruction.
bool decode_form(const char* opcode, Form& form);

// Each list ends with a definition that has no name.
extern const Definition COMMON_ARITHMETIC[], INTEGER_ARITHMETIC[], FLOAT_ARITHMETIC[], ACCESSES[],
    COLLECTIVES[], BARRIERS[], ASYNCHRONOUS[], MATRICES[], CONTROL[];

#define INTEGERS " s16 u16 s32 u32 s64 u64 "
#define BITS " b16 b32 b64 "
#define HALVES " f16 f16x2 bf16 bf16x2 "
#define FLOATS HALVES " f32 f64 "
#define SCOPES " cta cluster gpu sys "
#define ORDERS " weak relaxed acquire release acq_rel sc volatile " SCOPES
#define SHARED_SPACES " shared shared::cta shared::cluster "
#define CACHE_HINTS                                                                              \
  " ca cg cs lu cv wb wt nc L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last" \
  " L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::evict_unchanged"         \
  " L2::cache_hint L2::64B L2::128B L2::256B "
