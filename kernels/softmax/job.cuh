// One warp's job in `dataflow`, and the steps that it is made of. A whole warp calls each.
#pragma once
#include "mailbox.cuh"
#include "tile_slice.cuh"
#include "task_stamps.cuh"

struct alignas(16) Job {
  i64 row_start;
  int row_length, row;
  int first_tile;  // of the row, among all tiles
  int tile;        // within the row
  bool reduces, writes, row_is_in_block;
  // A long row is merged in two steps, through groups of 2^group_shift tiles. No warp then reads
  // many words for its B, which keeps the time linear in the row's length.
  unsigned char group_shift;
  unsigned char merging_warp;  // the block's first that writes this row
  unsigned char last_parity;   // flipped by each launch, since a graph's arguments never change
};

struct Worker {
  const Element* x;
  Element* y;
  u64 *tile_words, *group_words;
  Stamp* stamps;
  int number;
  const Job& job;

  DEVICE int tiles() const { return u32(job.row_length + TILE - 1) / TILE; }
  DEVICE bool is_grouped() const { return job.group_shift > 0; }
  DEVICE int group_size() const { return 1 << job.group_shift; }
  DEVICE int own_group() const { return job.tile >> job.group_shift; }
  DEVICE u32 parity() const { return job.last_parity ^ 1; }

  // The group's last tile has the latest job, so its warp waits least.
  DEVICE bool closes_group() const {
    if (!is_grouped() || !job.reduces) return false;
    return (job.tile + 1) >> job.group_shift != own_group() || job.tile + 1 == tiles();
  }

  DEVICE Mailboxes group_boxes(int group) const {
    const int first = group * group_size();
    return {tile_words + job.first_tile + first, min(group_size(), tiles() - first), parity()};
  }

  // What B merges: the row's groups. In a short row each tile is a group of one.
  DEVICE Mailboxes row_boxes() const {
    u64* words = is_grouped() ? group_words : tile_words;
    return {words + job.first_tile, (tiles() + group_size() - 1) >> job.group_shift, parity()};
  }

  DEVICE Stretch stretch_of(int tile) const {
    const int length = WHOLE_TILES ? TILE : min(TILE, job.row_length - tile * TILE);
    return {job.row_start + tile * TILE, length};
  }

  DEVICE void post_tile(int tile, Partial part, u64 start_ns) const {
    trace_warp_end(stamps, TASK_A, job.first_tile + tile, start_ns, number);
    Mailboxes(tile_words + job.first_tile, tiles(), parity()).post(tile, part);
  }

  DEVICE bool try_post_group(int group) const {
    Partial share;
    if (!group_boxes(group).collect(share)) return false;
    row_boxes().post(group, merge_lanes(share));
    return true;
  }

  // Computes and posts whatever this job lacks. A stand-in posts the very bits that the owner
  // will, so it does not matter whose are read.
  DEVICE void stand_in() const {
#pragma unroll 1
    for (u32 seed = number;;) {
      const int group = job.writes ? row_boxes().find_empty(seed) : own_group();
      if (group < 0) return;
      const int box = group_boxes(group).find_empty(seed);
      if (box >= 0) {
        const u64 start_ns = trace_start();
        const int tile = group * group_size() + box;
        TileSlice slice;
        slice.load(x, stretch_of(tile));
        post_tile(tile, slice.exponentiate(), start_ns);
      } else if (is_grouped() && try_post_group(group) && !job.writes) {
        return;
      }
      __syncwarp();  // orders lane 0's post before the other lanes' next look
    }
  }

  DEVICE Partial merge_row(Partial share) const {
    const u64 start_ns = trace_start();
    const Partial row = merge_lanes(share);
    trace_warp_end(stamps, TASK_B, job.row, start_ns, number);
    return row;
  }

  DEVICE void write_tile(TileSlice& slice, Partial mine, Partial row) const {
    const u64 start_ns = trace_start();
    slice.store_scaled(y, stretch_of(job.tile), scale_within(mine, row));
    trace_warp_end(stamps, TASK_C, job.first_tile + job.tile, start_ns, number);
  }
};
