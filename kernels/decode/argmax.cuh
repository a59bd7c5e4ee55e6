// The next token: each of BLOCKS posts a candidate, and one block picks the best of those.
// A candidate is one word that orders by its logit, and then by the lower token. Its lowest bit is
// left for the megakernel's tag, and zero stands for no candidate.
#pragma once
#include "activations.cuh"
#include "block.cuh"

constexpr u32 LAST_TOKEN = 0x7fffffff;

DEVICE u64 candidate(float logit, int token) {
  const u32 bits = __float_as_uint(logit == 0 ? 0.0f : logit);  // the two zeros are equal
  const u32 ordered = bits >> 31 ? ~bits : bits | 1u << 31;
  return u64(ordered) << 32 | (LAST_TOKEN - token) << 1;
}

DEVICE u64 better(u64 a, u64 b) { return a > b ? a : b; }

// Thread 0 gets the result. The megakernel calls this twice in a row, so each USE has its memory.
template <int USE>
DEVICE u64 best_of_block(const Worker& worker, u64 best) {
  u64(&of_warps)[WARPS] = worker.header.candidates[USE];
#pragma unroll
  for (int bit = 1; bit < WARP; bit *= 2)
    best = better(best, __shfl_xor_sync(ALL_LANES, best, bit));
  if (lane_in_warp() == 0) of_warps[threadIdx.x / WARP] = best;
  worker.sync();
#pragma unroll
  for (int warp = 1; warp < WARPS; ++warp) best = better(best, of_warps[warp]);
  return best;
}

DEVICE void post_candidate(const Worker& worker, const Step& step, u64 own, u32 tag) {
  const u64 best = best_of_block<0>(worker, own);
  if (threadIdx.x == 0) store_relaxed(step.candidates + blockIdx.x, best | tag);
}

DEVICE void pick_token(const Worker& worker, const Step& step, u32 tag) {
  TaskTimer timer(step, worker.operation, 0);
  wait_for_prerequisite();
  u64 best = 0;
  for (int block = threadIdx.x; block < BLOCKS; block += THREADS) {
    u64 word = load_relaxed(step.candidates + block);
#pragma unroll 1
    for (u32 polls = 1; PERSISTENT && word % 2 != tag && !gives_up(polls, step.gave_up); ++polls)
      word = load_relaxed(step.candidates + block);
    best = better(best, word);
  }
  best = best_of_block<1>(worker, best);
  timer.end_wait();
  if (threadIdx.x == 0) *step.next_token = LAST_TOKEN - (u32(best) >> 1);
  timer.end();
}
