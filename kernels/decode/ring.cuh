// A ring of rounds in shared memory, on sm_90 and later. One thread, the feeder, fills it with bulk
// copies. It never waits for an activation, so weights keep arriving while the workers do.
#pragma once
#include "instructions.cuh"
#include "streams.cuh"

constexpr int SLOT_BYTES = sizeof(uint4) * MOST_VECTORS_A_ROUND;

struct RingBarriers {
  SlotBarrier full[larger(STAGES, 1)], empty[larger(STAGES, 1)];
};

// The feeder and every worker have their own, and all go through the same slots in the same order.
class Ring {
 public:
  DEVICE Ring(uint4* memory, RingBarriers* barriers, int slots)
      : memory(memory), barriers(barriers), slots(slots) {}

  // One thread calls this, and the block then meets at a barrier.
  DEVICE void open() const {
#pragma unroll
    for (int each = 0; each < slots; ++each) {
      open_barrier(barriers->full + each, 1);
      open_barrier(barriers->empty + each, WARPS);
    }
    show_barriers_to_copies();
  }

  // Requests beyond what keeps the memory busy would only queue, and the polls for activations
  // would queue behind them. So the feeder keeps about DEPTH full slots' worth in flight.
  template <class Tiles>
  DEVICE void feed(const Stream<Tiles>& stream) {
    constexpr int ROUND = Tiles::ROUND_VECTORS;
    constexpr int IN_FLIGHT = (DEPTH * MOST_VECTORS_A_ROUND + ROUND / 2) / ROUND;
#pragma unroll 1
    for (int round = 0; round < stream.rounds(); ++round) {
      wait_for(barriers->empty + slot, lap ^ 1);
      if (has_lapped && !WORKERS_FENCE) order_reads_before_copies();
      if (IN_FLIGHT < slots) {
        const bool wraps = slot < IN_FLIGHT;
        wait_for(barriers->full + slot - IN_FLIGHT + (wraps ? slots : 0), lap ^ wraps);
      }
      copy_in_bulk(memory + slot * MOST_VECTORS_A_ROUND, stream.start(round),
                   sizeof(uint4) * stream.vectors_in(round), barriers->full + slot);
      advance();
    }
  }

  DEVICE const uint4* next_round() const {
    wait_for(barriers->full + slot, lap);
    return memory + slot * MOST_VECTORS_A_ROUND;
  }

  // The whole warp calls this with what it has loaded from the round. Any one lane may arrive for
  // it. The loaded values pick that lane, because ptxas would not otherwise wait for them.
  // A fence must come between these loads and the slot's next copy. Here it also waits for the
  // worker's accesses to global memory, and in the feeder it may wait for earlier copies.
  template <int COUNT>
  DEVICE void release(const uint4 (&loaded)[COUNT]) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) bits ^= loaded[i].w;
    const u32 lane = __ballot_sync(ALL_LANES, bits & 1) % WARP;
    __syncwarp();
    if (lane_in_warp() == lane) {
      if (WORKERS_FENCE) order_reads_before_copies();
      arrive(barriers->empty + slot);
    }
    advance();
  }

 private:
  static DEVICE void wait_for(SlotBarrier* barrier, u32 parity) {
    if (!has_passed(barrier, parity)) keep_waiting(barrier, parity);
  }

  // These waits are for the block itself, whose waits for other blocks give up far sooner. Only a
  // fault in the ring can use up this time, and the trap then ends the launch with an error.
  // The megakernel has dozens of waits, so a copy of this loop in each would crowd its code cache.
  static __device__ __noinline__ void keep_waiting(SlotBarrier* barrier, u32 parity) {
    constexpr i64 MOST_CYCLES = i64(1) << 35;
    const i64 start = clock64();
    while (!has_passed(barrier, parity))
      if (RARELY(clock64() - start > MOST_CYCLES)) __trap();
  }

  DEVICE void advance() {
    if (++slot == slots) slot = 0, lap ^= 1, has_lapped = true;
  }

  uint4* const memory;
  RingBarriers* const barriers;
  const int slots;
  int slot = 0;
  // The parity of the laps that are done.
  u32 lap = 0;
  bool has_lapped = false;
};
