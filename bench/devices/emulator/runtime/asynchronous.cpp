// Asynchronous copies, and the barriers in shared memory (mbarriers) that count their bytes.
//
// A copy moves its data at once, but its destination is in flight until a thread waits for it.
// Any access before that is a fault, however long ago the copy began.
#include "order.h"

namespace {

// Checks both sides of a copy, moves `present` bytes, and fills the rest with zeros.
Copy start_copy(Warp& warp, const Instruction& instruction, u32 lane, u32 bytes, u32 present,
                u32 alignment) {
  const Operand* operands = instruction.operands;
  const u64 target = address_in(warp, operands, lane, Space::SHARED);
  const Place to = locate(warp, instruction, lane, target, bytes, alignment);
  check_order(warp, instruction, lane, to, bytes, Effect::START_COPY);
  if (present) {
    const Space space = instruction.form->has("global") ? Space::GLOBAL : Space::SHARED;
    const u64 source = address_in(warp, operands + 2, lane, space);
    const Place from = locate(warp, instruction, lane, source, present, alignment);
    check_order(warp, instruction, lane, from, present, Effect::READ);
    transfer(warp, instruction, lane, to, from, present);
  }
  memset(to.data() + present, 0, bytes - present);
  set_undefined({to.region, to.offset + present}, bytes - present, Region::DEFINED);
  return {to, bytes};
}

void copy_for_thread(Warp& warp, const Instruction& instruction) {
  const bool has_size = instruction.count - instruction.form->has("L2::cache_hint") > 5;
  for (u32 lane : Lanes{warp.active}) {
    const u32 bytes = warp.get(instruction.operands[4], lane);
    u32 present = has_size ? warp.get(instruction.operands[5], lane) : bytes;
    if (instruction.form->has("ignore")) present = present ? 0 : bytes;
    if (present > bytes) fail("size of copy", warp, instruction, lane);
    ThreadState& thread = warp.block->threads[warp.thread(lane)];
    thread.copies.push_back(start_copy(warp, instruction, lane, bytes, present, bytes));
    thread.copies.back().group = thread.committed_groups;
    thread.copies.back().number = thread.started_copies++;
  }
}

void commit_group(Warp& warp, const Instruction&) {
  for (u32 lane : Lanes{warp.active}) ++warp.block->threads[warp.thread(lane)].committed_groups;
}

// Lands a thread's oldest copies, for as long as they are due.
template <class IsDue>
void land_oldest(Block& block, u32 thread, u32 time, IsDue is_due) {
  auto& copies = block.threads[thread].copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && is_due(*copy); ++copy) land(*copy, block, thread, time);
  copies.erase(copies.begin(), copy);
}

// With no count of groups to leave, it waits for all copies, even those of no group.
void wait_for_copies(Warp& warp, const Instruction& instruction) {
  Block& block = *warp.block;
  for (u32 lane : Lanes{warp.active}) {
    const u32 groups = block.threads[warp.thread(lane)].committed_groups;
    land_oldest(block, warp.thread(lane), block.clock, [&](const Copy& copy) {
      return !instruction.count || copy.group + warp.get(instruction.operands[0], lane) < groups;
    });
  }
}

// The barrier's bytes get the same checks as any others, so its use must follow its set-up.
MemoryBarrier& barrier_at(Warp& warp, const Instruction& instruction, u32 lane,
                          const Operand* operands, bool is_new = false) {
  const u64 address = address_in(warp, operands, lane, instruction.form->space);
  const Place place = locate(warp, instruction, lane, address, 8, 8);
  const u32 rank_and_one = address >> 56 << 56 == SHARED_WINDOW ? u32(address) >> RANK_SHIFT : 0;
  auto& barriers =
      (rank_and_one ? *warp.block->cluster->blocks[rank_and_one - 1] : *warp.block).memory_barriers;
  if (!is_new && !barriers.count(place.data()))
    fail("barrier not set up", warp, instruction, lane, place.address());
  check_order(warp, instruction, lane, place, 8, is_new ? Effect::WRITE : Effect::READ);
  return barriers[place.data()];
}

void end_phase_if_done(MemoryBarrier& barrier) {
  run->has_progressed = true;
  if (barrier.missing || barrier.missing_bytes) return;
  ++barrier.phase;
  barrier.missing = barrier.expected;
  barrier.published = barrier.gathered;
}

// Lands only as many copies as the phase needs to end. Any others stay in flight.
void land_awaited_copies(MemoryBarrier& barrier, Warp& warp, u32 lane) {
  while (!barrier.missing && !barrier.copies.empty()) {
    land(barrier.copies.front(), *warp.block, warp.thread(lane), warp.block->clock);
    barrier.missing_bytes -= barrier.copies.front().bytes;
    barrier.copies.erase(barrier.copies.begin());
    fence(warp, BLOCK);
    barrier.gathered = barrier.gathered.joined(warp.known);
    end_phase_if_done(barrier);
  }
}

void set_up_barrier(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) {
    const u32 count = warp.get(instruction.operands[2], lane);
    barrier_at(warp, instruction, lane, instruction.operands, true) = {count, count};
  }
}

void expect_bytes(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active})
    barrier_at(warp, instruction, lane, instruction.operands).missing_bytes +=
        u32(warp.get(instruction.operands[2], lane));
}

// Returns the phase in which it arrived.
u32 arrive_at(MemoryBarrier& barrier, Warp& warp, const Instruction& instruction, u32 lane,
              u32 count, const Knowledge& knowledge) {
  if (count > barrier.missing) fail("too many arrivals", warp, instruction, lane);
  const u32 phase = barrier.phase;
  barrier.missing -= count;
  barrier.gathered = barrier.gathered.joined(knowledge);
  end_phase_if_done(barrier);
  return phase;
}

template <bool DROPS>
void arrive_at_memory_barrier(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  if (!form.has("relaxed")) fence(warp, form.scope);
  const Knowledge knowledge = form.has("relaxed") ? knowledge_to_publish(warp) : warp.known;
  for (u32 lane : Lanes{warp.active}) {
    MemoryBarrier& barrier = barrier_at(warp, instruction, lane, instruction.sources());
    land_awaited_copies(barrier, warp, lane);
    const u32 number =
        instruction.source_count() > 2 ? warp.get(instruction.sources()[2], lane) : 1;
    const u32 count = form.has("expect_tx") ? 1 : number;
    if (form.has("expect_tx")) barrier.missing_bytes += number;
    if (DROPS) barrier.expected -= count;
    warp.set(instruction.operands[0], lane,
             arrive_at(barrier, warp, instruction, lane, count, knowledge));
  }
}

// The barrier gets its arrival at once, but the copies stay in flight until a thread has seen the
// phase end.
void arrive_after_copies(Warp& warp, const Instruction& instruction) {
  const u32 time = warp.block->clock;
  fence(warp, BLOCK);
  for (u32 lane : Lanes{warp.active}) {
    const u32 thread = warp.thread(lane);
    MemoryBarrier& barrier = barrier_at(warp, instruction, lane, instruction.operands);
    barrier.awaited.push_back(
        {thread, barrier.phase, time, warp.block->threads[thread].started_copies});
    arrive_at(barrier, warp, instruction, lane, instruction.form->has("noinc"), warp.known);
  }
}

void see_end_of_phase(MemoryBarrier& barrier, Warp& warp) {
  learn(warp, barrier.published);
  auto each = barrier.awaited.begin();
  for (; each != barrier.awaited.end() && each->phase != barrier.phase; ++each)
    land_oldest(*warp.block, each->thread, each->time,
                [&](const Copy& copy) { return copy.number < each->count; });
  barrier.awaited.erase(barrier.awaited.begin(), each);
}

void test_memory_barrier(Warp& warp, const Instruction& instruction) {
  const Operand* sources = instruction.sources();
  MemoryBarrier* barrier = nullptr;
  u64 last_address = 0;
  for (u32 lane : Lanes{warp.active}) {
    const u64 address = address_in(warp, sources, lane, instruction.form->space);
    const bool is_same = barrier && address == last_address;
    if (!is_same) barrier = &barrier_at(warp, instruction, lane, sources);
    last_address = address;
    // A state that `arrive` gave is the number of its phase, and so has that phase's parity.
    const auto is_over = [&] { return (barrier->phase ^ warp.get(sources[2], lane)) & 1; };
    if (!is_over()) land_awaited_copies(*barrier, warp, lane);
    if (!is_same && is_over()) see_end_of_phase(*barrier, warp);
    if (!is_same && !is_over()) poll(warp, instruction, lane, address);
    warp.set(instruction.operands[0], lane, is_over() ? TRUE : 0);
  }
}

u32 bulk_size(Warp& warp, const Instruction& instruction, u32 lane) {
  const u32 bytes = warp.get(instruction.operands[4], lane);
  if (bytes % 16) fail("size of copy", warp, instruction, lane);
  return bytes;
}

void copy_in_bulk(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) {
    const u32 bytes = bulk_size(warp, instruction, lane);
    MemoryBarrier& barrier = barrier_at(warp, instruction, lane, instruction.operands + 5);
    if (bytes) barrier.copies.push_back(start_copy(warp, instruction, lane, bytes, bytes, 16));
  }
  run->has_progressed = true;
}

// A copy to global memory counts as the thread's own read and write.
void copy_out_in_bulk(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) {
    const u32 bytes = bulk_size(warp, instruction, lane);
    if (!bytes) continue;
    const auto place = [&](u32 at, Space space) {
      return locate(warp, instruction, lane,
                    address_in(warp, instruction.operands + at, lane, space), bytes, 16);
    };
    const Place to = place(0, Space::GLOBAL), from = place(2, Space::SHARED);
    check_order(warp, instruction, lane, from, bytes, Effect::READ);
    store_bytes(warp, instruction, lane, to, from.data(), bytes);
    transfer(warp, instruction, lane, to, from, bytes);
  }
}

void store_asynchronously(Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const u32 size = form.type().bytes(), bytes = size * form.vector;
  for (u32 lane : Lanes{warp.active}) {
    const u64 address = address_in(warp, instruction.operands, lane, form.space);
    const Place to = locate(warp, instruction, lane, address, bytes, bytes);
    MemoryBarrier& barrier =
        barrier_at(warp, instruction, lane, instruction.operands + 2 + form.vector);
    check_order(warp, instruction, lane, to, bytes, Effect::START_COPY);
    for (u32 at = 0; at < form.vector; ++at) {
      const u64 value = warp.get(instruction.operands[2 + at], lane);
      memcpy(to.data() + at * size, &value, size);
    }
    set_undefined(to, bytes, Region::DEFINED);
    barrier.copies.push_back({to, bytes});
  }
  run->has_progressed = true;
}

void no_effect(Warp&, const Instruction&) {}

}  // namespace

#define BARRIER " b64 " ORDERS SHARED_SPACES
#define COUNTED " mbarrier::complete_tx::bytes "

const Definition ASYNCHRONOUS[] = {
    {"cp.async", " global ignore " SHARED_SPACES CACHE_HINTS, copy_for_thread},
    {"cp.async.commit_group", "", commit_group},
    {"cp.async.wait_group", "", wait_for_copies},
    {"cp.async.wait_all", "", wait_for_copies},
    {"cp.async.mbarrier.arrive", " noinc" BARRIER, arrive_after_copies},
    {"cp.async.bulk.global", " shared::cta bulk_group L2::cache_hint ", copy_out_in_bulk},
    {"cp.async.bulk", " global L2::cache_hint" COUNTED SHARED_SPACES, copy_in_bulk},
    {"cp.async.bulk", " commit_group wait_group read prefetch L2 global L2::cache_hint ",
     no_effect},
    {"st.async", " weak v2 v4" COUNTED SHARED_SPACES INTEGERS BITS FLOATS, store_asynchronously},
    {"mbarrier.init", BARRIER, set_up_barrier},
    {"mbarrier.inval", BARRIER, no_effect},
    {"mbarrier.expect_tx", BARRIER, expect_bytes},
    {"mbarrier.arrive", " expect_tx noComplete" BARRIER, arrive_at_memory_barrier<false>},
    {"mbarrier.arrive_drop", " expect_tx noComplete" BARRIER, arrive_at_memory_barrier<true>},
    {"mbarrier", " test_wait try_wait parity" BARRIER, test_memory_barrier},
    // The emulator does not tell the proxies apart, and has no cache.
    {"fence.proxy", " async alias global" SHARED_SPACES, no_effect},
    {"prefetch", " global local L1 L2" CACHE_HINTS, no_effect},
    {"prefetchu.L1", "", no_effect},
    {"createpolicy", " fractional range global b64" CACHE_HINTS, no_effect},
    {}};
