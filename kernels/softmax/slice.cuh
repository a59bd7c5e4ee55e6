// A stretch of a row held in the registers of HOLDERS threads, in ROUNDS 16-byte vectors each.
// Unless IS_ALIGNED, a few elements at either end lie outside the vectors and move one by one, so
// nothing beyond the stretch is ever read or written.
#pragma once
#include "element.cuh"
#include "partial.cuh"

struct Stretch {
  i64 start;
  int length;
};

// Loops here are indexed: a range-for takes an array's address, which moves it to local memory.
template <int HOLDERS, int ROUNDS, bool IS_ALIGNED>
class Slice {
 public:
  DEVICE void load(const Element* x, Stretch stretch) {
    const Share share(stretch);
    uint4 vectors[ROUNDS];
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
      vectors[i] = masked_vector();
      if (share.has_vector(i)) vectors[i] = load_vector(x + share.vector_start(i));
    }
#pragma unroll
    for (int i = 0; i < EDGES; ++i)
      values[BODY + i] = share.has_edge(i) ? to_float(x[share.edge_index(i)]) : minus_infinity();
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) unpack(vectors[i], values + PER_VECTOR * i);
  }

  // Replaces the values by their exponentials. Returns the statistics of this warp's share.
  DEVICE Partial exponentiate() {
    const float max = max_of_lanes<WARP_HOLDERS>(fold<Max>());
    exponentiate_from(shift_for(max));
    return {max, reduce_lanes<Sum, WARP_HOLDERS>(fold<Sum>())};
  }

  DEVICE void exponentiate_from(float shift) {
#pragma unroll
    for (int i = 0; i < BODY + EDGES; ++i) values[i] = exp_shifted(values[i], shift);
  }

  DEVICE void store_scaled(Element* y, Stretch stretch, float scale) {
    const Share share(stretch);
#pragma unroll
    for (int i = 0; i < BODY + EDGES; ++i) values[i] *= scale;
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      if (share.has_vector(i))
        store_vector(y + share.vector_start(i), pack_vector(values + PER_VECTOR * i));
#pragma unroll
    for (int i = 0; i < EDGES; ++i)
      if (share.has_edge(i)) y[share.edge_index(i)] = to_element(values[BODY + i]);
  }

 private:
  static constexpr int WARP_HOLDERS = HOLDERS < WARP ? HOLDERS : WARP;
  static constexpr int BODY = ROUNDS * PER_VECTOR;
  static constexpr int EDGES = IS_ALIGNED ? 0 : (2 * (PER_VECTOR - 1) + HOLDERS - 1) / HOLDERS;

  // Which of a stretch's elements this thread holds. Holders may span the blocks of a cluster.
  struct Share {
    const i64 start;
    const int holder, head, vectors, loose;

    DEVICE Share(Stretch stretch)
        : start(stretch.start),
          holder(HOLDERS <= THREADS ? threadIdx.x % HOLDERS
                                    : blockIdx.x % BLOCKS * THREADS + threadIdx.x),
          head(IS_ALIGNED ? 0 : min(stretch.length, int(-start & (PER_VECTOR - 1)))),
          vectors(u32(stretch.length - head) / PER_VECTOR),
          loose(stretch.length - PER_VECTOR * vectors) {}

    DEVICE bool has_vector(int round) const { return round * HOLDERS + holder < vectors; }
    DEVICE bool has_edge(int round) const { return round * HOLDERS + holder < loose; }
    DEVICE i64 vector_start(int round) const {
      return start + (head + PER_VECTOR * holder) + PER_VECTOR * HOLDERS * round;
    }
    DEVICE i64 edge_index(int round) const {
      const int number = round * HOLDERS + holder;
      return start + (number < head ? number : number + PER_VECTOR * vectors);
    }

    static constexpr int BLOCKS = (HOLDERS + THREADS - 1) / THREADS;
  };

  // Four chains, so that each operation need not wait for the last.
  template <class Op>
  DEVICE float fold() const {
    float chains[4] = {values[0], values[1], values[2], values[3]};
#pragma unroll
    for (int i = 4; i < BODY + EDGES; ++i) chains[i % 4] = Op::apply(chains[i % 4], values[i]);
    return Op::apply(Op::apply(chains[0], chains[1]), Op::apply(chains[2], chains[3]));
  }

  float values[BODY + EDGES];
};
