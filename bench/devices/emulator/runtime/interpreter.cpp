// Runs one warp for one turn.
//
// The lanes that are at the earliest instruction run together, and the others wait for them to
// catch up. So lanes that part at a branch meet again where the two paths do.
#include "order.h"

thread_local Run* run;

void Warp::activate(u32 lanes) {
  if (lanes == active) return;
  active = lanes;
  for (u32 lane = 0; lane < LANES; ++lane)
    active_bits.lanes[lane] = lanes & LANE_BITS.of[lane] ? TRUE : 0;
}

namespace {

void blend(u32* __restrict words, u32 value, u32 lanes) {
  for (u32 lane = 0; lane < LANES; ++lane)
    words[lane] = lanes & LANE_BITS.of[lane] ? value : words[lane];
}

}  // namespace

void Warp::fill(Operand result, u64 value) {
  blend(low(result), value, active);
  if (result.is_wide) blend(low(result) + LANES, value >> 32, active);
}

void Warp::mark(Operand result, Undefined fresh) {
  fresh.lanes &= active;
  if (!has_undefined && !fresh.lanes) return;
  if (!has_undefined) memset(undefined, 0, block->launch->slots * sizeof(Undefined));
  has_undefined = true;
  Undefined& kept = undefined[result.slot];
  kept = {(kept.lanes & ~active) | fresh.lanes, fresh.lanes ? fresh.origin : kept.origin};
}

void Warp::send(u32 lanes, const Instruction* to) {
  blend(next_of.lanes, to - code, lanes);
  group &= ~lanes;
  must_choose = true;
}

void Warp::retry(u32 lanes, const Instruction& instruction) {
  const bool had_polled = has_polled;
  poll(*this, instruction, first_lane(lanes), 0);
  has_polled = had_polled;
  deferred |= lanes;
  send(lanes, &instruction);
}

namespace {

void split_index(u32 number, const u32* extent, u32* index) {
  for (u32 along = 0; along < 3; number /= extent[along++]) index[along] = number % extent[along];
}

}  // namespace

// Serial numbers go cluster by cluster, so that a cluster's blocks have neighbouring ones.
void find_block_index(const Launch& launch, u32 serial, u32* index) {
  const u32 number = serial - launch.first_serial;
  u32 clusters[3], within[3];
  for (u32 along = 0; along < 3; ++along)
    clusters[along] = launch.grid[along] / launch.cluster[along];
  split_index(number / launch.cluster_blocks, clusters, index);
  split_index(number % launch.cluster_blocks, launch.cluster, within);
  for (u32 along = 0; along < 3; ++along)
    index[along] = index[along] * launch.cluster[along] + within[along];
}

Side side_of(const Access& access) {
  const Launch& launch = launch_of(access.block);
  Side side{launch.kernel, launch.number, access.instruction};
  find_block_index(launch, access.block, side.block);
  split_index(access.thread, launch.block, side.thread);
  return side;
}

Side side_of(const Warp& warp, const Instruction& instruction, u32 lane) {
  return side_of({.block = warp.block_serial,
                  .thread = warp.thread(lane),
                  .instruction = u32(&instruction - warp.code)});
}

void fail(const char* kind, const Warp& warp, const Instruction& instruction, u32 lane,
          u64 address) {
  throw Fault{kind, address, 1, {side_of(warp, instruction, lane)}};
}

u8 new_origin(const char* kind, const Warp& warp, const Instruction& instruction, u32 lane,
              u64 address) {
  u8& origin = run->origin_of[&instruction];
  if (origin) return origin;
  Machine& machine = run->machine;
  origin = machine.next_origin;
  machine.next_origin = origin == 255 ? Region::FIRST_ORIGIN : origin + 1;
  machine.origins[origin] = {kind, address, 1, {side_of(warp, instruction, lane)}};
  return origin;
}

void poll(Warp& warp, const Instruction& instruction, u32 lane, u64 address) {
  warp.has_polled = true;
  if (address) warp.block->barriers_since_poll = 0;
  if (run->idle_rounds < ROUNDS_BEFORE_STUCK) {
    warp.lowest_polled = warp.highest_polled = address;
    return;
  }
  // A thread that goes through an array of volatile words is not waiting for one of them.
  if (address < warp.lowest_polled || address > warp.highest_polled) run->idle_turns = 0;
  warp.lowest_polled = smaller(warp.lowest_polled, address);
  warp.highest_polled = larger(warp.highest_polled, address);
  Fault& deadlock = run->deadlock;
  const Side side = side_of(warp, instruction, lane);
  const bool is_new_place =
      side.instruction != deadlock.sides[0].instruction || side.kernel != deadlock.sides[0].kernel;
  // The first side is one that polls memory, if any does, since that says most about the cause.
  if (!deadlock.side_count || (address && !deadlock.address)) {
    deadlock.sides[1] = deadlock.sides[0];
    deadlock.sides[0] = side;
    deadlock.address = address;
    deadlock.side_count = deadlock.side_count ? 2 : 1;
  } else if (is_new_place && deadlock.side_count == 1) {
    deadlock.sides[deadlock.side_count++] = side;
  }
}

namespace {

void spread_undefined(Warp& warp, const Instruction& instruction) {
  const Spread spread = instruction.form->definition->spread;
  if (spread == Spread::BY_HANDLER) return;
  Undefined any{};
  u32 all = ALL_LANES;
  for (u32 at = 0; spread != Spread::NEVER && at < instruction.source_count(); ++at) {
    const Operand source = instruction.sources()[at];
    if (source.is_constant) continue;
    Undefined undefined = warp.undefined[source.slot];
    if (spread == Spread::FROM_CHOSEN && at < 2 && undefined.lanes)
      undefined.lanes &= warp.true_lanes(instruction.sources()[2]) ^ (at ? ALL_LANES : 0);
    all &= undefined.lanes;
    if (undefined.lanes & warp.active) any = {any.lanes | undefined.lanes, undefined.origin};
  }
  if (spread == Spread::FROM_ALL) any.lanes &= all;
  for (u32 at = 0; at < instruction.results; ++at) warp.mark(instruction.operands[at], any);
}

// Makes a group of the lanes at the earliest instruction that any lane can run.
void choose_group(Warp& warp) {
  const u32 *next_of = warp.next_of.lanes, ready = warp.alive & ~warp.deferred;
  u32 earliest = ~0u, following = ~0u, group = 0;
  for (u32 lane = 0; lane < LANES; ++lane)
    earliest = smaller(earliest, next_of[lane] | (ready & LANE_BITS.of[lane] ? 0 : ~0u));
  for (u32 lane = 0; lane < LANES; ++lane) {
    const u32 next = next_of[lane] | (warp.alive & LANE_BITS.of[lane] ? 0 : ~0u);
    group |= next == earliest ? LANE_BITS.of[lane] : 0;
    following = smaller(following, next | (next > earliest ? 0 : ~0u));
  }
  warp.group = group;
  warp.deferred &= ~group;
  warp.next = warp.code + earliest;
  warp.rejoin = warp.code + smaller<u64>(following, warp.block->launch->module->code.size());
  warp.must_choose = false;
}

}  // namespace

void take_turn(Warp& warp) {
  constexpr i32 LOOPS_A_TURN = 256;
  warp.deferred = 0;
  warp.loops_left = LOOPS_A_TURN;
  while (warp.alive & ~warp.deferred && warp.loops_left >= 0) {
    choose_group(warp);
    do {
      const Instruction& instruction = *warp.next++;
      u32 lanes = warp.group;
      if (instruction.condition != Instruction::ALWAYS) {
        const u32 ayes = warp.true_lanes(instruction.predicate);
        lanes &= instruction.condition == Instruction::IF_TRUE ? ayes : ~ayes;
        if (!lanes) continue;
      }
      warp.activate(lanes);
      if (warp.has_undefined) spread_undefined(warp, instruction);
      instruction.handler(warp, instruction);
    } while (!warp.must_choose && warp.next != warp.rejoin);
    warp.send(warp.group, warp.next);
  }
  // A turn that ends in the middle of a long computation is progress.
  run->has_progressed |= warp.loops_left < 0;
}
