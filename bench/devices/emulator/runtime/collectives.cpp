// Instructions that the lanes of a warp run together: shuffles, votes, matches and reductions.
// Each waits for the live lanes of its mask, and orders their accesses as __syncwarp does.
#include "order.h"

bool is_warp_complete(Warp& warp, const Instruction& instruction) {
  if (warp.active != warp.alive) warp.retry(warp.active, instruction);
  return warp.active == warp.alive;
}

namespace {

// The operands of a collective, which lanes may have reached at different instructions.
struct Gathered {
  u32 lanes = 0;
  // A shuffle has three sources before its mask. Only a match has values of 64 bits.
  Slot values, high_values, selectors, limits, masks, results[2];
  Undefined undefined{}, undefined_result{};

  // The lanes that take part beside this one.
  u32 team(u32 lane) const { return masks.lanes[lane] & lanes; }
};

void copy_lanes(u32* __restrict to, const u32* __restrict from, u32 lanes) {
  for (u32 lane = 0; lane < LANES; ++lane)
    to[lane] ^= (to[lane] ^ from[lane]) & -u32((lanes & LANE_BITS.of[lane]) != 0);
}

void gather(Gathered& all, Warp& warp, const Instruction& instruction, u32 lanes) {
  const Operand* sources = instruction.sources();
  const u32 last = instruction.source_count() - 1;
  copy_lanes(all.values.lanes, warp.low(sources[0]), lanes);
  copy_lanes(all.masks.lanes, warp.low(sources[last]), lanes);
  if (sources[0].is_wide) copy_lanes(all.high_values.lanes, warp.low(sources[0]) + LANES, lanes);
  if (last == 3) {
    copy_lanes(all.selectors.lanes, warp.low(sources[1]), lanes);
    copy_lanes(all.limits.lanes, warp.low(sources[2]), lanes);
  }
  const Undefined undefined = warp.undefined_in(sources[0]);
  if (undefined.lanes & lanes)
    all.undefined = {all.undefined.lanes | (undefined.lanes & lanes), undefined.origin};
  all.lanes |= lanes;
}

void scatter(const Gathered& all, Warp& warp, const Instruction& instruction, u32 lanes) {
  warp.activate(lanes);
  for (u32 at = 0; at < instruction.results; ++at) {
    copy_lanes(warp.low(instruction.operands[at]), all.results[at].lanes, lanes);
    warp.mark(instruction.operands[at], at ? Undefined{} : all.undefined_result);
  }
}

using Collective = void (*)(Gathered&, Warp&, const Instruction&);

// Since sm_70, lanes in two branches may meet at two instructions of the same kind.
void run_collective(Collective compute, Warp& warp, const Instruction& instruction) {
  Gathered all;
  gather(all, warp, instruction, warp.active);
  u32 elsewhere = 0;
  for (u32 lane : Lanes{warp.deferred & ~warp.group}) {
    const Instruction& other = warp.code[warp.next_of.lanes[lane]];
    if (other.form != instruction.form || other.condition != Instruction::ALWAYS) continue;
    gather(all, warp, other, 1u << lane);
    elsewhere |= 1u << lane;
  }
  const u32 here = warp.active, absent = warp.alive & ~all.lanes;
  u32 complete = 0, strangers = 0;
  for (u32 lane = 0; lane < LANES; ++lane) {
    complete |= all.masks.lanes[lane] & absent ? 0 : LANE_BITS.of[lane];
    strangers |= LANE_BITS.of[lane] & ~all.masks.lanes[lane];
  }
  complete &= all.lanes;
  if (strangers & here) fail("not in own mask", warp, instruction, first_lane(strangers & here));
  if (here & ~complete) warp.retry(here & ~complete, instruction);
  if (!(here & complete)) return;

  all.lanes = complete;
  for (u32 left = complete; left; left &= left - 1) {
    const u32 team = all.team(first_lane(left));
    meet(warp, team);
    left &= ~team | (left & -left);
  }
  compute(all, warp, instruction);
  scatter(all, warp, instruction, here & complete);
  for (u32 lane : Lanes{elsewhere & complete}) {
    const Instruction& other = warp.code[warp.next_of.lanes[lane]];
    scatter(all, warp, other, 1u << lane);
    warp.send(1u << lane, &other + 1);
    warp.deferred &= ~(1u << lane);
  }
}

void shuffle(Gathered& all, Warp& warp, const Instruction& instruction) {
  const Form& form = *instruction.form;
  const bool is_up = form.has("up"), is_down = form.has("down"), is_butterfly = form.has("bfly");
  u32 sources[LANES], absent = 0, from_undefined = 0;
  for (i32 lane = 0; lane < i32(LANES); ++lane) {
    const i32 selector = all.selectors.lanes[lane] % 32, segment = all.limits.lanes[lane] >> 8 & 31;
    const i32 limit = (lane & segment) | (all.limits.lanes[lane] & 31 & ~segment);
    const i32 indexed = is_butterfly ? lane ^ selector : (lane & segment) | (selector & ~segment);
    const i32 from = is_up ? lane - selector : is_down ? lane + selector : indexed;
    const bool is_in_range = is_up ? from >= limit : from <= limit;
    sources[lane] = is_in_range ? from : lane;
    all.results[1].lanes[lane] = is_in_range ? TRUE : 0;
    absent |= (~all.team(lane) >> sources[lane] & 1) << lane;
    from_undefined |= (all.undefined.lanes >> sources[lane] & 1) << lane;
  }
  for (u32 lane = 0; lane < LANES; ++lane)
    all.results[0].lanes[lane] = all.values.lanes[sources[lane]];
  all.undefined_result = {from_undefined | absent, all.undefined.origin};
  for (u32 lane : Lanes{absent & all.lanes}) {
    all.results[0].lanes[lane] = run->settings.poison * 0x01010101u;
    all.undefined_result.origin = new_origin("absent lane", warp, instruction, lane, sources[lane]);
  }
}

void vote(Gathered& all, Warp&, const Instruction& instruction) {
  const Form& form = *instruction.form;
  u32 ayes = 0;
  for (u32 lane : Lanes{all.lanes}) ayes |= u32(all.values.lanes[lane] != 0) << lane;
  for (u32 lane : Lanes{all.lanes}) {
    const u32 ballot = ayes & all.team(lane);
    const bool is_all = ballot == all.team(lane), is_any = ballot;
    const bool holds = form.has("all") ? is_all : form.has("any") ? is_any : is_all || !is_any;
    all.results[0].lanes[lane] = form.has("ballot") ? ballot : holds ? TRUE : 0;
  }
}

void match(Gathered& all, Warp&, const Instruction& instruction) {
  const bool is_wide = instruction.form->type().bits == 64;
  const auto value = [&](u32 lane) {
    return all.values.lanes[lane] | (is_wide ? u64(all.high_values.lanes[lane]) << 32 : 0);
  };
  for (u32 lane : Lanes{all.lanes}) {
    u32 same = 0;
    for (u32 other : Lanes{all.team(lane)}) same |= u32(value(other) == value(lane)) << other;
    const bool is_all = same == all.team(lane);
    all.results[0].lanes[lane] = instruction.form->has("any") || is_all ? same : 0;
    all.results[1].lanes[lane] = is_all ? TRUE : 0;
  }
}

void reduce(Gathered& all, Warp&, const Instruction& instruction) {
  for (u32 lane : Lanes{all.lanes}) {
    const u32 team = all.team(lane), leader = first_lane(team);
    u64 total = lane == leader ? all.values.lanes[lane] : all.results[0].lanes[leader];
    if (lane == leader)
      for (u32 other : Lanes{team & (team - 1)})
        total = combine(*instruction.form, total, all.values.lanes[other], 0);
    all.results[0].lanes[lane] = total;
    if (team & all.undefined.lanes)
      all.undefined_result = {all.undefined_result.lanes | 1u << lane, all.undefined.origin};
  }
}

void elect(Gathered& all, Warp&, const Instruction&) {
  for (u32 lane : Lanes{all.lanes}) {
    all.results[0].lanes[lane] = first_lane(all.team(lane));
    all.results[1].lanes[lane] = lane == all.results[0].lanes[lane] ? TRUE : 0;
  }
}

void only_meet(Gathered&, Warp&, const Instruction&) {}

template <Collective COMPUTE>
void collective(Warp& warp, const Instruction& instruction) {
  run_collective(COMPUTE, warp, instruction);
}

}  // namespace

const Definition COLLECTIVES[] = {
    {"shfl", " sync up down bfly idx b32 ", collective<shuffle>, Spread::BY_HANDLER},
    {"vote", " sync all any uni ballot pred b32 ", collective<vote>, Spread::BY_HANDLER},
    {"match", " sync all any b32 b64 ", collective<match>, Spread::BY_HANDLER},
    {"redux.sync", " add min max and or xor s32 u32 b32 ", collective<reduce>, Spread::BY_HANDLER},
    {"elect.sync", "", collective<elect>, Spread::BY_HANDLER},
    {"bar.warp.sync", "", collective<only_meet>},
    {"activemask.b32", "",
     [](Warp& warp, const Instruction& instruction) {
       warp.fill(instruction.operands[0], warp.active);
     }},
    {}};
