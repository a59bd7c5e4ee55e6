// Loads, stores and atomics. Every access finds its bytes through `locate`.
#include "order.h"

void Region::start_unwritten(u64 first_address, u64 bytes, u64 stride) {
  address = first_address;
  size = bytes;
  lane_stride = stride;
  storage.assign(all_bytes(), run->settings.poison);
  undefined.assign(all_bytes(), UNWRITTEN);
  data = storage.data();
  forget_accesses();
}

u64 address_in(const Warp& warp, const Operand* base_and_offset, u32 lane, Space space) {
  const u64 address = warp.get(base_and_offset[0], lane) + warp.get(base_and_offset[1], lane);
  if (space == Space::SHARED) return SHARED_WINDOW + u32(address);
  if (space == Space::LOCAL) return LOCAL_WINDOW + address;
  return space == Space::PARAMETER ? PARAMETER_WINDOW + address : address;
}

Region* array_at(Machine& machine, u64 address) {
  auto after = machine.arrays.upper_bound(address);
  return after == machine.arrays.begin() ? nullptr : &(--after)->second;
}

namespace {

// Also takes the rank out of an address in another block's shared memory.
Region* shared_region(Warp& warp, const Instruction& instruction, u32 lane, u64& address) {
  const u64 rank_and_one = (address - SHARED_WINDOW) >> RANK_SHIFT;
  const auto& blocks = warp.block->cluster->blocks;
  if (rank_and_one > blocks.size()) return nullptr;
  Block& block = rank_and_one ? *blocks[rank_and_one - 1] : *warp.block;
  address -= rank_and_one << RANK_SHIFT;
  if (!block.live_warps) fail("block has ended", warp, instruction, lane, address);
  const u32 variable = u32(address) >> VARIABLE_SHIFT;
  return variable && variable <= block.launch->shared_count ? &block.shared[variable - 1] : nullptr;
}

inline bool holds(const Region* region, u64 address, u32 bytes) {
  const u64 offset = region ? address - region->address : 0;
  return region && offset < region->size && bytes <= region->size - offset;
}

// The lanes of one instruction mostly stay in one region, so this tries the last one first.
inline Place locate_near(Region*& last, Warp& warp, const Instruction& instruction, u32 lane,
                         u64 address, u32 bytes) {
  if (holds(last, address, bytes) && !(address & (bytes - 1)))
    return {last, address - last->address + lane * last->lane_stride};
  const Place place = locate(warp, instruction, lane, address, bytes, bytes);
  last = place.region;
  return place;
}

inline bool any_set(const u8* bytes, u32 count) {
  if (count > 16) return bytes[0] || memcmp(bytes, bytes + 1, count - 1);
  u64 words[2] = {};
  memcpy(words, bytes, count);
  return words[0] | words[1];
}

inline bool has_undefined(Place place, u32 bytes) {
  const auto& undefined = place.region->undefined;
  return !undefined.empty() && any_set(&undefined[place.offset], bytes);
}

// An element counts as undefined only if all its bytes are, since padding may share its register.
u8 origin_at(Warp& warp, const Instruction& instruction, u32 lane, Place place, u32 bytes) {
  const u8* undefined = &place.region->undefined[place.offset];
  if (memchr(undefined, Region::DEFINED, bytes)) return Region::DEFINED;
  if (*undefined != Region::UNWRITTEN) return *undefined;
  return new_origin("unwritten", warp, instruction, lane, place.address());
}

void observe(Warp& warp, Place place, u32 bytes) {
  const auto& published = place.region->published;
  const Knowledge* last = nullptr;
  for (auto at = published.lower_bound(place.offset & ~u64(3));
       at != published.end() && at->first < place.offset + bytes; ++at) {
    if (!last || !(*last == at->second)) learn(warp, at->second);
    last = &at->second;
  }
}

// What all the lanes of a strong write publish. It is made once, and only if anything could see it.
class Publisher {
 public:
  Publisher(Warp& warp, const Form& form) : is_needed(form.scope && run->observes && !run->settings.allows_races) {
    if (form.has("release") || form.has("acq_rel")) fence(warp, form.scope);
  }

  void note(Place place, u32 bytes) {
    if (is_needed) places[count++] = place, width = bytes;
  }

  // An atomic passes on what earlier writers of its word published, and a store does not.
  void publish(Warp& warp, bool is_atomic) {
    if (!count) return;
    const Knowledge own = knowledge_to_publish(warp);
    for (u32 at = 0; at < count; ++at) {
      const Place place = places[at];
      if (place.region->lane_stride || (at && place.data() == places[at - 1].data())) continue;
      for (u64 word = place.offset & ~u64(3); word < place.offset + width; word += 4) {
        Knowledge& published = place.region->published[word];
        published = is_atomic ? published.joined(own) : own;
      }
    }
  }

 private:
  const bool is_needed;
  Place places[LANES];
  u32 count = 0, width = 0;
};

// The sizes are constants where they are common, which makes the copies single moves.
template <u32 SIZE, u32 COUNT>
void load(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = SIZE ? SIZE : form.type().bytes(), count = COUNT ? COUNT : form.vector;
  Undefined undefined[8] = {};
  Region* region = nullptr;
  u64 address = 0;
  for (u32 lane : Lanes{warp.active}) {
    address = address_in(warp, instruction.sources(), lane, form.space);
    const Place place = locate_near(region, warp, instruction, lane, address, size * count);
    // An acquire orders what follows it, and so not its own read.
    if (!region->is_read_only) check_order(warp, instruction, lane, place, size * count, Effect::READ);
    if (form.scope) observe(warp, place, size * count);
    const bool is_suspect = has_undefined(place, size * count);
    for (u32 at = 0; at < count; ++at) {
      u64 value = 0;
      memcpy(&value, place.data() + at * size, size);
      warp.set(instruction.operands[at], lane, form.type().extend(value));
      if (!is_suspect) continue;
      if (u8 origin = origin_at(warp, instruction, lane, {region, place.offset + at * size}, size))
        undefined[at] = {undefined[at].lanes | 1u << lane, origin};
    }
  }
  for (u32 at = 0; at < count; ++at) warp.mark(instruction.operands[at], undefined[at]);
  if (form.scope) poll(warp, instruction, 31 - __builtin_clz(warp.active), address);
}

void load_any(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  if (form.type().bytes() == 4 && form.vector == 1) return load<4, 1>(warp, instruction);
  if (form.type().bytes() == 4 && form.vector == 4) return load<4, 4>(warp, instruction);
  load<0, 0>(warp, instruction);
}

// All lanes read the same parameter, unless a register holds its address.
void load_parameter(Warp& warp, const Instruction& instruction) {
  if (!instruction.sources()->is_constant) return load_any(warp, instruction);
  const Type& type = instruction.form->type();
  const u64 address = address_in(warp, instruction.sources(), 0, Space::PARAMETER);
  for (u32 at = 0; at < instruction.results; ++at) {
    const u64 value = load_element(warp, instruction, 0, address + at * type.bytes(), type.bytes());
    warp.fill(instruction.operands[at], type.extend(value));
    warp.mark(instruction.operands[at], {});
  }
}

void store(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = form.type().bytes(), bytes = size * form.vector;
  const Operand* values = instruction.operands + 2;
  Publisher publisher(warp, form);
  Region* region = nullptr;
  for (u32 lane : Lanes{warp.active}) {
    const u64 address = address_in(warp, instruction.operands, lane, form.space);
    const Place place = locate_near(region, warp, instruction, lane, address, bytes);
    u8 packed[40];
    for (u32 at = 0; at < form.vector; ++at) {
      const u64 value = warp.get(values[at], lane);
      memcpy(packed + at * size, &value, sizeof value);
    }
    store_bytes(warp, instruction, lane, place, packed, bytes);
    publisher.note(place, bytes);
    for (u32 at = 0; warp.has_undefined && at < form.vector; ++at) {
      const Undefined undefined = warp.undefined_in(values[at]);
      if (undefined.lanes >> lane & 1) set_undefined({region, place.offset + at * size}, size, undefined.origin);
    }
  }
  publisher.publish(warp, false);
}

// `red` is an atomic that has no result, and so learns nothing.
void update(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = form.type().bytes(), bytes = size * form.vector;
  const Operand* values = instruction.sources() + 2;
  Publisher publisher(warp, form);
  Undefined undefined[8] = {};
  Region* region = nullptr;
  u64 address = 0;
  for (u32 lane : Lanes{warp.active}) {
    address = address_in(warp, instruction.sources(), lane, form.space);
    const Place place = locate_near(region, warp, instruction, lane, address, bytes);
    u8 packed[40], origins[8];
    u64 old[8] = {};
    for (u32 at = 0; at < form.vector; ++at) {
      const Place element{region, place.offset + at * size};
      memcpy(old + at, element.data(), size);
      const u64 replacement = form.has("cas") ? warp.get(values[1], lane) : 0;
      const u64 value = combine(form, old[at], warp.get(values[at], lane), replacement);
      memcpy(packed + at * size, &value, sizeof value);

      u8 origin = has_undefined(element, size) ? origin_at(warp, instruction, lane, element, size) : 0;
      if (origin) undefined[at] = {undefined[at].lanes | 1u << lane, origin};
      // These may set some or all of the bits, whatever was there.
      if (form.has("exch") || form.has("and") || form.has("or")) origin = Region::DEFINED;
      const Undefined given = warp.undefined_in(values[at]);
      origins[at] = given.lanes >> lane & 1 ? given.origin : origin;
    }
    store_bytes(warp, instruction, lane, place, packed, bytes);
    publisher.note(place, bytes);
    for (u32 at = 0; at < form.vector; ++at) {
      if (origins[at]) set_undefined({region, place.offset + at * size}, size, origins[at]);
      if (instruction.results) warp.set(instruction.operands[at], lane, form.type().extend(old[at]));
    }
    if (instruction.results) observe(warp, place, bytes);
  }
  publisher.publish(warp, true);
  for (u32 at = 0; at < instruction.results; ++at) warp.mark(instruction.operands[at], undefined[at]);
  if (instruction.results) poll(warp, instruction, 31 - __builtin_clz(warp.active), address);
}

void run_fence(Warp& warp, const Instruction& instruction) { fence(warp, instruction.form->scope); }

u64 is_in_space(const Form& form, const u64* in) {
  const u64 window = in[0] >> 56 << 56;
  if (form.space == Space::SHARED) return -u64(window == SHARED_WINDOW);
  if (form.space == Space::LOCAL) return -u64(window == LOCAL_WINDOW);
  return -u64(window == (form.space == Space::PARAMETER ? PARAMETER_WINDOW : 0));
}

u64 map_to_rank(const Form&, const u64* in) {
  return (in[0] & ~(u64(31) << RANK_SHIFT)) | u64(smaller<u32>(in[1], 30) + 1) << RANK_SHIFT;
}

void rank_of_address(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) {
    const u32 rank_and_one = u32(warp.get(instruction.operands[1], lane)) >> RANK_SHIFT;
    warp.set(instruction.operands[0], lane, rank_and_one ? rank_and_one - 1 : warp.block->rank);
  }
}

}  // namespace

Place locate(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 bytes,
             u32 alignment) {
  const u64 window = address >> 56 << 56;
  Region* region;
  if (window == SHARED_WINDOW) region = shared_region(warp, instruction, lane, address);
  else if (window == LOCAL_WINDOW) region = warp.stack;
  else if (window == PARAMETER_WINDOW) region = &warp.block->launch->parameter_region;
  else region = array_at(run->machine, address);
  if (!holds(region, address, bytes)) {
    // An access that only ends outside is reported at its first stray byte.
    fail("outside", warp, instruction, lane, holds(region, address, 1) ? region->address + region->size : address);
  }
  if (address & (alignment - 1)) fail("misaligned", warp, instruction, lane, address);
  return {region, address - region->address + lane * region->lane_stride};
}

u64 load_element(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 bytes) {
  const Place place = locate(warp, instruction, lane, address, bytes, bytes);
  check_order(warp, instruction, lane, place, bytes, Effect::READ);
  u64 value = 0;
  memcpy(&value, place.data(), bytes);
  return value;
}

void store_bytes(Warp& warp, const Instruction& instruction, u32 lane, Place place,
                 const void* values, u32 bytes) {
  if (place.region->is_read_only) fail("read-only", warp, instruction, lane, place.address());
  const bool differs = memcmp(place.data(), values, bytes), was_undefined = has_undefined(place, bytes);
  const Effect unchanged = instruction.form->scope ? Effect::READ : Effect::REPEAT;
  check_order(warp, instruction, lane, place, bytes, differs || was_undefined ? Effect::WRITE : unchanged);
  memcpy(place.data(), values, bytes);
  if (was_undefined) set_undefined(place, bytes, Region::DEFINED);
  run->has_progressed |= differs && !place.region->lane_stride;
}

void set_undefined(Place place, u64 bytes, u8 origin) {
  auto& undefined = place.region->undefined;
  if (undefined.empty() && origin) undefined.resize(place.region->all_bytes());
  if (!undefined.empty()) memset(&undefined[place.offset], origin, bytes);
}

void transfer(Warp& warp, const Instruction& instruction, u32 lane, Place to, Place from, u32 bytes) {
  memmove(to.data(), from.data(), bytes);
  set_undefined(to, bytes, Region::DEFINED);
  if (!has_undefined(from, bytes)) return;
  for (u32 at = 0; at < bytes; ++at) {
    const u8 origin = origin_at(warp, instruction, lane, {from.region, from.offset + at}, 1);
    set_undefined({to.region, to.offset + at}, 1, origin);
  }
}

#define ELEMENTS " b8 s8 u8 v2 v4 v8 " INTEGERS BITS FLOATS
#define SPACES " global const local " SHARED_SPACES
#define OPERATIONS " add inc dec min max and or xor exch cas noftz "

const Definition ACCESSES[] = {
    {"ld.param", ELEMENTS, load_parameter, Spread::BY_HANDLER},
    {"ld", ELEMENTS SPACES ORDERS CACHE_HINTS, load_any, Spread::BY_HANDLER},
    {"ldu", ELEMENTS SPACES, load_any, Spread::BY_HANDLER},
    {"st", ELEMENTS SPACES ORDERS CACHE_HINTS, store},
    {"atom", ELEMENTS SPACES ORDERS CACHE_HINTS OPERATIONS, update, Spread::BY_HANDLER},
    {"red", ELEMENTS SPACES ORDERS CACHE_HINTS OPERATIONS, update},
    {"membar", " cta gl sys ", run_fence},
    {"fence", ORDERS "mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster ", run_fence},
    {"isspacep", " global local param " SHARED_SPACES, apply_formula, Spread::FROM_ANY, is_in_space},
    {"mapa", " u32 u64 " SHARED_SPACES, apply_formula, Spread::FROM_ANY, map_to_rank},
    {"getctarank", " u32 u64 " SHARED_SPACES, rank_of_address},
    {}};
