// The stamps of a tiled softmax's tasks. `number` is the tile, or the row for B.
#pragma once
#include "trace.cuh"

enum TaskKind { TASK_A, TASK_B, TASK_C, TASK_KINDS };

DEVICE void trace_end(Stamp* stamps, TaskKind kind, int number, u64 start_ns, u32 worker) {
  trace_end(stamps, i64(number) * TASK_KINDS + kind, start_ns, worker);
}

// The same for a task of one warp, all of which calls it.
DEVICE void trace_warp_end(Stamp* stamps, TaskKind kind, int number, u64 start_ns, u32 worker) {
  if (!TRACED) return;
  __syncwarp();
  if (threadIdx.x % WARP == 0) trace_end(stamps, kind, number, start_ns, worker);
  __syncwarp();
}
