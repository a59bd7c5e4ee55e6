// Heat spreads over a square plate whose edge keeps its temperature. In one step, each inner cell
// becomes the mean of its four neighbours. The variant `separate` launches `step` for each step.
// The variant `persistent` launches `all_steps` once, with a barrier over the grid between steps.
#include <cooperative_groups.h>

__device__ float next_value(const float* plate, int row, int column, int side) {
  const int at = row * side + column;
  if (row == 0 || column == 0 || row == side - 1 || column == side - 1) return plate[at];
  return 0.25f * (plate[at - side] + plate[at + side] + plate[at - 1] + plate[at + 1]);
}

__global__ void step(const float* before, float* after, int side) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= side || column >= side) return;
  after[row * side + column] = next_value(before, row, column, side);
}

// The steps write `end` and `spare` in turn, so that the last step writes `end`.
__global__ void all_steps(const float* start, float* spare, float* end, int side, int steps) {
  const auto grid = cooperative_groups::this_grid();
  const float* before = start;
  for (int left = steps; left > 0; --left) {
    float* after = left % 2 ? end : spare;
    for (int at = grid.thread_rank(); at < side * side; at += grid.size())
      after[at] = next_value(before, at / side, at % side, side);
    if (left > 1) grid.sync();
    before = after;
  }
}
