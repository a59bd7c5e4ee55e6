// How a worker gets its vectors of each round: from the ring, or straight from global memory.
// Either way it holds the next few rounds in registers.
#pragma once
#include "ring.cuh"

constexpr int MOST_ROUNDS_IN_REGISTERS = 4;

// A reader is made before the wait for the operation's input, and requests PREFETCH rounds then.
// Where a round has no vector for a thread, the thread gets zeros if NEEDS_ZEROS. Otherwise it gets
// them only past the end of a row, and may get anything for a row that is not there.
template <class Tiles, int MOST_ROUNDS, bool NEEDS_ZEROS, int MOST_HELD = MOST_ROUNDS_IN_REGISTERS>
class Reader {
 public:
  // In a loop, ptxas gives all loads into registers one scoreboard. A warp then waits for every
  // round that it has requested, and computes with none in flight. The ring avoids that, so a
  // kernel does without it only if it has no wait to fill and can request all its rounds at once.
  static constexpr bool USES_RING =
      STAGES > 0 && (PERSISTENT || DEPENDENT_LAUNCH || MOST_ROUNDS > smaller(MOST_HELD, DEPTH));
  static constexpr int PERIOD = smaller(MOST_HELD, USES_RING ? larger(PREFETCH, 1) : DEPTH);

  DEVICE Reader(Ring& ring, const Stream<Tiles>& stream) : ring(ring), stream(stream) {
#pragma unroll
    for (int round = 0; round < EARLY; ++round) request(round, round);
  }

  // Requests the rest, after the input's own loads, which would otherwise queue behind them.
  DEVICE void start() {
#pragma unroll
    for (int round = EARLY; round < PERIOD; ++round) request(round, round);
  }

  // Hands over the next round. `turn` is known at compile time, and is the round modulo PERIOD.
  template <class Use>
  DEVICE void take(int round, int turn, Use use) {
    use(held[turn % PERIOD]);
    request(round + PERIOD, turn);
  }

 private:
  static constexpr int EARLY = smaller(PREFETCH, PERIOD);

  DEVICE void request(int round, int turn) {
    if (round >= MOST_ROUNDS) return;
    uint4(&vectors)[Tiles::LANE_VECTORS] = held[turn % PERIOD];
    if constexpr (USES_RING) {
      if (round >= stream.rounds()) return;
      const uint4* own = ring.next_round() + Tiles::place(0);
#pragma unroll
      for (int i = 0; i < Tiles::LANE_VECTORS; ++i) {
        const bool is_wanted = NEEDS_ZEROS ? stream.holds(round, i) : Tiles::has(i);
        vectors[i] = is_wanted ? own[i * WARP] : uint4{};
      }
      ring.release(vectors);
    } else {
      const uint4* own = stream.start(round) + Tiles::place(0);
#pragma unroll
      for (int i = 0; i < Tiles::LANE_VECTORS; ++i)
        if (stream.holds(round, i)) vectors[i] = load_vector(own + i * WARP);
        else if (NEEDS_ZEROS) vectors[i] = {};
    }
    // With a ring, the feeder has said so already. Nothing then depends on whether one warp's word
    // is enough.
    if (!EARLY_TRIGGER && round == stream.rounds() - 1) let_dependents_start();
  }

  Ring& ring;
  const Stream<Tiles> stream;
  uint4 held[PERIOD][Tiles::LANE_VECTORS] = {};
};
