// The two launches that `variant.repeat` adds: one before the first pass, and one after each pass.
// Geometry: one thread. Waits: none.
#include "graph_calls.cuh"

// `fewest` and `most` cover every call since the host reset them, so they speak for the timed calls
// too. A call that reached its limit counts as one pass more than the limit.
struct Passes {
  u32 so_far, fewest, most;
};

KERNEL begin_loop(int* done, Passes* passes) {
  *done = 0;
  passes->so_far = 0;
}

// `handle` is the condition of a WHILE node, or the word of mapped memory on which the host spins.
KERNEL end_pass(const int* done, Passes* passes, u32 limit, u64 handle) {
  const u32 count = passes->so_far + 1;
  const bool is_done = *done, goes_on = !is_done && count < limit;
#if BY_WHILE_NODE
  set_condition(handle, goes_on);
#else
  *reinterpret_cast<volatile u32*>(handle) = goes_on ? GO_ON : STOP;
#endif
  passes->so_far = count;
  if (goes_on) return;
  const u32 counted = is_done ? count : limit + 1;
  passes->fewest = min(passes->fewest, counted);
  passes->most = max(passes->most, counted);
}
