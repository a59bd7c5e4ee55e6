// Task stamps. Without TRACED they compile to nothing, so timed builds carry none of this.
#pragma once
#include "platform.cuh"

#ifndef TRACED
#define TRACED 0
#endif

struct Stamp {
  u64 start_ns, end_ns;
  u32 sm, worker, visits, unused;
};

DEVICE u64 trace_start() { return TRACED ? clock_ns() : 0; }

// One thread calls this, before the task's result is published. A repeated task keeps the stamp
// of its first visitor, which ended before any published.
DEVICE void trace_end(Stamp* stamps, i64 slot, u64 start_ns, u32 worker) {
  if (!TRACED) return;
  const u64 end_ns = clock_ns();
  Stamp& stamp = stamps[slot];
  if (atomicAdd(&stamp.visits, 1u) != 0) return;
  stamp.start_ns = start_ns;
  stamp.end_ns = end_ns;
  stamp.sm = sm_id();
  stamp.worker = worker;
}
