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
  Slot masks;
  u64 values[LANES], results[2][LANES];
  u32 selectors[LANES], limits[LANES];
  Undefined undefined{}, undefined_result{};

  // The lanes that take part beside this one.
  u32 team(u32 lane) const { return masks.lanes[lane] & lanes; }
};

void gather(Gathered& all, Warp& warp, const Instruction& instruction, u32 lanes) {
  const Operand* sources = instruction.sources();
  const u32 last = instruction.source_count() - 1;
  for (u32 lane : Lanes{lanes}) {
    all.values[lane] = warp.get(sources[0], lane);
    all.masks.lanes[lane] = warp.low(sources[last])[lane];
    if (last < 3) continue;
    all.selectors[lane] = warp.low(sources[1])[lane];
    all.limits[lane] = warp.low(sources[2])[lane];
  }
  const Undefined undefined = warp.undefined_in(sources[0]);
  if (undefined.lanes & lanes) all.undefined = {all.undefined.lanes | (undefined.lanes & lanes), undefined.origin};
  all.lanes |= lanes;
}

void scatter(const Gathered& all, Warp& warp, const Instruction& instruction, u32 lanes) {
  warp.activate(lanes);
  for (u32 at = 0; at < instruction.results; ++at) {
    for (u32 lane : Lanes{lanes}) warp.set(instruction.operands[at], lane, all.results[at][lane]);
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
  u32 complete = 0;
  for (u32 lane : Lanes{all.lanes}) {
    const u32 mask = all.masks.lanes[lane];
    if (here >> lane & ~(mask >> lane) & 1) fail("not in own mask", warp, instruction, lane);
    complete |= u32(!(mask & absent)) << lane;
  }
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
  const u64 poison = run->settings.poison * 0x01010101u;
  for (u32 lane : Lanes{all.lanes}) {
    const i32 selector = all.selectors[lane] % 32, segment = all.limits[lane] >> 8 & 31;
    const i32 limit = (lane & segment) | (all.limits[lane] & 31 & ~segment);
    i32 from = (lane & segment) | (selector & ~segment);
    if (form.has("up")) from = i32(lane) - selector;
    if (form.has("down")) from = lane + selector;
    if (form.has("bfly")) from = lane ^ selector;
    const bool is_in_range = form.has("up") ? from >= limit : from <= limit;
    if (!is_in_range) from = lane;

    const bool takes_part = all.team(lane) >> from & 1;
    all.results[0][lane] = takes_part ? all.values[from] : poison;
    all.results[1][lane] = is_in_range ? TRUE : 0;
    if (takes_part && !(all.undefined.lanes >> from & 1)) continue;
    all.undefined_result.lanes |= 1u << lane;
    all.undefined_result.origin =
        takes_part ? all.undefined.origin : new_origin("absent lane", warp, instruction, lane, from);
  }
}

void vote(Gathered& all, Warp&, const Instruction& instruction) {
  const Form& form = *instruction.form;
  u32 ayes = 0;
  for (u32 lane : Lanes{all.lanes}) ayes |= u32(u32(all.values[lane]) != 0) << lane;
  for (u32 lane : Lanes{all.lanes}) {
    const u32 ballot = ayes & all.team(lane);
    const bool is_all = ballot == all.team(lane), is_any = ballot;
    const bool holds = form.has("all") ? is_all : form.has("any") ? is_any : is_all || !is_any;
    all.results[0][lane] = form.has("ballot") ? ballot : holds ? TRUE : 0;
  }
}

void match(Gathered& all, Warp&, const Instruction& instruction) {
  const Type& type = instruction.form->type();
  for (u32 lane : Lanes{all.lanes}) {
    u32 same = 0;
    for (u32 other : Lanes{all.team(lane)})
      same |= u32(type.extend(all.values[other]) == type.extend(all.values[lane])) << other;
    const bool is_all = same == all.team(lane);
    all.results[0][lane] = instruction.form->has("any") || is_all ? same : 0;
    all.results[1][lane] = is_all ? TRUE : 0;
  }
}

void reduce(Gathered& all, Warp&, const Instruction& instruction) {
  for (u32 lane : Lanes{all.lanes}) {
    const u32 team = all.team(lane), leader = first_lane(team);
    u64 total = lane == leader ? all.values[lane] : all.results[0][leader];
    if (lane == leader)
      for (u32 other : Lanes{team & (team - 1)}) total = combine(*instruction.form, total, all.values[other], 0);
    all.results[0][lane] = total;
    if (team & all.undefined.lanes)
      all.undefined_result = {all.undefined_result.lanes | 1u << lane, all.undefined.origin};
  }
}

void elect(Gathered& all, Warp&, const Instruction&) {
  for (u32 lane : Lanes{all.lanes}) {
    all.results[0][lane] = first_lane(all.team(lane));
    all.results[1][lane] = lane == all.results[0][lane] ? TRUE : 0;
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
     [](Warp& warp, const Instruction& instruction) { warp.fill(instruction.operands[0], warp.active); }},
    {}};
