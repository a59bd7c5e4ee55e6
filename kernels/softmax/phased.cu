// The study's tiled softmax as one persistent kernel in three phases.
// Geometry: a cooperative grid of blocks of THREADS, each striding over a phase's tasks.
// Bytes: two reads and one write of the elements.
// Waits: every block for every other, twice. The cooperative launch keeps them all resident.
#include "tile_tasks.cuh"

// The algorithm is that of `grid_group::sync` in NVIDIA's Cooperative Groups. The blocks'
// contributions add up to exactly the top bit, so the last arrival flips that bit and leaves the
// rest of the word zero for the next barrier.
DEVICE void grid_barrier(u32* arrivals) {
  constexpr u32 TOP_BIT = 1u << 31;
  __syncthreads();
  if (threadIdx.x == 0) {
    const u32 before = add_release(arrivals, blockIdx.x == 0 ? TOP_BIT - (gridDim.x - 1) : 1);
    while (((before ^ load_acquire(arrivals)) & TOP_BIT) == 0) {}
  }
  __syncthreads();
}

KERNEL phased(TiledSoftmax work, u32* arrivals, int rows, int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) reduce_tile(work, tile);
  grid_barrier(arrivals);  // every A is done
  for (int row = blockIdx.x; row < rows; row += gridDim.x) merge_row(work, row);
  grid_barrier(arrivals);  // every B is done
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) normalise_tile(work, tile);
}
