// Tiled softmax as three well-tuned kernels: the control that `dataflow` has to beat.
// Geometry: blocks of THREADS; a warp a tile in A and C, and LANES threads a row in B.
// Bytes: two reads and one write. C goes backwards, to find the tiles that A read last in L2.
// Waits: the kernel boundaries. With DEPENDENT_LAUNCH, B and C start early and wait inside.
#include "tile_slice.cuh"
#include "team.cuh"
#include "tile.cuh"
#include "task_stamps.cuh"

DEVICE int warp_in_grid() { return blockIdx.x * (THREADS / WARP) + warp_in_block(); }

// Whole tiles lie at known places, so their loads need not wait for the table.
DEVICE Stretch stretch_of(const Tile* tiles, int tile) {
  if (WHOLE_TILES) return {i64(tile) * TILE, TILE};
  return {tiles[tile].start, tiles[tile].length};
}

KERNEL __launch_bounds__(THREADS)
pipelined_a(const Element* x, const Tile* tiles, Partial* of_tile, int tile_count, Stamp* stamps) {
  let_dependents_start();
  const int tile = warp_in_grid();
  if (tile >= tile_count) return;
  const u64 start_ns = trace_start();
  TileSlice slice;
  slice.load(x, stretch_of(tiles, tile));
  const Partial part = slice.exponentiate();
  if (threadIdx.x % WARP == 0) of_tile[tile] = part;
  trace_warp_end(stamps, TASK_A, tile, start_ns, tile);
}

KERNEL __launch_bounds__(THREADS)
pipelined_b(const int* first_tile, const Partial* of_tile, Partial* of_row, int rows,
            Stamp* stamps) {
  let_dependents_start();
  const Team team;
  const int row = team.row();
  if (row >= rows) return;
  const int first = first_tile[row], end = first_tile[row + 1];
  wait_for_prerequisite();
  const u64 start_ns = trace_start();
  Partial share = empty_partial();
#pragma unroll 8
  for (int tile = first + threadIdx.x % LANES; tile < end; tile += LANES)
    share = merge(share, of_tile[tile]);
  const Partial merged = team.merge_warps(merge_lanes(share));
  if (threadIdx.x % LANES >= WARP) return;
  if (threadIdx.x % LANES == 0) of_row[row] = merged;
  trace_warp_end(stamps, TASK_B, row, start_ns, row);
}

KERNEL __launch_bounds__(THREADS)
pipelined_c(const Element* x, Element* y, const Tile* tiles, const Partial* of_row, int tile_count,
            Stamp* stamps) {
  const int tile = tile_count - 1 - warp_in_grid();
  if (tile < 0) return;
  const Stretch stretch = stretch_of(tiles, tile);
  const int row_number = tiles[tile].row;
  TileSlice slice;
  slice.load(x, stretch);  // no kernel writes x, so this need not wait
  wait_for_prerequisite();
  const u64 start_ns = trace_start();
  const Partial row = of_row[row_number];
  slice.exponentiate_from(row.max);
  slice.store_scaled(y, stretch, __fdividef(1.0f, row.sum));
  trace_warp_end(stamps, TASK_C, tile, start_ns, warp_in_grid());
}
