// One sweep as one kernel. A pass is a row of such kernels, after which somebody decides whether
// another pass follows. `place` counts the kernels of a pass from 0.
// Geometry: a thread for each patch.
// Waits: with DEPENDENT_LAUNCH, for the kernel before it. No block waits for another.
#pragma once
#include "jacobi.cuh"

struct Outcome {
  u32 number;
  // Whether the sweep before left anything to do, and whether this block asks for another.
  bool was_needed, wants_more;
};

DEVICE Counts read_counts(const Solve& solve) {
  const uint4 words = *reinterpret_cast<const uint4*>(&solve.progress->counts);
  return {words.x, {words.y, words.z}, words.w};
}

// No block asks for a sweep beyond `cap`, whatever the data.
// EARLY_LOADS is for the later kernels of a pass with an even number of sweeps. Such a kernel uses
// the same two grids in every pass, so only its stores and its vote have to wait for the counts.
DEVICE Outcome sweep_block(const Solve& solve, u32 done, u32 last_moved, u32 cap, u32 place) {
  const float tolerance = *solve.tolerance;
  const u32 number = done + place + 1;
  const bool is_needed = place == 0 || last_moved == number - 1;
  const int patch = blockIdx.x * THREADS + threadIdx.x;
  const bool stores = is_needed && patch < PATCHES;
  // Spare threads repeat the last patch, because ptxas would wait for the counts before a branch.
  const bool has_moved =
      EARLY_LOADS ? sweep_patch(solve, place + 1, min(patch, PATCHES - 1), tolerance, stores)
                  : stores && sweep_patch(solve, number, patch, tolerance);
  return {number, is_needed, __syncthreads_or(has_moved) && is_needed && number < cap};
}

// Does the last sweep of a pass. The block that ends last has seen every vote, and one of its
// threads calls `decide` with whether the solve goes on. That returns 0, or else an error.
template <class Decide>
DEVICE void end_pass(const Solve& solve, u32 cap, u32 place, Decide decide) {
  wait_for_prerequisite();
  const Counts counts = read_counts(solve);
  const u32 moved_before = place % 2 ? counts.moved[0] : counts.moved[1];
  const Outcome outcome = sweep_block(solve, counts.done, moved_before, cap, place);
  if (threadIdx.x != 0) return;

  // Arrivals are counted in the low half, and votes in the high half. No fence is needed, since
  // only the next kernel reads the grid.
  Progress& progress = *solve.progress;
  const u64 own = 1 + (u64(outcome.wants_more) << 32);
  const u64 all = gridDim.x == 1 ? own : atomicAdd(&progress.arrivals, own) + own;
  if (u32(all) != gridDim.x) return;

  const bool goes_on = all >> 32;
  const u32 error = decide(goes_on);
  progress.arrivals = 0;
  if (goes_on && !error) {
    progress.counts.done = outcome.number;
    return;
  }
  const u32 last_moved = max(counts.done, max(counts.moved[0], counts.moved[1]));
  *solve.sweeps = outcome.was_needed ? outcome.number : last_moved + 1;
  progress.counts = {0, {0, 0}, error ? error : counts.fault};
}
