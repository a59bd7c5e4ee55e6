// The three tasks of the study's tiled softmax. `separate`, `phased` and `dag` all run this code,
// a block of THREADS to a task, so their outputs are bit-identical.
#pragma once
#include "element.cuh"
#include "reduce.cuh"
#include "tile.cuh"
#include "task_stamps.cuh"

struct TiledSoftmax {
  const Element* x;
  Element* y;
  const Tile* tiles;
  const int* first_tile;  // of each row, then the tile count
  float *tile_max, *tile_sum, *row_max, *row_sum;
  Stamp* stamps;
};

DEVICE void end_task(const TiledSoftmax& work, TaskKind kind, int number, u64 start_ns) {
  if (!TRACED) return;
  __syncthreads();
  if (threadIdx.x == 0) trace_end(work.stamps, kind, number, start_ns, blockIdx.x);
}

// A: a tile's max, and its sum of exponentials shifted by that max.
DEVICE void reduce_tile(const TiledSoftmax& work, int number) {
  const u64 start_ns = trace_start();
  const Tile tile = work.tiles[number];
  float values[TILE / THREADS];
  float max = minus_infinity();
#pragma unroll
  for (int slot = 0; slot < TILE / THREADS; ++slot) {
    const int at = slot * THREADS + threadIdx.x;
    values[slot] = at < tile.length ? to_float(work.x[tile.start + at]) : minus_infinity();
    max = fmaxf(max, values[slot]);
  }
  max = reduce_block<Max, THREADS>(max);
  float sum = 0.0f;
#pragma unroll
  for (int slot = 0; slot < TILE / THREADS; ++slot) sum += expf(values[slot] - shift_for(max));
  sum = reduce_block<Sum, THREADS>(sum);
  if (threadIdx.x == 0) {
    work.tile_max[number] = max;
    work.tile_sum[number] = sum;
  }
  end_task(work, TASK_A, number, start_ns);
}

// B: a row's max and denominator, from those of its tiles.
DEVICE void merge_row(const TiledSoftmax& work, int row) {
  const u64 start_ns = trace_start();
  const int first = work.first_tile[row] + threadIdx.x, end = work.first_tile[row + 1];
  float max = minus_infinity();
  for (int tile = first; tile < end; tile += THREADS) max = fmaxf(max, work.tile_max[tile]);
  max = reduce_block<Max, THREADS>(max);
  float sum = 0.0f;
  for (int tile = first; tile < end; tile += THREADS)
    sum += work.tile_sum[tile] * expf(work.tile_max[tile] - max);
  sum = reduce_block<Sum, THREADS>(sum);
  if (threadIdx.x == 0) {
    work.row_max[row] = max;
    work.row_sum[row] = sum;
  }
  end_task(work, TASK_B, row, start_ns);
}

// C: reads a tile again and writes it normalised.
DEVICE void normalise_tile(const TiledSoftmax& work, int number) {
  const u64 start_ns = trace_start();
  const Tile tile = work.tiles[number];
  const float max = work.row_max[tile.row], sum = work.row_sum[tile.row];
  for (int at = threadIdx.x; at < tile.length; at += THREADS)
    work.y[tile.start + at] = to_element(expf(to_float(work.x[tile.start + at]) - max) / sum);
  end_task(work, TASK_C, number, start_ns);
}
