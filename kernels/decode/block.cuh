// The roles in a block: THREADS workers and, if there is a ring, one more warp for the feeder.
// Each operation is a function of either role, so both go through the same rounds in order.
#pragma once
#include "ring.cuh"

constexpr int BLOCK_THREADS = THREADS + (STAGES ? WARP : 0);
#define BLOCK_BOUNDS __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)

// Stamps one task, and the wait for its input. Without TRACED it compiles to nothing.
class TaskTimer {
 public:
  // `operation` counts the step's operations, in the order of operations.py.
  DEVICE TaskTimer(const Step& step, int operation, int item)
      : stamps(step.stamps + 2 * (i64(operation) * MOST_ITEMS + item)), start_ns(trace_start()) {}

  DEVICE void end_wait() {
    if (STAMPS_WAITS) start_ns = stamp(stamps[0]);
  }

  // Thread 0 calls this before it publishes its part of the result.
  DEVICE void end() const { stamp(stamps[1]); }

 private:
  // Unlike trace_end, this waits for no memory, which would stretch every operation.
  DEVICE u64 stamp(Stamp& stamp) const {
    if (!TRACED || threadIdx.x != 0) return 0;
    const u64 end_ns = clock_ns();
    stamp.start_ns = start_ns;
    stamp.end_ns = end_ns;
    stamp.sm = sm_id();
    stamp.worker = blockIdx.x;
    atomicAdd(&stamp.visits, 1u);
    return end_ns;
  }

  Stamp* const stamps;
  u64 start_ns;
};

// A block's shared memory starts with this. The ring and the scratch space follow at HEADER_BYTES.
struct Header {
  // For matvec.cuh: the products of a batch of rounds, and each warp's sum of squares.
  float products[2 * THREADS], squares[WARPS];
  // For argmax.cuh.
  u64 candidates[2][WARPS];
  RingBarriers ring;
};
static_assert(sizeof(Header) <= HEADER_BYTES && HEADER_BYTES % 128 == 0);

struct Feeder {
  static constexpr bool WORKS = false;
  Ring ring;
  int operation;
};

struct Worker {
  static constexpr bool WORKS = true;
  Ring ring;
  int operation;
  Header& header;
  float4* scratch;
  bool has_feeder;

  DEVICE void sync() const {
    if (has_feeder) sync_named<THREADS>();
    else __syncthreads();
  }
};

// The ring gets up to MOST_SLOTS, from the shared memory that the scratch space leaves.
template <int SCRATCH_BYTES, int MOST_SLOTS = 0>
DEVICE Worker make_worker(int operation) {
  constexpr int ROOM = SHARED_BYTES - HEADER_BYTES - SCRATCH_BYTES;
  constexpr int SLOTS = smaller(MOST_SLOTS, ROOM / SLOT_BYTES);
  static_assert(ROOM >= 0 && (SLOTS > 0 || MOST_SLOTS == 0), "too little shared memory");
  extern __shared__ __align__(128) char dynamic_shared[];
  char* memory = static_cast<char*>(pinned(dynamic_shared));
  Header& header = *reinterpret_cast<Header*>(memory);
  const Ring ring(reinterpret_cast<uint4*>(memory + HEADER_BYTES), &header.ring, SLOTS);
  float4* scratch = reinterpret_cast<float4*>(memory + HEADER_BYTES + SLOTS * SLOT_BYTES);
  return {ring, operation, header, scratch, SLOTS > 0};
}

// Runs `work(role)` in each role. `Needs` has the work's SCRATCH_BYTES, and whether it USES_RING.
template <class Needs, class Work>
DEVICE void in_each_role(int operation, Work work) {
  if (EARLY_TRIGGER) let_dependents_start();
  Worker worker = make_worker<Needs::SCRATCH_BYTES, Needs::USES_RING ? STAGES : 0>(operation);
  if constexpr (Needs::USES_RING) {
    if (threadIdx.x == THREADS) worker.ring.open();
    __syncthreads();
    if (warp_in_block() == WARPS) {
      if (lane_in_warp() != 0) return;
      Feeder feeder{worker.ring, operation};
      work(feeder);
      // The next kernel's weights now follow the last of this one's without a gap.
      if (!EARLY_TRIGGER) let_dependents_start();
      return;
    }
  } else if (STAGES > 0 && warp_in_block() == WARPS) {
    return;
  }
  work(worker);
}
