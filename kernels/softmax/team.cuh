// The LANES threads that hold one row: part of a warp, a block of THREADS, or a cluster of blocks.
#pragma once
#include "partial.cuh"

constexpr int TEAM_BLOCKS = (LANES + THREADS - 1) / THREADS;
constexpr int TEAM_WARPS = (LANES + WARP - 1) / WARP;
static_assert(LANES <= WARP ? WARP % LANES == 0 : LANES % THREADS == 0, "a team fills its unit");

// BLOCKS_PER_SM caps a thread's registers, so that that many blocks fit on an SM together.
#ifdef BLOCKS_PER_SM
#define BLOCK_BOUNDS __launch_bounds__(THREADS, BLOCKS_PER_SM)
#else
#define BLOCK_BOUNDS __launch_bounds__(THREADS)
#endif

#if LANES > THREADS
#define TEAM_BOUNDS BLOCK_BOUNDS __cluster_dims__(TEAM_BLOCKS, 1, 1)
#else
#define TEAM_BOUNDS BLOCK_BOUNDS
#endif

DEVICE constexpr int power_of_two_from(int count) {
  return count <= 1 ? 1 : 2 * power_of_two_from((count + 1) / 2);
}

class Team {
 public:
  // Make it before loading, so that a cluster's set-up overlaps the loads.
  DEVICE Team() {
    if constexpr (TEAM_BLOCKS > 1) cluster_open(&shared().inbox);
  }

  static DEVICE int row() {
    if (LANES > WARP) return blockIdx.x / TEAM_BLOCKS;
    return blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  }

  // Takes each warp's statistics and gives every thread the row's. A cluster may call it only
  // once, and a block needs a barrier between two calls.
  DEVICE Partial merge_warps(Partial mine) const {
    if constexpr (TEAM_WARPS == 1) return mine;
    const int lane = threadIdx.x % WARP;
    Partial* of_warp = shared().of_warp;
    Partial* slot = of_warp + blockIdx.x % TEAM_BLOCKS * (THREADS / WARP) + threadIdx.x / WARP;
    if constexpr (TEAM_BLOCKS > 1) {
      cluster_exchange(&shared().inbox, sizeof(Shared::of_warp), slot, mine.max, mine.sum,
                       lane < TEAM_BLOCKS, lane);
    } else {
      if (lane == 0) *slot = mine;
      __syncthreads();
    }
    constexpr int SPAN = TEAM_WARPS < WARP ? power_of_two_from(TEAM_WARPS) : WARP;
    Partial share = lane % SPAN < TEAM_WARPS ? of_warp[lane % SPAN] : empty_partial();
#pragma unroll
    for (int first = WARP; first < TEAM_WARPS; first += WARP)
      share = merge(share, first + lane < TEAM_WARPS ? of_warp[first + lane] : empty_partial());
    return merge_lanes<SPAN>(share);
  }

 private:
  struct Shared {
    u64 inbox;
    Partial of_warp[TEAM_WARPS];
  };

  static DEVICE Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }
};
