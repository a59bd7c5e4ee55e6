// How a block's share of the weights, or of the cache, is cut into rounds.
// A round is a contiguous piece of memory from which each thread takes up to four vectors.
#pragma once
#include "step.cuh"

constexpr int MOST_VECTORS_A_LANE = 4;
constexpr int MOST_VECTORS_A_ROUND = MOST_VECTORS_A_LANE * THREADS;

DEVICE constexpr int warps_for_row(int vectors) {
  int warps = 1;
  while (warps * WARP * MOST_VECTORS_A_LANE < vectors) warps *= 2;
  return warps;
}

// A round holds whole rows, and a thread has the same columns in every round, so it can keep its
// part of the input in registers. With two MATRICES, their rounds take turns.
template <int COLUMN_COUNT, int MATRIX_COUNT = 1>
struct Tiling {
  static constexpr int COLUMNS = COLUMN_COUNT, MATRICES = MATRIX_COUNT;
  static constexpr int ROW_VECTORS = COLUMNS / VECTOR;
  static constexpr int ROW_WARPS = warps_for_row(ROW_VECTORS);
  static_assert(ROW_WARPS <= WARPS, "a row must fit in one round");
  static constexpr int LANE_VECTORS = ceil_div(ROW_VECTORS, ROW_WARPS * WARP);
  static constexpr int ROUND_ROWS = WARPS / ROW_WARPS;
  static constexpr int ROUND_VECTORS = ROUND_ROWS * ROW_VECTORS;

  // Where this thread's vector `i` lies in its row, whether the row is that long, and where the
  // vector lies in the round.
  static DEVICE int column(int i) {
    return (threadIdx.x / WARP % ROW_WARPS * LANE_VECTORS + i) * WARP + lane_in_warp();
  }
  static DEVICE bool has(int i) {
    const bool all_threads_have = ((ROW_WARPS - 1) * LANE_VECTORS + i + 1) * WARP <= ROW_VECTORS;
    return all_threads_have || column(i) < ROW_VECTORS;
  }
  static DEVICE int place(int i) {
    return threadIdx.x / WARP / ROW_WARPS * ROW_VECTORS + column(i);
  }
};

template <class Tiles>
struct Stream {
  // The second is null if there is one matrix.
  const bf16 *first, *second;
  // In each matrix.
  int vectors;

  DEVICE int rounds() const { return ceil_div(vectors, Tiles::ROUND_VECTORS) * Tiles::MATRICES; }

  DEVICE const uint4* start(u32 round) const {
    return reinterpret_cast<const uint4*>(round % Tiles::MATRICES ? second : first) + done(round);
  }

  DEVICE int vectors_in(u32 round) const {
    return min(Tiles::ROUND_VECTORS, vectors - done(round));
  }

  // Whether this thread has a vector `i` in the round. It has none after the last round.
  DEVICE bool holds(u32 round, int i) const {
    return Tiles::has(i) && i * WARP < vectors - done(round) - Tiles::place(0);
  }

 private:
  static DEVICE int done(u32 round) { return round / Tiles::MATRICES * Tiles::ROUND_VECTORS; }
};
