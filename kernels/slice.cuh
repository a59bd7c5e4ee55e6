// A stretch of a row held in the registers of HOLDERS threads, in ROUNDS 16-byte vectors each.
// Unless IS_ALIGNED, a few elements at either end lie outside the vectors and move one by one, so
// nothing beyond the stretch is ever read or written.
#pragma once
#include "partial.cuh"

struct Stretch {
  i64 start;
  int length;
};

// Loops here are indexed: a range-for takes an array's address, which moves it to local memory.
template <int HOLDERS, int ROUNDS, bool IS_ALIGNED>
class Slice {
 public:
  DEVICE void load(const float* x, Stretch stretch) {
    const Share share(stretch);
    const float masked = minus_infinity();
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
      body[i] = {masked, masked, masked, masked};
      if (share.has_vector(i)) body[i] = load_vector(x + share.vector_start(i));
    }
#pragma unroll
    for (int i = 0; i < EDGES; ++i) edge[i] = share.has_edge(i) ? x[share.edge_index(i)] : masked;
  }

  // Replaces the values by their exponentials. Returns the statistics of this warp's share.
  DEVICE Partial exponentiate() {
    const float max = max_of_lanes<WARP_HOLDERS>(fold<Max>());
    const float shift = shift_for(max);
    for_each([&](float& value) { value = exp_shifted(value, shift); });
    return {max, reduce_lanes<Sum, WARP_HOLDERS>(fold<Sum>())};
  }

  DEVICE void store_scaled(float* y, Stretch stretch, float scale) {
    const Share share(stretch);
    for_each([&](float& value) { value *= scale; });
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      if (share.has_vector(i)) store_vector(y + share.vector_start(i), body[i]);
#pragma unroll
    for (int i = 0; i < EDGES; ++i)
      if (share.has_edge(i)) y[share.edge_index(i)] = edge[i];
  }

 private:
  static constexpr int WARP_HOLDERS = HOLDERS < WARP ? HOLDERS : WARP;
  static constexpr int EDGES = IS_ALIGNED ? 0 : (6 + HOLDERS - 1) / HOLDERS;

  // Which of a stretch's elements this thread holds.
  struct Share {
    const i64 start;
    const int holder = threadIdx.x % HOLDERS, head, vectors, loose;

    DEVICE Share(Stretch stretch)
        : start(stretch.start),
          head(IS_ALIGNED ? 0 : min(stretch.length, int(-start & 3))),
          vectors(u32(stretch.length - head) / 4),
          loose(stretch.length - 4 * vectors) {}

    DEVICE bool has_vector(int round) const { return round * HOLDERS + holder < vectors; }
    DEVICE bool has_edge(int round) const { return round * HOLDERS + holder < loose; }
    DEVICE i64 vector_start(int round) const {
      return start + (head + 4 * holder) + 4 * HOLDERS * round;
    }
    DEVICE i64 edge_index(int round) const {
      const int number = round * HOLDERS + holder;
      return start + (number < head ? number : number + 4 * vectors);
    }
  };

  template <class Op>
  DEVICE float fold() const {
    float result;
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
      const float four = Op::apply(Op::apply(body[i].x, body[i].y), Op::apply(body[i].z, body[i].w));
      result = i == 0 ? four : Op::apply(result, four);
    }
#pragma unroll
    for (int i = 0; i < EDGES; ++i) result = Op::apply(result, edge[i]);
    return result;
  }

  template <class Visit>
  DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      visit(body[i].x), visit(body[i].y), visit(body[i].z), visit(body[i].w);
#pragma unroll
    for (int i = 0; i < EDGES; ++i) visit(edge[i]);
  }

  float4 body[ROUNDS];
  float edge[EDGES > 0 ? EDGES : 1];
};
