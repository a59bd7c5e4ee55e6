// The shadow of memory, and the rules for which unordered accesses are a fault.
#include "order.h"

void Region::forget_accesses() {
  pages.clear();
  repeats.clear();
  published.clear();
}

namespace {

// The access that is being checked.
struct Visit {
  Warp& warp;
  const Instruction& instruction;
  u32 lane, time;
  Place place;

  u32 block() const { return warp.block_serial; }
  Scope scope() const { return instruction.form->scope; }
  // Whole words are stored, because a load would stall on a word that was stored field by field.
  void record_in(Access& access) const {
    const u64 when = block() | u64(time) << 32;
    const u32 where = warp.thread(lane) | scope() << 10 | u32(&instruction - warp.code) << 12;
    memcpy(&access, &when, sizeof when);
    memcpy(reinterpret_cast<u8*>(&access) + sizeof when, &where, sizeof where);
  }
};

const Instruction& instruction_of(const Access& access) {
  return launch_of(access.block).module->code[access.instruction];
}

const char* kind_of_race(const Access& earlier, Visit visit) {
  if (earlier.time == Access::IN_FLIGHT) return "copy in flight";
  if (earlier.scope && visit.scope()) return "scope of atomic";
  const Times* known = visit.warp.known.find(earlier.block);
  const u32 other_warp = earlier.thread / LANES;
  if (known && earlier.time < known->before[NO_SCOPE][other_warp]) return "missing fence";
  const Launch &other = launch_of(earlier.block), &own = *visit.warp.block->launch;
  if (&other != &own) return other.stream == own.stream ? "before wait" : "race of streams";
  if (earlier.block != visit.warp.block_serial) return "race of blocks";
  return other_warp == visit.warp.number ? "race of lanes" : "race of warps";
}

[[noreturn]] void report(const Access& earlier, Visit visit) {
  throw Fault{kind_of_race(earlier, visit),
              visit.place.address(),
              2,
              {side_of(earlier), side_of(visit.warp, visit.instruction, visit.lane)}};
}

// If several threads stored the same value, it is enough that one of them came first.
bool follows_a_repeat(const Access& write, Visit visit) {
  Warp& warp = visit.warp;
  const auto is_own_warp = [&](const Access& access) {
    return access.block == warp.block_serial && access.thread / LANES == warp.number;
  };
  if (write.is_repeated_in_warp && is_own_warp(write)) return true;
  if (!write.is_repeated_elsewhere) return false;
  const auto& repeats = visit.place.region->repeats;
  // The cell may have been larger when it was written.
  for (u32 shift = 0; shift <= Page::LARGEST_SHIFT; ++shift) {
    const u64 cell = visit.place.offset >> shift << shift;
    if (repeats.count({cell, u64(warp.block_serial) * 32 + warp.number})) return true;
    // The search starts in the warp's own block, where an answer is likeliest.
    for (u64 first : {u64(warp.block_serial) * 32, u64(0)})
      for (auto at = repeats.lower_bound({cell, first});
           at != repeats.end() && at->first.first == cell; ++at)
        if (precedes(at->second, warp, visit.lane, true)) return true;
  }
  return false;
}

void note_repeat(Access& write, Visit visit) {
  if (write.block == visit.block() && write.thread / LANES == visit.warp.number) {
    write.is_repeated_in_warp = true;
    return;
  }
  write.is_repeated_elsewhere = true;
  Access now;
  visit.record_in(now);
  visit.place.region->repeats.insert(
      {{visit.place.offset, u64(visit.block()) * 32 + visit.warp.number}, now});
}

void forget_repeats(Place cell) {
  auto& repeats = cell.region->repeats;
  repeats.erase(repeats.lower_bound({cell.offset, 0}), repeats.lower_bound({cell.offset + 1, 0}));
}

// Two strong accesses may meet if each one's scope holds the other's thread. A plain read may meet
// the kind of atomic that it guards or seeds, since a stale value then costs only a needless try.
INLINE bool may_meet(const Access& earlier, const Visit& visit) {
  if (earlier.scope && visit.scope())
    return smaller<u32>(earlier.scope, visit.scope()) >= scope_between(earlier, visit.warp);
  return (earlier.scope || visit.scope()) &&
         visit.instruction.atomic_bits & instruction_of(earlier).atomic_bits;
}

INLINE void check_pair(const Access* pair, const Visit& visit) {
  for (u32 at = 0; at < 2; ++at)
    if (!precedes(pair[at], visit.warp, visit.lane, false) && !may_meet(pair[at], visit))
      report(pair[at], visit);
}

// An access that precedes the newest one needs no record. Of the others, the pair keeps the one
// that is farthest from the newest, since the widest synchronisation is needed to order that one.
INLINE void remember(Access* pair, const Visit& visit) {
  const auto distance = [&](const Access& access) {
    return access.block != visit.block() ? 2 : access.thread / LANES != visit.warp.number;
  };
  if (!precedes(pair[0], visit.warp, visit.lane, false) &&
      (distance(pair[0]) >= distance(pair[1]) || precedes(pair[1], visit.warp, visit.lane, false)))
    pair[1] = pair[0];
  visit.record_in(pair[0]);
}

// Returns the accesses of one cell, of which each has `width`.
INLINE Access* cell_in(std::unique_ptr<Access[]>& list, u32 width, const Page& page, u32 cell) {
  if (!list) list.reset(new Access[width * Page::BYTES >> page.shift]{});
  return &list[width * cell];
}

void split_cells(std::unique_ptr<Access[]>& list, u32 width, u32 from_shift, u32 to_shift) {
  if (!list) return;
  const u32 cells = Page::BYTES >> to_shift;
  Access* finer = new Access[width * cells];
  for (u32 cell = 0; cell < cells; ++cell)
    memcpy(finer + width * cell, &list[width * (cell >> (from_shift - to_shift))],
           width * sizeof(Access));
  list.reset(finer);
}

void add_pages(Region& region) {
  region.pages.resize((region.size + Page::BYTES - 1) / Page::BYTES);
  if (region.address < SHARED_WINDOW) run->shadowed_arrays.push_back(&region);
}

void split_page(Page& page, u32 shift) {
  split_cells(page.writes, 1, page.shift, shift);
  split_cells(page.reads, 2, page.shift, shift);
  split_cells(page.updates, 2, page.shift, shift);
  page.shift = shift;
}

// Returns the page of a place, with cells that are small enough for these bytes.
INLINE Page& page_for(Place place, u32 bytes) {
  if (place.region->pages.empty()) add_pages(*place.region);
  Page& page = place.region->pages[place.offset / Page::BYTES];
  const u32 shift = __builtin_ctzll(place.offset | bytes);
  if (shift < page.shift) split_page(page, shift);
  return page;
}

INLINE void check_cell(Page& page, u32 cell, const Visit& visit, Effect effect) {
  const bool is_plain_write =
      effect == Effect::START_COPY || (effect == Effect::WRITE && !visit.scope());
  if (page.writes && !precedes(page.writes[cell], visit.warp, visit.lane, true)) {
    Access& write = page.writes[cell];
    if (effect == Effect::REPEAT && write.time != Access::IN_FLIGHT) note_repeat(write, visit);
    else if (is_plain_write || !follows_a_repeat(write, visit)) report(write, visit);
  }
  if (page.updates && effect != Effect::REPEAT) check_pair(&page.updates[2 * cell], visit);
  // A store that changes nothing is harmless unless another changes the value, just like a read.
  if (effect == Effect::READ || effect == Effect::REPEAT)
    return remember(cell_in(page.reads, 2, page, cell), visit);

  if (page.reads) check_pair(&page.reads[2 * cell], visit);
  if (!is_plain_write) return remember(cell_in(page.updates, 2, page, cell), visit);
  Access& write = *cell_in(page.writes, 1, page, cell);
  if (write.is_repeated_elsewhere) forget_repeats(visit.place);
  visit.record_in(write);
}

bool is_watched(const Region& region) {
  return !region.is_read_only && !region.lane_stride && !run->settings.allows_races;
}

INLINE void check_cells(Warp& warp, const Instruction& instruction, u32 lane, u32 time,
                        Place place, u32 bytes, Effect effect) {
  for (const u64 end = place.offset + bytes; place.offset < end;) {
    Page& page = page_for(place, bytes);
    const u32 cell = place.offset % Page::BYTES >> page.shift;
    check_cell(page, cell, {warp, instruction, lane, time, place}, effect);
    place.offset += 1 << page.shift;
  }
}

}  // namespace

void check_order(Warp& warp, const Instruction& instruction, u32 lane, Place place, u32 bytes,
                 Effect effect) {
  if (!is_watched(*place.region)) return;
  const u32 time = effect == Effect::START_COPY ? Access::IN_FLIGHT : warp.block->clock;
  check_cells(warp, instruction, lane, time, place, bytes, effect);
}

void check_reads(Warp& warp, const Instruction& instruction, const Places& places, u32 bytes) {
  if (!is_watched(*places.region)) return;
  for (u32 lane : Lanes{places.lanes})
    check_cells(warp, instruction, lane, warp.block->clock, places.of(lane), bytes, Effect::READ);
}

void note_visit(Warp& warp, const Instruction& instruction, u32 lane, Place place) {
  if (!is_watched(*place.region)) return;
  auto& [access, address] = place.region->owner->visits[&warp];
  Visit{warp, instruction, lane, warp.block->clock, place}.record_in(access);
  address = place.address();
}

void check_visits(Block& block) {
  const u32 warps = low_bits((block.launch->threads + LANES - 1) / LANES);
  for (const auto& [visitor, visit] : block.visits) {
    const auto& [access, address] = visit;
    bool is_over = false;
    for (u32 each : Lanes{warps}) is_over |= precedes(access, block.warps[each], 0, false);
    if (!is_over) throw Fault{"block has ended", address, 1, {side_of(access)}};
  }
}

void land(const Copy& copy, const Block& block, u32 thread, u32 time) {
  if (!is_watched(*copy.to.region)) return;
  for (u64 offset = copy.to.offset; offset < copy.to.offset + copy.bytes;) {
    Page& page = copy.to.region->pages[offset / Page::BYTES];
    Access& write = page.writes[offset % Page::BYTES >> page.shift];
    write = {
        .block = block.serial, .time = time, .thread = thread, .instruction = write.instruction};
    offset += 1 << page.shift;
  }
}
