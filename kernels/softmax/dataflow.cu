// Tiled softmax of rows of any lengths in one ordinary kernel. A warp loads a tile and posts its
// partial (A); one warp of each block merges the row's partials (B); each warp then writes its
// tile from registers (C).
// Geometry: a warp a job, in blocks of THREADS. A warp's place in the grid names its job, so
// nothing is claimed: the GPU's block dispatcher walks the job list.
// Bytes: one read and one write. A row longer than the resident warps can hold has its surplus
// tiles in two jobs each, one to reduce and one to write, and those are read twice.
// Waits: a warp for its own block, and for a bounded time for the partials of its row. Then it
// computes and posts the missing ones itself, so it finishes whichever other blocks are resident.
#include "job.cuh"

constexpr int WARPS = THREADS / WARP;

// Returns false if the job ran out of patience, and so has not been written.
DEVICE bool work_with_block(const Worker& worker, TileSlice& slice, int warp, u64 start_ns) {
  __shared__ Partial of_tile[WARPS], of_row[WARPS];
  __shared__ bool is_merged[WARPS];
  const Job& job = worker.job;
  const int lane = threadIdx.x % WARP;

  const Partial mine = slice.exponentiate();
  if (job.reduces) worker.post_tile(job.tile, mine, start_ns);
  if (lane == 0) of_tile[warp] = mine;
  __syncthreads();  // the block's tiles are reduced

  const bool is_closed =
      !RARELY(worker.closes_group()) || worker.try_post_group(worker.own_group());
  // Polling slows everyone's loads, so one warp does it for all of its row in the block.
  if (job.writes && warp == job.merging_warp) {
    Partial share = empty_partial();
    if (job.row_is_in_block && lane < worker.tiles()) share = of_tile[warp + lane];
    const bool merged = job.row_is_in_block || worker.row_boxes().collect(share);
    const Partial row = merged ? worker.merge_row(share) : share;
    if (lane == 0) of_row[warp] = row, is_merged[warp] = merged;
  }
  __syncthreads();  // the block's rows are merged
  if (!is_closed || (job.writes && !is_merged[job.merging_warp])) return false;
  if (job.writes) worker.write_tile(slice, mine, of_row[job.merging_warp]);
  return true;
}

// Standing in takes the registers that held the tile, so the tile is read again afterwards.
DEVICE void work_alone(const Worker& worker) {
  worker.stand_in();
  if (!worker.job.writes) return;
  Partial share;
  while (!worker.row_boxes().collect(share)) {}  // all are posted, so this ends
  const Partial row = worker.merge_row(share);
  TileSlice slice;
  slice.load(worker.x, worker.stretch_of(worker.job.tile));
  worker.write_tile(slice, slice.exponentiate(), row);
}

KERNEL __launch_bounds__(THREADS, BLOCKS_PER_SM)
dataflow(const Element* x, Element* y, Job* jobs, int job_count, u64* tile_words,
         u64* group_words, Stamp* stamps) {
  // Jobs stay in shared memory, which leaves the registers to the tiles.
  __shared__ Job job_of[WARPS];
  const int warp = warp_in_block(), lane = threadIdx.x % WARP, number = blockIdx.x * WARPS + warp;
  // Warps past the last job load too, before they exit, so their index is clamped.
  constexpr int JOB_WORDS = sizeof(Job) / sizeof(u32);
  const u32* words = reinterpret_cast<const u32*>(jobs + min(number, job_count - 1));
  const u32 job_word = load_relaxed(words + lane % JOB_WORDS);
  if (number >= job_count) return;
  const Worker worker{x, y, tile_words, group_words, stamps, number, job_of[warp]};

  const u64 start_ns = trace_start();
  TileSlice slice;
  // Where job n is simply tile n, the tile's loads need not wait for the job.
  if (WHOLE_TILES) slice.load(x, {i64(number) * TILE, TILE});
  if (lane < JOB_WORDS) reinterpret_cast<u32*>(job_of + warp)[lane] = job_word;
  __syncwarp();
  if (!WHOLE_TILES) slice.load(x, worker.stretch_of(worker.job.tile));
  if (lane == 0) jobs[number].last_parity = worker.parity();
  if (RARELY(!work_with_block(worker, slice, warp, start_ns))) work_alone(worker);
}
