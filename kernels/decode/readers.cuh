// How a worker gets its vectors of each round: from the ring if there are STAGES, and otherwise
// straight from global memory. A reader is made before the wait for the operation's input, and
// `start` is called after it. `take` hands over each round in order, with zeros where the round has
// no vector. Its `turn` must be known at compile time, and equal the round modulo PERIOD.
#pragma once
#include "ring.cuh"

#if STAGES

template <class Tiles, int>
class Reader {
 public:
  static constexpr int PERIOD = 1;

  DEVICE Reader(Ring& ring, const Stream<Tiles>& stream) : ring(ring), stream(stream) {}
  DEVICE void start() {}

  template <class Use>
  DEVICE void take(int round, int, Use use) {
    const uint4* own = ring.next_round() + Tiles::place(0);
    uint4 vectors[Tiles::LANE_VECTORS];
#pragma unroll
    for (int i = 0; i < Tiles::LANE_VECTORS; ++i)
      vectors[i] = stream.holds(round, i) ? own[i * WARP] : uint4{};
    use(vectors);
    ring.release();
  }

 private:
  Ring& ring;
  const Stream<Tiles> stream;
};

#else

// It keeps ROUNDS in flight, in registers, and requests PREFETCH of them before the wait.
template <class Tiles, int ROUNDS>
class Reader {
 public:
  static constexpr int PERIOD = ROUNDS;

  DEVICE Reader(Ring&, const Stream<Tiles>& stream) : stream(stream) {
#pragma unroll
    for (int round = 0; round < EARLY; ++round) request(round, round);
  }

  DEVICE void start() {
#pragma unroll
    for (int round = EARLY; round < ROUNDS; ++round) request(round, round);
  }

  template <class Use>
  DEVICE void take(int round, int turn, Use use) {
    use(held[turn % ROUNDS]);
    request(round + ROUNDS, turn);
  }

 private:
  static constexpr int EARLY = smaller(PREFETCH, ROUNDS);

  DEVICE void request(int round, int turn) {
    const uint4* own = stream.start(round) + Tiles::place(0);
#pragma unroll
    for (int i = 0; i < Tiles::LANE_VECTORS; ++i)
      held[turn % ROUNDS][i] = stream.holds(round, i) ? load_vector(own + i * WARP) : uint4{};
    if (!EARLY_TRIGGER && round == stream.rounds() - 1) let_dependents_start();
  }

  const Stream<Tiles> stream;
  uint4 held[ROUNDS][Tiles::LANE_VECTORS];
};

#endif
