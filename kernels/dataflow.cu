// Tiled softmax of rows of any lengths in one ordinary kernel. A warp loads a tile and posts its
// partial (A), merges its row's partials for itself (B), and writes the tile from registers (C).
// Geometry: a warp a job, in blocks of THREADS. A warp's place in the grid names its job, so
// nothing is claimed: the GPU's block dispatcher walks the job list.
// Bytes: one read and one write. A row longer than the resident warps can hold has its surplus
// tiles in two jobs each, one to reduce and one to write, and those are read twice.
// Waits: a warp for the partials of its own row, for a bounded time. Then it computes and posts
// the missing ones itself, so it finishes whichever other blocks are resident.
#include "mailbox.cuh"
#include "slice.cuh"
#include "trace.cuh"

struct alignas(16) Job {
  i64 row_start;
  int row_length, row;
  int first_tile;  // of the row, among all tiles
  int tile;        // within the row
  bool reduces, writes;
  // A long row is merged in two steps, through groups of 2^group_shift tiles. No warp then reads
  // many words for its B, which keeps the time linear in the row's length.
  unsigned char group_shift;
  u32 last_parity;  // flipped by each launch, since a graph's arguments never change
};

using TileSlice = Slice<WARP, TILE / WARP / 4, ALIGNED>;

struct Worker {
  const float* x;
  float* y;
  u64 *tile_words, *group_words;
  Stamp* stamps;
  int number;
  Job job;

  DEVICE int tiles() const { return u32(job.row_length + TILE - 1) / TILE; }
  DEVICE bool is_grouped() const { return job.group_shift > 0; }
  DEVICE int group_size() const { return 1 << job.group_shift; }
  DEVICE int own_group() const { return job.tile >> job.group_shift; }
  DEVICE u32 parity() const { return job.last_parity ^ 1; }

  DEVICE Mailboxes tile_boxes(int first, int count) const {
    return {tile_words + job.first_tile + first, count, parity()};
  }

  // What B merges: the row's groups or, in a short row, its tiles.
  DEVICE Mailboxes row_boxes() const {
    u64* words = is_grouped() ? group_words : tile_words;
    return {words + job.first_tile, (tiles() + group_size() - 1) >> job.group_shift, parity()};
  }

  DEVICE Mailboxes group_boxes(int group) const {
    const int first = group * group_size();
    return tile_boxes(first, min(group_size(), tiles() - first));
  }

  DEVICE TileSlice slice_of(int tile) const {
    const int length = WHOLE_TILES ? TILE : min(TILE, job.row_length - tile * TILE);
    return {job.row_start + tile * TILE, length, int(threadIdx.x % WARP)};
  }

  // Where job n is simply tile n, its loads need not wait for the job to arrive.
  DEVICE TileSlice own_slice() const {
    if (WHOLE_TILES) return {i64(number) * TILE, TILE, int(threadIdx.x % WARP)};
    return slice_of(job.tile);
  }

  DEVICE void end_task(TaskKind kind, int task, u64 start_ns) const {
    if (!TRACED) return;
    __syncwarp();
    if (threadIdx.x % WARP == 0) trace_end(stamps, kind, task, start_ns, number);
    __syncwarp();
  }

  DEVICE void post_tile(int tile, Partial part, u64 start_ns) const {
    end_task(TASK_A, job.first_tile + tile, start_ns);
    tile_boxes(0, tiles()).post(tile, part);
  }

  DEVICE bool try_post_group(int group) const {
    Partial share;
    if (!group_boxes(group).collect(share)) return false;
    row_boxes().post(group, merge_lanes(share));
    return true;
  }

  // The group's last tile has the latest job, so its warp waits least.
  DEVICE bool closes_group() const {
    if (!is_grouped() || !job.reduces) return false;
    return (job.tile + 1) >> job.group_shift != own_group() || job.tile + 1 == tiles();
  }

  // Does the whole job, unless it runs out of patience.
  DEVICE bool try_job(Job* jobs, bool first_try) const {
    u64 start_ns = trace_start();
    TileSlice slice = own_slice();
    const Partial mine = slice.exponentiate(x);
    if (first_try) {
      if (job.reduces) post_tile(job.tile, mine, start_ns);
      if (threadIdx.x % WARP == 0) jobs[number].last_parity = parity();
    }
    if (closes_group() && !try_post_group(own_group())) return false;
    if (!job.writes) return true;

    Partial share = threadIdx.x % WARP == 0 ? mine : empty_partial();
    if (tiles() > 1 && !row_boxes().collect(share)) return false;
    start_ns = trace_start();
    const Partial row = merge_lanes(share);
    end_task(TASK_B, job.row, start_ns);

    start_ns = trace_start();
    slice.store_scaled(y, scale_within(mine, row));
    end_task(TASK_C, job.first_tile + job.tile, start_ns);
    return true;
  }

  // Computes what the job lacks. A stand-in posts the very bits that the owner will, so it does
  // not matter whose are read. In a short row each tile is a group of one.
  DEVICE void stand_in() const {
    if (closes_group()) stand_in_for_group(own_group());
    if (job.writes) row_boxes().fill(number, [&](int group) { stand_in_for_group(group); });
  }

  DEVICE void stand_in_for_group(int group) const {
    group_boxes(group).fill(number, [&](int box) {
      const u64 start_ns = trace_start();
      const int tile = group * group_size() + box;
      post_tile(tile, slice_of(tile).exponentiate(x), start_ns);
    });
    if (is_grouped()) try_post_group(group);
  }
};

KERNEL __launch_bounds__(THREADS, BLOCKS_PER_SM)
dataflow(const float* x, float* y, Job* jobs, int job_count, u64* tile_words, u64* group_words,
         Stamp* stamps) {
  const int number = blockIdx.x * (THREADS / WARP) + warp_in_block();
  if (number >= job_count) return;
  const Worker worker{x, y, tile_words, group_words, stamps, number, jobs[number]};
  __syncwarp();  // every lane has read the job before its parity flips
  if (worker.try_job(jobs, true)) return;
  // Standing in takes the registers that held the tile, so the job starts over after it.
  worker.stand_in();
  worker.try_job(jobs, false);
}
