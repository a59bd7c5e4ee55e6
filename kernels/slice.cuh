// A stretch of a row held in the registers of HOLDERS threads, ROUNDS 16-byte vectors each.
// Unless ALIGNED, up to three elements at either end lie outside the vectors and move one by one,
// so nothing beyond the stretch is ever read or written.
#pragma once
#include "partial.cuh"

template <int HOLDERS, int ROUNDS, bool IS_ALIGNED>
class Slice {
 public:
  DEVICE Slice(i64 start, int length, int holder)
      : start(start),
        holder(holder),
        head(IS_ALIGNED ? 0 : min(length, int(-start & 3))),
        vectors((length - head) / 4),
        loose(IS_ALIGNED ? 0 : length - 4 * vectors) {}

  // Loads the stretch and keeps its exponentials. Returns the statistics of this warp's share.
  DEVICE Partial exponentiate(const float* x) {
    load(x);
    float max = minus_infinity();
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      max = fmaxf(max, fmaxf(fmaxf(body[i].x, body[i].y), fmaxf(body[i].z, body[i].w)));
#pragma unroll
    for (int i = 0; i < EDGES; ++i) max = fmaxf(max, edge[i]);
    max = max_of_lanes<WARP_HOLDERS>(max);
    const float shift = shift_for(max);
    for_each([&](float& value) { value = exp_shifted(value, shift); });
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) sum += (body[i].x + body[i].y) + (body[i].z + body[i].w);
#pragma unroll
    for (int i = 0; i < EDGES; ++i) sum += edge[i];
    return {max, reduce_lanes<Sum, WARP_HOLDERS>(sum)};
  }

  DEVICE void store_scaled(float* y, float scale) {
    for_each([&](float& value) { value *= scale; });
    float* mine = y + start + head + 4 * holder;
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      if (holds(i, vectors)) store_vector(mine + 4 * HOLDERS * i, body[i]);
#pragma unroll
    for (int i = 0; i < EDGES; ++i)
      if (holds(i, loose)) y[edge_index(i)] = edge[i];
  }

 private:
  static constexpr int WARP_HOLDERS = HOLDERS < WARP ? HOLDERS : WARP;
  static constexpr int EDGES = IS_ALIGNED ? 0 : (6 + HOLDERS - 1) / HOLDERS;

  // The first test settles full rounds at compile time when the length is a constant.
  DEVICE bool holds(int round, int count) const {
    return (round + 1) * HOLDERS <= count || round * HOLDERS + holder < count;
  }

  DEVICE i64 edge_index(int round) const {
    const int number = round * HOLDERS + holder;
    return start + (number < head ? number : number + 4 * vectors);
  }

  DEVICE void load(const float* x) {
    const float masked = minus_infinity();
    const float* mine = x + start + head + 4 * holder;
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
      body[i] = {masked, masked, masked, masked};
      if (holds(i, vectors)) body[i] = load_vector(mine + 4 * HOLDERS * i);
    }
#pragma unroll
    for (int i = 0; i < EDGES; ++i) edge[i] = holds(i, loose) ? x[edge_index(i)] : masked;
  }

  // Indexed loops: a range-for takes the array's address, which moves it to local memory.
  template <class Visit>
  DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      visit(body[i].x), visit(body[i].y), visit(body[i].z), visit(body[i].w);
#pragma unroll
    for (int i = 0; i < EDGES; ++i) visit(edge[i]);
  }

  const i64 start;
  const int holder, head, vectors, loose;
  float4 body[ROUNDS];
  float edge[EDGES > 0 ? EDGES : 1];
};
