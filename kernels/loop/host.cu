// The kernels of `host` and `unrolled`, in which the host decides after each pass.
// Geometry, bytes and waits: see passes.cuh.
#include "passes.cuh"

// Early loads need over the 32 registers that the compiler aims at unless it has a count of blocks.
#if EARLY_LOADS
#define SWEEP_BOUNDS __launch_bounds__(THREADS, 1024 / THREADS)
#else
#define SWEEP_BOUNDS __launch_bounds__(THREADS)
#endif

// Any sweep of a pass but the last. It only leaves a note for the next kernel, which spares it the
// round trip of an atomic. Once the solve has converged it changes no cell.
KERNEL SWEEP_BOUNDS sweep(Solve solve, u32 cap, u32 place) {
  wait_for_prerequisite();
  let_dependents_start();
  Counts& counts = solve.progress->counts;
  const Outcome outcome = sweep_block(solve, counts.done, counts.moved[~place % 2], cap, place);
  if (threadIdx.x == 0 && outcome.wants_more) counts.moved[place % 2] = outcome.number;
}

// `answer` is a word of mapped host memory, on which the host spins.
KERNEL SWEEP_BOUNDS sweep_and_answer(Solve solve, u32 cap, u32 place, volatile u32* answer) {
  end_pass(solve, cap, place, [=](bool goes_on) {
    *answer = goes_on ? GO_ON : STOP;
    return 0u;
  });
}
