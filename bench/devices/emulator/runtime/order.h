// Whether one access is known to come before another.
#pragma once
#include "machine.h"

void learn(Warp& warp, const Knowledge& knowledge);
void fence(Warp& warp, Scope scope);
// What a thread learns from a flag that this warp sets now.
Knowledge knowledge_to_publish(Warp& warp);
// These lanes of one warp have synchronised.
void meet(Warp& warp, u32 lanes);
Knowledge knowledge_of_end(const Launch& launch);
const Launch& launch_of(u32 block_serial);
bool precedes_from_afar(const Access& access, Warp& warp, Scope fenced);

// The narrowest scope that holds both this warp and the block of an access.
inline Scope scope_between(const Access& access, const Warp& warp) {
  if (access.block == warp.block_serial) return BLOCK;
  const u32 first_of_cluster = warp.block_serial - warp.block->rank;
  return access.block - first_of_cluster < warp.block->launch->cluster_blocks ? CLUSTER : GPU;
}

// A plain write may still be on its way when a later flag arrives, so it `needs_fence`. A read or
// an atomic is over by then.
INLINE bool precedes(const Access& access, Warp& warp, u32 lane, bool needs_fence) {
  if (access.block != warp.block_serial) {
    if (!access.block || access.block - warp.first_ended < warp.ended_count) return true;
    return precedes_from_afar(access, warp, needs_fence ? scope_between(access, warp) : NO_SCOPE);
  }
  const u32 time = access.time, other_warp = access.thread / LANES,
            other_lane = access.thread % LANES;
  if (time < warp.block->barrier_time) return true;
  if (other_warp == warp.number) {
    if (other_lane == lane) return time != Access::IN_FLIGHT;
    if (time < warp.all_met_at) return true;
    if (warp.have_some_met && time < warp.met_at[lane].lanes[other_lane]) return true;
  }
  const Times* known = warp.known_of_block;
  return known && time < known->before[needs_fence ? BLOCK : NO_SCOPE][other_warp];
}
