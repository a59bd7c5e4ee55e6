// A matrix times a vector, with an optional RMSNorm of the vector before it.
// Geometry: each of BLOCKS takes a contiguous run of rows, and reads the whole input.
// Bytes: every weight once. Waits: for the input, and then twice for the block's own workers.
#pragma once
#include "activations.cuh"
#include "arithmetic.cuh"
#include "block.cuh"
#include "reader.cuh"

// The input lies in shared memory as two planes, with the low and the high half of each octet. With
// this gap between them, neither its stores nor its loads meet in a bank.
DEVICE constexpr int plane_quads(int columns) { return columns / VECTOR + 4; }
DEVICE constexpr int input_bytes(int columns) { return 2 * plane_quads(columns) * sizeof(float4); }

struct Input {
  Activations activations;
  // Of the norm, if there is one.
  const bf16* gains;
  // If this is not null, it is the input instead: the token's row of the embedding.
  const bf16* embedded;
};

// The workers hold an input between them, a quad at a time. A norm's gains are applied at once, but
// its factor only to the products, so nobody waits for the sum of squares.
template <int COLUMNS, bool IS_NORMED>
class HeldInput {
 public:
  DEVICE explicit HeldInput(const Input& input) : input(input) {
    if (IS_NORMED) each_quad([&](int i) { gains[i] = load_quad(input.gains, quad_of(i)); });
  }

  DEVICE void read() {
    constexpr bool IS_LARGE = COLUMNS * sizeof(float) > POLL_KIB * 1024;
    if (input.embedded)
      each_quad([&](int i) { quads[i] = widened(load_quad(input.embedded, quad_of(i))); });
    else input.activations.read<IS_LARGE>(quads, [](int i) { return has(i) ? quad_of(i) : -1; });
  }

  DEVICE void apply_gains() {
    if (IS_NORMED)
      each_quad([&](int i) {
        squares += dot(quads[i], quads[i]);
        quads[i] = quads[i] * widened(gains[i]);
      });
  }

  template <class Put>
  DEVICE void hand_out(Put put) const {
    each_quad([&](int i) { put(quad_of(i), quads[i]); });
  }

  // A barrier must come between these two.
  DEVICE void share_squares(float (&of_warps)[WARPS]) const {
    if (!IS_NORMED) return;
    const float sum = sum_of_lanes<1, WARP>(squares);
    if (lane_in_warp() == 0) of_warps[threadIdx.x / WARP] = sum;
  }

  static DEVICE float factor(const float (&of_warps)[WARPS]) {
    if (!IS_NORMED) return 1;
    float sum = of_warps[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) sum += of_warps[warp];
    return inverse_rms(sum, COLUMNS);
  }

 private:
  static constexpr int QUADS = COLUMNS / 4, COUNT = ceil_div(QUADS, THREADS);
  static DEVICE int quad_of(int i) { return i * THREADS + threadIdx.x % THREADS; }
  static DEVICE bool has(int i) { return (i + 1) * THREADS <= QUADS || quad_of(i) < QUADS; }

  template <class Do>
  static DEVICE void each_quad(Do work) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      if (has(i)) work(i);
  }

  const Input input;
  uint2 gains[COUNT] = {};
  float4 quads[COUNT] = {};
  float squares = 0;
};

// This block's rows of one matrix, or the same rows of two.
template <int ROWS, int COLUMNS, int MATRICES = 1>
struct Share {
  using Tiles = Tiling<COLUMNS, MATRICES>;
  static constexpr bool MAY_BE_EMPTY = ROWS < BLOCKS;
  static constexpr int MOST_ROWS = ceil_div(ROWS, BLOCKS);
  static constexpr int MOST_ROUNDS = ceil_div(MOST_ROWS, Tiles::ROUND_ROWS) * MATRICES;
  using Rounds = Reader<Tiles, MOST_ROUNDS, false>;
  static constexpr bool USES_RING = Rounds::USES_RING;
  static constexpr int SCRATCH_BYTES = input_bytes(COLUMNS);
  int first_row, rows;
  Stream<Tiles> stream;

  DEVICE Share(int layer, const bf16* first, const bf16* second = nullptr)
      : first_row(start_of(blockIdx.x)), rows(start_of(blockIdx.x + 1) - first_row) {
    const i64 offset = (i64(layer) * ROWS + first_row) * COLUMNS;
    stream = {first + offset, MATRICES > 1 ? second + offset : nullptr, rows * Tiles::ROW_VECTORS};
  }

 private:
  // The spare rows are spread evenly. With fewer rows than blocks, the last blocks have none.
  static DEVICE int start_of(u32 block) {
    if (MAY_BE_EMPTY) return min(int(block), ROWS);
    return block * (ROWS / BLOCKS) + block * (ROWS % BLOCKS) / BLOCKS;
  }
};

using QkvShare = Share<QKV_WIDTH, HIDDEN>;
using OutputShare = Share<HIDDEN, Q_WIDTH>;
using GateUpShare = Share<MLP, HIDDEN, 2>;
using DownShare = Share<HIDDEN, MLP>;
using HeadShare = Share<VOCABULARY, HIDDEN>;

// A warp adds up this many rounds together, and the block finishes this many rounds of each matrix
// together, which gives a thread at most one row.
constexpr int GROUP_ROUNDS = 4, BATCH_ROUNDS = WARP;

// Adds up four values over the warp in six shuffles. Lane 8 * n gets the sum of `values[n]`.
DEVICE float sum_four(const float (&values)[GROUP_ROUNDS]) {
  const auto trade = [](float low, float high, int bit) {
    const bool keeps_high = threadIdx.x & bit;
    return (keeps_high ? high : low) + __shfl_xor_sync(ALL_LANES, keeps_high ? low : high, bit);
  };
  const float even = trade(values[0], values[2], 16), odd = trade(values[1], values[3], 16);
  return sum_of_lanes<1, 8>(trade(even, odd, 8));
}

// Leaves the product of each round and each warp in `products`.
template <int MOST_ROUNDS, class Reader, int COUNT>
DEVICE void multiply_rounds(Reader& reader, int first_round, int end_round, const Octet (&x)[COUNT],
                            float* products) {
  static_assert(GROUP_ROUNDS % Reader::PERIOD == 0, "DEPTH must divide a group of rounds");
  // A short product is all latency, so it is unrolled and stops at its last round. A long one
  // finishes its last group, which spares every other group the test.
  constexpr bool IS_SHORT = MOST_ROUNDS <= 2 * GROUP_ROUNDS;
#pragma unroll(IS_SHORT ? 2 : 1)
  for (int group = first_round; group < end_round; group += GROUP_ROUNDS) {
    float sums[GROUP_ROUNDS] = {};
#pragma unroll
    for (int turn = 0; turn < GROUP_ROUNDS; ++turn) {
      if (IS_SHORT && group + turn >= end_round) break;
      reader.take(group + turn, turn, [&](const uint4(&vectors)[COUNT]) {
        sums[turn] = dot(vectors[0], x[0]);
#pragma unroll
        for (int i = 1; i < COUNT; ++i) sums[turn] += dot(vectors[i], x[i]);
        compute_now(sums[turn]);
      });
    }
    const float sum = sum_four(sums);
    const int round = group - first_round + lane_in_warp() / 8;
    if (lane_in_warp() % 8 == 0) products[round * WARPS + threadIdx.x / WARP] = sum;
  }
}

template <class Tiles>
DEVICE float product_of_row(const float* products, u32 row, int matrix) {
  const int round = row / Tiles::ROUND_ROWS * Tiles::MATRICES + matrix;
  const float* parts = products + round * WARPS + row % Tiles::ROUND_ROWS * Tiles::ROW_WARPS;
  float sum = parts[0];
#pragma unroll
  for (int warp = 1; warp < Tiles::ROW_WARPS; ++warp) sum += parts[warp];
  return sum;
}

struct NoResidual {
  DEVICE u32 operator()(int) const { return 0; }
};

// Calls `finish(row, product, other)` for each of the block's rows. With two matrices, `other` is
// the second's product. With one it is the activation whose word `residual_of(row)` loads.
// Nothing touches that word until the end, so its load holds nothing up.
template <bool IS_NORMED, class Share, class Finish, class Residual = NoResidual>
DEVICE void multiply(Worker& worker, const Step& step, const Share& share, const Input& input,
                     Finish finish, Residual residual_of = {}) {
  using Tiles = typename Share::Tiles;
  constexpr int PLANE = plane_quads(Tiles::COLUMNS), BATCH_ROWS = BATCH_ROUNDS * Tiles::ROUND_ROWS;
  TaskTimer timer(step, worker.operation++, blockIdx.x);
  if (Share::MAY_BE_EMPTY && share.rows == 0) return wait_for_prerequisite();
  const auto has_row = [&](int batch) { return threadIdx.x < min(BATCH_ROWS, share.rows - batch); };
  const auto row_in = [&](int batch) { return share.first_row + batch + threadIdx.x; };

  HeldInput<Tiles::COLUMNS, IS_NORMED> held(input);
  typename Share::Rounds reader(worker.ring, share.stream);
  before_reading_input();
  u32 residual = has_row(0) ? residual_of(row_in(0)) : 0;
  held.read();
  reader.start();
  held.apply_gains();
  held.hand_out([&](int quad, float4 four) { worker.scratch[quad % 2 * PLANE + quad / 2] = four; });
  worker.sync();  // the input is in shared memory
  timer.end_wait();

  Octet x[Tiles::LANE_VECTORS];
#pragma unroll
  for (int i = 0; i < Tiles::LANE_VECTORS; ++i) {
    const float4* low = worker.scratch + Tiles::column(i);
    x[i] = Tiles::has(i) ? Octet{low[0], low[PLANE]} : Octet{};
  }
  Header& sums = worker.header;

#pragma unroll 1
  for (int batch = 0, round = 0;; batch += BATCH_ROWS) {
    // A block with fewer rounds than others takes as many, so that the count is a constant.
    const int end_round = min(round + BATCH_ROUNDS * Tiles::MATRICES, Share::MOST_ROUNDS);
    multiply_rounds<Share::MOST_ROUNDS>(reader, round, end_round, x, sums.products);
    round = end_round;
    if (batch == 0) held.share_squares(sums.squares);
    worker.sync();  // the batch's products are in shared memory
    const bool is_last = Share::MOST_ROWS <= BATCH_ROWS || batch + BATCH_ROWS >= share.rows;
    if (is_last) timer.end();
    if (has_row(batch)) {
      const float factor = held.factor(sums.squares);
      const auto product = [&](int matrix) {
        return product_of_row<Tiles>(sums.products, threadIdx.x, matrix) * factor;
      };
      finish(row_in(batch), product(0), Tiles::MATRICES > 1 ? product(1) : untagged(residual));
    }
    if (is_last) return;
    if (has_row(batch + BATCH_ROWS)) residual = residual_of(row_in(batch + BATCH_ROWS));
    worker.sync();  // the products have been read
  }
}

template <bool IS_NORMED, class Share, class... Unused>
DEVICE void multiply(Feeder& feeder, const Step&, const Share& share, const Input& input,
                     Unused...) {
  // The workers load the gains just before they poll, and a miss would hold the poll up.
  if (PERSISTENT && IS_NORMED) prefetch_to_l2(input.gains, Share::Tiles::COLUMNS * sizeof(bf16));
  feeder.ring.feed(share.stream);
}
