// Row softmax for a few long rows of COLS, each split into parts so that the rows reach every SM.
// A block holds one part in registers and posts its partial. Every block then merges all of its
// row's partials in one step, where `dataflow` needs two steps for a row of over 64 tiles.
// Geometry: a block of THREADS for each part of PART elements, with VECTORS vectors a thread.
// Bytes: one read and one write of the matrix.
// Waits: a block for a bounded time for the partials of its row. Then it computes and posts them
// all itself, with the same bits as their owners, so it finishes whichever blocks are resident.
#include "mailbox.cuh"
#include "slice.cuh"
#include "team.cuh"

constexpr int PARTS = (COLS + PART - 1) / PART;
// A warp can poll this many words with one round trip to L2.
constexpr int BOXES_A_WARP = 2 * WARP;
constexpr int POLLING_WARPS = (PARTS + BOXES_A_WARP - 1) / BOXES_A_WARP;

static_assert(LANES == THREADS && THREADS > WARP, "a block of several warps holds a part");
static_assert(THREADS * VECTORS * PER_VECTOR >= PART, "the threads hold the whole part");
static_assert(POLLING_WARPS * WARP <= THREADS, "every part is polled");

using PartSlice = Slice<THREADS, VECTORS, COLS % PER_VECTOR == 0>;

// The whole block calls each of these functions.
struct SplitRow {
  i64 start;
  u64* words;
  u32 parity;

  DEVICE Stretch stretch_of(int part) const {
    return {start + part * PART, min(PART, COLS - part * PART)};
  }

  // Leaves the part's exponentials in `slice`, and returns the statistics of this warp's share.
  DEVICE Partial reduce_and_post(PartSlice& slice, const Element* x, int part) const {
    slice.load(x, stretch_of(part));
    const Partial mine = slice.exponentiate();
    const Partial of_part = Team().merge_warps(mine);
    if (threadIdx.x < WARP) Mailboxes(words, PARTS, parity).post(part, of_part);
    return mine;
  }

  // Returns false in every thread if some partial did not arrive in time.
  DEVICE bool try_merge(Partial& row) const {
    __shared__ Partial of_poller[POLLING_WARPS];
    __shared__ bool has_all[POLLING_WARPS];
    const int warp = warp_in_block(), first = warp * BOXES_A_WARP;
    if (warp < POLLING_WARPS) {
      Partial share;
      const Mailboxes boxes(words + first, min(BOXES_A_WARP, PARTS - first), parity);
      const bool is_collected = boxes.collect(share);
      share = merge_lanes(share);
      if (threadIdx.x % WARP == 0) of_poller[warp] = share, has_all[warp] = is_collected;
    }
    __syncthreads();  // every polling warp has written
    row = of_poller[0];
    bool is_whole = has_all[0];
#pragma unroll
    for (int other = 1; other < POLLING_WARPS; ++other) {
      row = merge(row, of_poller[other]);
      is_whole &= has_all[other];
    }
    return is_whole;
  }
};

KERNEL TEAM_BOUNDS split_rows(const Element* x, Element* y, u64* words, u32* last_parities) {
  const int number = blockIdx.x / PARTS, part = blockIdx.x % PARTS;
  // Each launch flips the parity, because a graph's arguments never change.
  const u32 parity = load_relaxed(last_parities + blockIdx.x) ^ 1;
  const SplitRow split{i64(number) * COLS, words + number * PARTS, parity};

  PartSlice slice;
  Partial mine = split.reduce_and_post(slice, x, part);
  // The barrier in that reduction came after every thread's read of the parity.
  if (threadIdx.x == 0) last_parities[blockIdx.x] = parity;

  Partial row;
  while (RARELY(!split.try_merge(row))) {
    // The block's own part comes last, which leaves it in the registers again.
#pragma unroll 1
    for (int turn = 1; turn <= PARTS; ++turn) {
      mine = split.reduce_and_post(slice, x, (part + turn) % PARTS);
      __syncthreads();  // the post is made, and the next reduction may write shared memory
    }
  }
  slice.store_scaled(y, split.stretch_of(part), scale_within(mine, row));
}
