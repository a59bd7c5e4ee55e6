// How threads come to know of each other's accesses.
//
// The warp is the unit of a hand-over: a fence covers the earlier accesses of all its lanes, and
// what one lane learns, all know. That is how a GPU behaves, although PTX promises less.
#include "order.h"

void learn(Warp& warp, const Knowledge& knowledge) {
  if (warp.known == knowledge) return;
  warp.known = warp.known.joined(knowledge);
  warp.known_of_block = warp.known.find(warp.block_serial);
}

namespace {

// The accesses of its own block that the warp knows of, without any fence of its own.
Times own_times(Warp& warp) {
  Times times = warp.known_of_block ? *warp.known_of_block : Times{};
  for (Scope scope : {NO_SCOPE, BLOCK})
    for (u32& time : times.before[scope]) time = larger(time, warp.block->barrier_time);
  times.before[NO_SCOPE][warp.number] = ++warp.block->clock;
  return times;
}

void widen(Times& times, Scope from, Scope to) {
  for (u32 scope = from + 1; scope <= to; ++scope)
    for (u32 warp = 0; warp < 32; ++warp)
      times.before[scope][warp] = larger(times.before[scope][warp], times.before[from][warp]);
}

}  // namespace

// A fence also covers the writes of other threads that its own thread can see.
void fence(Warp& warp, Scope scope) {
  Times times = own_times(warp);
  times.before[BLOCK][warp.number] = warp.block->clock;
  widen(times, BLOCK, scope);
  learn(warp, {warp.block_serial, times});
  if (scope < GPU) return;
  for (const auto& block : warp.block->cluster->blocks) {
    const Times* known = block.get() == warp.block ? nullptr : warp.known.find(block->serial);
    if (!known) continue;
    times = *known;
    widen(times, CLUSTER, GPU);
    learn(warp, {block->serial, times});
  }
}

Knowledge knowledge_to_publish(Warp& warp) {
  return warp.known.joined({warp.block_serial, own_times(warp)});
}

void meet(Warp& warp, u32 lanes) {
  const u32 now = ++warp.block->clock;
  if (!(warp.alive & ~lanes)) {
    warp.all_met_at = now;
    return;
  }
  if (!warp.have_some_met) memset(warp.met_at, 0, sizeof warp.met_at);
  warp.have_some_met = true;
  Slot pooled{};
  for (u32 lane : Lanes{lanes})
    for (u32 other = 0; other < LANES; ++other)
      pooled.lanes[other] = larger(pooled.lanes[other], warp.met_at[lane].lanes[other]);
  for (u32 lane : Lanes{lanes}) pooled.lanes[lane] = now;
  for (u32 lane : Lanes{lanes}) warp.met_at[lane] = pooled;
}

namespace {

// A stream has an entry like a block's, whose first time is the number of its next launch.
u64 key_of_stream(const Launch& launch) { return u64(1) << 32 | launch.stream; }

}  // namespace

Knowledge knowledge_of_end(const Launch& launch) {
  const Knowledge known =
      launch.known_at_start.joined({key_of_stream(launch), {{{launch.number + 1}}}});
  return launch.previous ? known.joined(launch.previous->known_at_end) : known;
}

const Launch& launch_of(u32 block_serial) {
  const Launch* launch = run->launches.data();
  for (size_t count = run->launches.size(); count > 1; count -= count / 2)
    if (launch[count / 2].first_serial <= block_serial) launch += count / 2;
  return *launch;
}

bool precedes_from_afar(const Access& access, Warp& warp, Scope fenced) {
  const Launch& own = *warp.block->launch;
  if (access.block - own.first_serial >= own.blocks) {
    const Launch& launch = launch_of(access.block);
    const Times* stream = warp.known.find(key_of_stream(launch));
    if (stream && launch.number < stream->before[0][0]) {
      // If the launches so far form one chain, all those before that one have ended as well.
      warp.first_ended = launch.number < run->chained_launches ? 0 : launch.first_serial;
      warp.ended_count = launch.first_serial + launch.blocks - warp.first_ended;
      return true;
    }
  }
  const Times* times = warp.known.find(access.block);
  return times && access.time < times->before[fenced][access.thread / LANES];
}
