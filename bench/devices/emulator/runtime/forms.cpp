// Finds the definition of an opcode, and reads its modifiers.
#include <stdio.h>

#include "program.h"

namespace {

template <class Value>
struct Named {
  const char* name;
  Value value;
};

template <class Value, size_t COUNT>
bool look_up(const Named<Value> (&table)[COUNT], const char* name, Value& value) {
  for (const Named<Value>& each : table) {
    if (strcmp(each.name, name)) continue;
    value = each.value;
    return true;
  }
  return false;
}

constexpr Named<Type> NAMED_TYPES[] = {
    {"pred", {Type::PREDICATE, 32, 1}},   {"f64", {Type::FLOAT, 64, 1, 11, 52}},
    {"f32", {Type::FLOAT, 32, 1, 8, 23}}, {"tf32", {Type::FLOAT, 32, 1, 8, 10}},
    {"f16", {Type::FLOAT, 16, 1, 5, 10}}, {"f16x2", {Type::FLOAT, 16, 2, 5, 10}},
    {"bf16", {Type::FLOAT, 16, 1, 8, 7}}, {"bf16x2", {Type::FLOAT, 16, 2, 8, 7}},
    {"e4m3", {Type::FLOAT, 8, 1, 4, 3}},  {"e4m3x2", {Type::FLOAT, 8, 2, 4, 3}},
    {"e5m2", {Type::FLOAT, 8, 1, 5, 2}},  {"e5m2x2", {Type::FLOAT, 8, 2, 5, 2}},
    {"s16x2", {Type::SIGNED, 16, 2}},     {"u16x2", {Type::UNSIGNED, 16, 2}}};
constexpr Named<Space> NAMED_SPACES[] = {
    {"global", Space::GLOBAL},  {"const", Space::GLOBAL},       {"local", Space::LOCAL},
    {"shared", Space::SHARED},  {"shared::cta", Space::SHARED}, {"shared::cluster", Space::SHARED},
    {"param", Space::PARAMETER}};
constexpr Named<Scope> NAMED_SCOPES[] = {{"cta", BLOCK}, {"cluster", CLUSTER}, {"gpu", GPU},
                                         {"gl", GPU},    {"sys", GPU},         {"volatile", GPU}};
constexpr Named<Rounding> FLOAT_ROUNDINGS[] = {{"rna", Rounding::NEAREST_AWAY},
                                               {"rz", Rounding::TO_ZERO},
                                               {"rm", Rounding::DOWN},
                                               {"rp", Rounding::UP}};
constexpr Named<Rounding> INTEGER_ROUNDINGS[] = {{"rni", Rounding::NEAREST_EVEN},
                                                 {"rzi", Rounding::TO_ZERO},
                                                 {"rmi", Rounding::DOWN},
                                                 {"rpi", Rounding::UP}};
constexpr Named<u8> COMPARISONS[] = {{"eq", EQUAL},
                                     {"ne", LESS | GREATER},
                                     {"lt", LESS},
                                     {"le", LESS | EQUAL},
                                     {"gt", GREATER},
                                     {"ge", GREATER | EQUAL},
                                     {"lo", LESS},
                                     {"ls", LESS | EQUAL},
                                     {"hi", GREATER},
                                     {"hs", GREATER | EQUAL},
                                     {"equ", UNORDERED | EQUAL},
                                     {"neu", UNORDERED | LESS | GREATER},
                                     {"ltu", UNORDERED | LESS},
                                     {"leu", UNORDERED | LESS | EQUAL},
                                     {"gtu", UNORDERED | GREATER},
                                     {"geu", UNORDERED | GREATER | EQUAL},
                                     {"num", LESS | EQUAL | GREATER},
                                     {"nan", UNORDERED}};

bool read_type(const char* word, Type& type) {
  if (look_up(NAMED_TYPES, word, type)) return true;
  char letter, more;
  u8 bits;
  if (sscanf(word, "%c%hhu%c", &letter, &bits, &more) != 2 || !strchr("bus", letter)) return false;
  type = {letter == 's' ? Type::SIGNED : Type::UNSIGNED, bits, 1};
  return true;
}

void read_modifier(const char* word, Form& form) {
  Type type;
  if (read_type(word, type) && form.type_count < 4) form.types[form.type_count++] = type;
  // A copy names its destination's space first.
  if (form.space == Space::GENERIC) look_up(NAMED_SPACES, word, form.space);
  look_up(NAMED_SCOPES, word, form.scope);
  look_up(FLOAT_ROUNDINGS, word, form.rounding);
  form.rounds_to_integer |= look_up(INTEGER_ROUNDINGS, word, form.rounding);
  look_up(COMPARISONS, word, form.true_outcomes);
  sscanf(word, "v%hhu", &form.vector);
  sscanf(word, "m%hhun%hhuk%hhu", form.shape, form.shape + 1, form.shape + 2);
  for (u32 number = 0; number < sizeof WORDS / sizeof *WORDS; ++number)
    if (!strcmp(WORDS[number], word)) form.words |= u64(1) << number;
}

// Calls `visit` with each modifier of text such as ".rn.f32", for as long as it returns true.
template <class Visit>
bool all_modifiers(const char* text, Visit visit) {
  char word[64];
  for (int length; sscanf(text, ".%63[^.]%n", word, &length) == 1; text += length)
    if (!visit(word)) return false;
  return !*text;
}

bool matches(const Definition& definition, const char* opcode) {
  const size_t length = strlen(definition.name);
  if (strncmp(definition.name, opcode, length)) return false;
  u32 types = 0;
  return all_modifiers(opcode + length, [&](const char* word) {
    Type type;
    if (read_type(word, type) && ++types > 1 && !definition.mixes_types) return false;
    char spaced[68];
    snprintf(spaced, sizeof spaced, " %s ", word);
    return strstr(definition.modifiers, spaced) != nullptr;
  });
}

}  // namespace

bool decode_form(const char* opcode, Form& form) {
  const Definition* const lists[] = {COMMON_ARITHMETIC, INTEGER_ARITHMETIC, FLOAT_ARITHMETIC,
                                     ACCESSES,          COLLECTIVES,        BARRIERS,
                                     ASYNCHRONOUS,      MATRICES,           CONTROL};
  for (const Definition* definition : lists) {
    for (; definition->name; ++definition) {
      if (!matches(*definition, opcode)) continue;
      form = {.definition = definition, .vector = 1};
      all_modifiers(opcode + strcspn(opcode, "."), [&](const char* word) {
        read_modifier(word, form);
        return true;
      });
      // These are strong even if they name no scope. Only the set-up of an mbarrier is plain.
      const bool is_atomic = !strncmp(opcode, "atom.", 5) || !strncmp(opcode, "red.", 4);
      if (is_atomic && !form.scope) form.scope = GPU;
      const bool uses_barrier = !strncmp(opcode, "mbarrier.", 9) && !strstr(opcode, ".init");
      if (uses_barrier && !form.scope) form.scope = BLOCK;
      return true;
    }
  }
  return false;
}
