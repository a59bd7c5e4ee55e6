// Task stamps. Without TRACED they compile to nothing, so timed builds carry none of this.
#pragma once
#include "platform.cuh"

#ifndef TRACED
#define TRACED 0
#endif

enum TaskKind { TASK_A, TASK_B, TASK_C, TASK_KINDS };

struct Stamp {
  u64 start_ns, end_ns;
  u32 sm, worker, visits, unused;
};

DEVICE u64 trace_start() { return TRACED ? clock_ns() : 0; }

// One thread calls this, before the task's result is published. `number` is the tile, or the row
// for B. A repeated task keeps the stamp of its first visitor, which ended before any published.
DEVICE void trace_end(Stamp* stamps, TaskKind kind, int number, u64 start_ns, u32 worker) {
  if (!TRACED) return;
  const u64 end_ns = clock_ns();
  Stamp& stamp = stamps[i64(number) * TASK_KINDS + kind];
  if (atomicAdd(&stamp.visits, 1u) != 0) return;
  stamp.start_ns = start_ns;
  stamp.end_ns = end_ns;
  stamp.sm = sm_id();
  stamp.worker = worker;
}

// The same for a task of one warp, all of which calls it.
DEVICE void trace_warp_end(Stamp* stamps, TaskKind kind, int number, u64 start_ns, u32 worker) {
  if (!TRACED) return;
  __syncwarp();
  if (threadIdx.x % WARP == 0) trace_end(stamps, kind, number, start_ns, worker);
  __syncwarp();
}
