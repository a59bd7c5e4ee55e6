// The floor for decoding: reads what a step must read, and computes only a sum that proves it.
// Geometry: the bytes are cut into pieces of VECTORS vectors for each of THREADS, and blocks stride
// over the pieces.
// Bytes: the weights, and the cache up to and including the position. Waits: none between blocks.
#include "step.cuh"

constexpr int PIECE = THREADS * VECTORS;

struct Piece {
  const uint4* start;
  int vectors;
};

// Goes through the stretches of memory in order until it has counted off a piece's number.
struct PieceFinder {
  int number;
  Piece found;

  DEVICE void pass(const bf16* stretch, i64 vectors) {
    const int pieces = (vectors + PIECE - 1) / PIECE;
    if (u32(number) < u32(pieces)) found = piece_of(stretch, vectors, number);
    number -= pieces;
  }

  static DEVICE Piece piece_of(const bf16* stretch, i64 vectors, int number) {
    const i64 first = i64(number) * PIECE;
    return {reinterpret_cast<const uint4*>(stretch) + first,
            int(vectors - first < PIECE ? vectors - first : PIECE)};
  }
};

constexpr int ENTRY_VECTORS = HEAD_WIDTH / VECTOR;
constexpr int HEAD_PIECES = ceil_div(CAPACITY * ENTRY_VECTORS, PIECE);
constexpr int CACHE_PIECES = 2 * LAYERS * KV_HEADS * HEAD_PIECES;

// The pieces that must first load the position or the token come first, so that they end early.
DEVICE Piece find_piece(const Step& step, int number) {
  if (number < CACHE_PIECES) {
    const int head = number / HEAD_PIECES;
    const bf16* cache = (head % 2 ? step.values : step.keys) + cache_offset(0, head / 2, 0);
    return PieceFinder::piece_of(cache, (*step.position + 1) * ENTRY_VECTORS, number % HEAD_PIECES);
  }
  constexpr i64 WIDE = HIDDEN / VECTOR, STACKED = LAYERS * WIDE;
  constexpr int TOKEN_PIECES = TIES_HEAD ? 0 : ceil_div(WIDE, PIECE);
  if (number < CACHE_PIECES + TOKEN_PIECES)
    return PieceFinder::piece_of(step.embedded(), WIDE, number - CACHE_PIECES);
  PieceFinder finder{number - CACHE_PIECES - TOKEN_PIECES, {}};
  finder.pass(step.final_norm, WIDE);
  finder.pass(step.attention_norm, STACKED);
  finder.pass(step.mlp_norm, STACKED);
  finder.pass(step.q_norm, HAS_QK_NORM * LAYERS * ENTRY_VECTORS);
  finder.pass(step.k_norm, HAS_QK_NORM * LAYERS * ENTRY_VECTORS);
  finder.pass(step.qkv, STACKED * QKV_WIDTH);
  finder.pass(step.output, STACKED * Q_WIDTH);
  finder.pass(step.gate, STACKED * MLP);
  finder.pass(step.up, STACKED * MLP);
  finder.pass(step.down, STACKED * MLP);
  finder.pass(step.head, WIDE * VOCABULARY);
  return finder.found;
}

// Each block leaves the sum of its 32-bit words, modulo 2 ** 32.
KERNEL __launch_bounds__(THREADS) read_all(Step step, int pieces, u32* sums) {
  __shared__ u32 of_warps[WARPS];
  u32 sum = 0;
#pragma unroll 1
  for (int number = blockIdx.x; number < pieces; number += gridDim.x) {
    const Piece piece = find_piece(step, number);
    uint4 held[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      const int at = i * THREADS + threadIdx.x;
      held[i] = at < piece.vectors ? load_vector(piece.start + at) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) sum += held[i].x + held[i].y + held[i].z + held[i].w;
  }
#ifdef HAS_WARP_MAX
  sum = __reduce_add_sync(ALL_LANES, sum);
#else
  for (int bit = 1; bit < WARP; bit *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, bit);
#endif
  if (lane_in_warp() == 0) of_warps[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < WARPS; ++warp) sum += of_warps[warp];
  sums[blockIdx.x] = sum;
}
