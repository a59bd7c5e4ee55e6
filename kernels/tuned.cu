// Row softmax built for one width, COLS, with each row held in registers.
// Geometry: LANES threads a row, VECTORS 16-byte vectors a thread. Rows of up to a warp share a
// block of THREADS; a wider row has the block to itself.
// Bytes: one read and one write of the matrix.
// Waits: one block barrier, where a row spans several warps.
#include "slice.cuh"

static_assert(LANES <= WARP ? WARP % LANES == 0 : LANES == THREADS, "a row fills lanes or a block");
static_assert(LANES * VECTORS >= COLS / 4, "the threads hold the whole row");

DEVICE constexpr int power_of_two_from(int count) {
  return count <= 1 ? 1 : 2 * power_of_two_from((count + 1) / 2);
}

DEVICE Partial merge_warps(Partial mine) {
  constexpr int WARPS = THREADS / WARP, SPAN = power_of_two_from(WARPS);
  __shared__ Partial of_warp[WARPS];
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = mine;
  __syncthreads();
  const int warp = threadIdx.x % SPAN;
  return merge_lanes<SPAN>(warp < WARPS ? of_warp[warp] : empty_partial());
}

KERNEL __launch_bounds__(THREADS) tuned(const float* x, float* y, int rows) {
  const int row = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  // Lanes past the last row repeat it, because the shuffles need the whole warp.
  const Stretch stretch{i64(min(row, rows - 1)) * COLS, COLS};
  Slice<LANES, VECTORS, COLS % 4 == 0> slice;
  slice.load(x, stretch);
  const Partial mine = slice.exponentiate();
  const float scale =
      LANES <= WARP ? __fdividef(1.0f, mine.sum) : scale_within(mine, merge_warps(mine));
  if (row < rows) slice.store_scaled(y, stretch, scale);
}
