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
  // A warp that has heard from a block, in whatever way, knows that it has started.
  if (&block != warp.block && !run->settings.allows_races && !warp.known.find(block.serial))
    fail("block has not started", warp, instruction, lane, address);
  const u32 variable = u32(address) >> VARIABLE_SHIFT;
  return variable && variable <= block.launch->shared_count ? &block.shared[variable - 1] : nullptr;
}

inline bool holds(const Region* region, u64 address, u32 bytes) {
  const u64 offset = region ? address - region->address : 0;
  return region && offset < region->size && bytes <= region->size - offset;
}

// Calls `visit` with the places of the active lanes, one region at a time. Mostly there is one.
template <class Visit>
INLINE void for_places(Warp& warp, const Instruction& instruction, u32 bytes, Visit visit) {
  const Operand* operands = instruction.sources();
  const u32 *low = warp.low(operands[0]), *high = low + LANES * operands[0].is_wide;
  const u64 mask =
      operands[0].is_wide && instruction.form->space != Space::SHARED ? ~u64(0) : ~u32(0);
  for (u32 left = warp.active; left;) {
    const u32 first = first_lane(left);
    const u64 address = address_in(warp, operands, first, instruction.form->space);
    const Place place = locate(warp, instruction, first, address, bytes, bytes);
    if (place.region->owner && place.region->owner != warp.block)
      note_visit(warp, instruction, first, place);
    const u64 stride = place.region->lane_stride, last = place.region->size - bytes;
    // The other lanes' offsets follow from how far their addresses are from the first one's.
    const u64 to_offset = place.offset - first * stride - warp.get(operands[0], first);
    Places places;
    u32 inside = 0;
    for (u32 lane = 0; lane < LANES; ++lane) {
      const u64 offset = ((low[lane] | u64(high[lane]) << 32) + to_offset) & mask;
      inside |=
          (offset <= last) & !((offset ^ place.offset) & (bytes - 1)) ? LANE_BITS.of[lane] : 0;
      places.offsets[lane] = offset + lane * stride;
    }
    places.region = place.region;
    places.offsets[first] = place.offset;
    places.lanes = (inside | 1u << first) & left;
    left &= ~places.lanes;
    visit(places);
  }
}

INLINE u64 read_bits(const u8* bytes, u32 size) {
  if (size == 4) return *reinterpret_cast<const u32*>(bytes);
  if (size == 2) return *reinterpret_cast<const u16*>(bytes);
  return size == 8 ? *reinterpret_cast<const u64*>(bytes) : *bytes;
}

INLINE bool any_set(const u8* bytes, u32 count) {
  if (count == 16) return read_bits(bytes, 8) | read_bits(bytes + 8, 8);
  if (count <= 8 && !(count & (count - 1))) return read_bits(bytes, count);
  return bytes[0] || memcmp(bytes, bytes + 1, count - 1);
}

INLINE bool has_undefined(Place place, u32 bytes) {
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

// A strong read learns what was published in its words, and may be a poll of them.
void observe(Warp& warp, const Instruction& instruction, const Places& places, u32 bytes) {
  const auto& published = places.region->published;
  const Knowledge* last = nullptr;
  for (u32 lane : Lanes{published.empty() ? 0 : places.lanes}) {
    const u64 offset = places.offsets[lane];
    for (auto at = published.lower_bound(offset & ~u64(3));
         at != published.end() && at->first < offset + bytes; ++at) {
      if (!last || !(*last == at->second)) learn(warp, at->second);
      last = &at->second;
    }
  }
  const u32 lane = first_lane(places.lanes);
  poll(warp, instruction, lane, places.of(lane).address());
}

// An atomic passes on what earlier writers of its word published, and a store does not.
void publish(Warp& warp, const Places& places, u32 bytes, bool is_atomic) {
  if (!run->observes || run->settings.allows_races || places.region->lane_stride) return;
  const Knowledge own = knowledge_to_publish(warp);
  u64 last = ~u64(0);
  for (u32 lane : Lanes{places.lanes}) {
    if (places.offsets[lane] == last) continue;
    last = places.offsets[lane];
    for (u64 word = last & ~u64(3); word < last + bytes; word += 4) {
      Knowledge& published = places.region->published[word];
      published = is_atomic ? published.joined(own) : own;
    }
  }
}

void fence_if_releasing(Warp& warp, const Form& form) {
  if (form.has("release") || form.has("acq_rel")) fence(warp, form.scope);
}

INLINE void store_checked(Warp& warp, const Instruction& instruction, u32 lane, Place place,
                          const void* values, u32 bytes) {
  if (place.region->is_read_only) fail("read-only", warp, instruction, lane, place.address());
  const bool differs = memcmp(place.data(), values, bytes),
             was_undefined = has_undefined(place, bytes);
  const Effect unchanged = instruction.form->scope ? Effect::READ : Effect::REPEAT;
  check_order(warp, instruction, lane, place, bytes,
              differs || was_undefined ? Effect::WRITE : unchanged);
  memcpy(place.data(), values, bytes);
  if (was_undefined) memset(&place.region->undefined[place.offset], Region::DEFINED, bytes);
  run->has_progressed |= differs && !place.region->lane_stride;
}

void mark_loaded(Warp& warp, const Instruction& instruction, const Places& places,
                 Undefined* undefined) {
  const u32 size = instruction.form->type().bytes();
  for (u32 lane : Lanes{places.lanes}) {
    for (u32 at = 0; at < instruction.results; ++at) {
      const Place element{places.region, places.offsets[lane] + at * size};
      if (const u8 origin = origin_at(warp, instruction, lane, element, size))
        undefined[at] = {undefined[at].lanes | 1u << lane, origin};
    }
  }
}

// The sizes are constants where they are common, which makes the copies single moves.
template <u32 SIZE, u32 COUNT>
void load(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const Type type = form.type();
  const u32 size = SIZE ? SIZE : type.bytes(), count = COUNT ? COUNT : form.vector;
  Undefined undefined[COUNT ? COUNT : 8] = {};
  u32* results[8];
  for (u32 at = 0; at < count; ++at) results[at] = warp.low(instruction.operands[at]);
  const bool is_wide = !SIZE && instruction.operands[0].is_wide;
  for_places(warp, instruction, size * count, [&](const Places& places) {
    // An acquire orders what follows it, and so not its own read.
    if (!form.has("unused")) check_reads(warp, instruction, places, size * count);
    const u8* data = places.region->data;
    const u8* flags = places.region->undefined.empty() ? nullptr : places.region->undefined.data();
    bool is_suspect = false;
    for (u32 lane : Lanes{places.lanes}) {
      const u64 offset = places.offsets[lane];
      is_suspect |= flags && any_set(flags + offset, size * count);
      for (u32 at = 0; at < count; ++at) {
        const u64 value = read_bits(data + offset + at * size, size);
        results[at][lane] = SIZE ? value : type.extend(value);
        if (is_wide) results[at][LANES + lane] = type.extend(value) >> 32;
      }
    }
    if (is_suspect) mark_loaded(warp, instruction, places, undefined);
    if (form.scope) observe(warp, instruction, places, size * count);
  });
  for (u32 at = 0; at < count; ++at) warp.mark(instruction.operands[at], undefined[at]);
}

// Words in registers of their own width are what most accesses move.
u32 plain_words(const Form& form, Operand first) {
  return form.type().bytes() == 4 && !first.is_wide ? form.vector : 0;
}

void load_any(Warp& warp, const Instruction& instruction) {
  const u32 words = plain_words(*instruction.form, instruction.operands[0]);
  (words == 1 ? load<4, 1> : words == 4 ? load<4, 4> : load<0, 0>)(warp, instruction);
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

template <u32 SIZE, u32 COUNT>
void store(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = SIZE ? SIZE : form.type().bytes(), count = COUNT ? COUNT : form.vector;
  const Operand* values = instruction.operands + 2;
  fence_if_releasing(warp, form);
  for_places(warp, instruction, size * count, [&](const Places& places) {
    for (u32 lane : Lanes{places.lanes}) {
      u8 packed[64];
      for (u32 at = 0; at < count; ++at) {
        const u64 value = warp.get(values[at], lane);
        memcpy(packed + at * size, &value, SIZE ? SIZE : sizeof value);
      }
      store_checked(warp, instruction, lane, places.of(lane), packed, size * count);
    }
    for (u32 at = 0; warp.has_undefined && at < count; ++at) {
      const Undefined undefined = warp.undefined_in(values[at]);
      for (u32 lane : Lanes{undefined.lanes & places.lanes})
        set_undefined({places.region, places.offsets[lane] + at * size}, size, undefined.origin);
    }
    if (form.scope) publish(warp, places, size * count, false);
  });
}

void store_any(Warp& warp, const Instruction& instruction) {
  const u32 words = plain_words(*instruction.form, instruction.operands[2]);
  (words == 1 ? store<4, 1> : words == 4 ? store<4, 4> : store<0, 0>)(warp, instruction);
}

// Updates element `at` of one lane's atomic, and returns the origin of its old value.
u8 update_element(Warp& warp, const Instruction& instruction, u32 lane, Place place, u32 at) {
  const Form& form = *instruction.form;
  const u32 size = form.type().bytes();
  const Operand* values = instruction.sources() + 2;
  const u64 old = read_bits(place.data(), size),
            replacement = form.has("cas") ? warp.get(values[1], lane) : 0;
  // How a float is added depends on the space, which a generic atomic's opcode does not name.
  Form resolved = form;
  if (place.region->address >= SHARED_WINDOW) resolved.space = Space::SHARED;
  const u64 value = combine(resolved, old, warp.get(values[at], lane), replacement);
  const u8 origin =
      has_undefined(place, size) ? origin_at(warp, instruction, lane, place, size) : 0;
  const Undefined given = warp.undefined_in(values[at]);
  store_bytes(warp, instruction, lane, place, &value, size);
  // These may set some or all of the bits, whatever was there.
  const bool overrules = form.has("exch") || form.has("and") || form.has("or");
  if (given.lanes >> lane & 1) set_undefined(place, size, given.origin);
  else if (origin && !overrules) set_undefined(place, size, origin);
  if (instruction.results) warp.set(instruction.operands[at], lane, old);
  return origin;
}

// `red` is an atomic that has no result, and so learns nothing.
void update(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = form.type().bytes(), bytes = size * form.vector;
  Undefined undefined[8] = {};
  fence_if_releasing(warp, form);
  for_places(warp, instruction, bytes, [&](const Places& places) {
    for (u32 lane : Lanes{places.lanes}) {
      for (u32 at = 0; at < form.vector; ++at) {
        const Place element{places.region, places.offsets[lane] + at * size};
        if (const u8 origin = update_element(warp, instruction, lane, element, at))
          undefined[at] = {undefined[at].lanes | 1u << lane, origin};
      }
    }
    if (instruction.results) observe(warp, instruction, places, bytes);
    publish(warp, places, bytes, true);
  });
  for (u32 at = 0; at < instruction.results; ++at)
    warp.mark(instruction.operands[at], undefined[at]);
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
    fail("outside", warp, instruction, lane,
         holds(region, address, 1) ? region->address + region->size : address);
  }
  if (address & (alignment - 1)) fail("misaligned", warp, instruction, lane, address);
  return {region, address - region->address + lane * region->lane_stride};
}

u64 load_element(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 bytes) {
  const Place place = locate(warp, instruction, lane, address, bytes, bytes);
  check_order(warp, instruction, lane, place, bytes, Effect::READ);
  return read_bits(place.data(), bytes);
}

void store_bytes(Warp& warp, const Instruction& instruction, u32 lane, Place place,
                 const void* values, u32 bytes) {
  store_checked(warp, instruction, lane, place, values, bytes);
}

void set_undefined(Place place, u64 bytes, u8 origin) {
  auto& undefined = place.region->undefined;
  if (undefined.empty() && origin) undefined.resize(place.region->all_bytes());
  if (!undefined.empty()) memset(&undefined[place.offset], origin, bytes);
}

void transfer(Warp& warp, const Instruction& instruction, u32 lane, Place to, Place from,
              u32 bytes) {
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
    {"ld", " unused" ELEMENTS SPACES ORDERS CACHE_HINTS, load_any, Spread::BY_HANDLER},
    {"ldu", ELEMENTS SPACES, load_any, Spread::BY_HANDLER},
    {"st", ELEMENTS SPACES ORDERS CACHE_HINTS, store_any},
    {"atom", ELEMENTS SPACES ORDERS CACHE_HINTS OPERATIONS, update, Spread::BY_HANDLER},
    {"red", ELEMENTS SPACES ORDERS CACHE_HINTS OPERATIONS, update},
    {"membar", " cta gl sys ", run_fence},
    {"fence", ORDERS "mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster ",
     run_fence},
    {"isspacep", " global local param " SHARED_SPACES, apply_formula, Spread::FROM_ANY,
     is_in_space},
    {"mapa", " u32 u64 " SHARED_SPACES, apply_formula, Spread::FROM_ANY, map_to_rank},
    {"getctarank", " u32 u64 " SHARED_SPACES, rank_of_address},
    {}};
