// The Jacobi sweep that every variant shares. Each cell of a SIDE x SIDE grid becomes the mean of
// its four neighbours, and all cells outside the grid are zero.
// Geometry: a thread takes a patch of ROWS rows by four columns.
// Bytes: one read and one write of the grid. The rows that two patches share come from the caches.
//
// The residual is the largest change of any cell. It is within the tolerance exactly if no cell
// moved by more, so threads only vote, and the order in which they do so cannot change a bit.
#pragma once
#include "platform.cuh"

// Rows are padded with zeros to whole vectors.
constexpr int VECTORS = (SIDE + 3) / 4, PITCH = 4 * VECTORS;
constexpr int PATCHES = VECTORS * ((SIDE + ROWS - 1) / ROWS);

// Sweeps are numbered from 1.
struct alignas(16) Counts {
  // The sweeps of this solve that earlier passes have done.
  u32 done;
  // The last sweep in which a cell moved, among those at the even and the odd places of a pass.
  // A kernel writes one and reads the other, so no block reads a word that another is writing.
  u32 moved[2];
  // The one word that is never cleared: the error of a launch from the device, or TIMED_OUT.
  u32 fault;
};

// Each solve leaves it zero, so the next needs no launch to set it up.
struct Progress {
  Counts counts;
  u64 arrivals;
  u32 barriers[2];
};

struct Solve {
  // The first sweep reads `start`, which stays as it is. Sweep n writes `even` or `odd`.
  const float* start;
  float *even, *odd;
  const float* tolerance;
  Progress* progress;
  // The number of the last sweep, once the solve has ended.
  u32* sweeps;
};

// Returns whether any cell of the patch moved by more than the tolerance.
DEVICE bool sweep_patch(const Solve& solve, u32 number, int patch, float tolerance,
                        bool stores = true) {
  const float* from = number == 1 ? solve.start : number % 2 ? solve.even : solve.odd;
  float* to = number % 2 ? solve.odd : solve.even;
  const int top = u32(patch) / VECTORS * ROWS, column = u32(patch) % VECTORS * 4;

  // All loads are issued before the first store, which might otherwise alias them.
  float4 cells[ROWS + 2];
  float left[ROWS], right[ROWS];
#pragma unroll
  for (int at = 0; at < ROWS + 2; ++at) {
    const int row = top + at - 1;
    cells[at] = make_float4(0, 0, 0, 0);
    if (0 <= row && row < SIDE)
      cells[at] = *reinterpret_cast<const float4*>(from + row * PITCH + column);
  }
#pragma unroll
  for (int at = 0; at < ROWS; ++at) {
    const int row = top + at;
    const bool is_inside = SIDE % ROWS == 0 || row < SIDE;
    left[at] = is_inside && column > 0 ? from[row * PITCH + column - 1] : 0;
    right[at] = is_inside && column + 4 < SIDE ? from[row * PITCH + column + 4] : 0;
  }

  bool has_moved = false;
  const auto relax = [&](int lane, float old, float west, float east, float north, float south) {
    if (SIDE % 4 != 0 && column + lane >= SIDE) return 0.0f;
    const float mean = 0.25f * ((west + east) + (north + south));
    has_moved |= fabsf(mean - old) > tolerance;
    return mean;
  };
#pragma unroll
  for (int at = 0; at < ROWS; ++at) {
    if (SIDE % ROWS != 0 && top + at >= SIDE) break;
    const float4 above = cells[at], old = cells[at + 1], below = cells[at + 2];
    const float4 means = make_float4(relax(0, old.x, left[at], old.y, above.x, below.x),
                                     relax(1, old.y, old.x, old.z, above.y, below.y),
                                     relax(2, old.z, old.y, old.w, above.z, below.z),
                                     relax(3, old.w, old.z, right[at], above.w, below.w));
    if (stores) *reinterpret_cast<float4*>(to + (top + at) * PITCH + column) = means;
  }
  return has_moved;
}
