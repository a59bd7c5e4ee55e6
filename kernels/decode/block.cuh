// The roles in a block: THREADS workers and, if there is a ring, one more warp for the feeder.
// Each operation is a function of either role, so the two cannot disagree about the order of rounds.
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

struct Feeder {
  static constexpr bool WORKS = false;
  Ring ring;
  int operation;
};

struct Worker {
  static constexpr bool WORKS = true;
  Ring ring;
  int operation;
  float4* scratch;
  // Null if the block has no feeder.
  NamedBarrier* barrier;

  DEVICE void sync() const {
    if (barrier) sync_named<THREADS>(barrier);
    else __syncthreads();
  }
};

DEVICE uint4* dynamic_shared() {
  extern __shared__ __align__(128) uint4 memory[];
  return memory;
}

// For a kernel of THREADS that streams nothing, and so has no ring and no feeder.
template <int SCRATCH_BYTES = 0>
DEVICE Worker worker_without_ring(int operation) {
  static_assert(SCRATCH_BYTES <= SHARED_BYTES, "too little shared memory");
  let_dependents_start();
  return {{nullptr, nullptr, 0}, operation, reinterpret_cast<float4*>(dynamic_shared()), nullptr};
}

// Runs `work(role)` in each role. The ring gets the shared memory that the scratch space leaves.
template <int SCRATCH_BYTES, class Work>
DEVICE void in_each_role(int operation, Work work) {
  constexpr int SLOTS = smaller(STAGES, (SHARED_BYTES - SCRATCH_BYTES) / SLOT_BYTES);
  static_assert(SCRATCH_BYTES <= SHARED_BYTES && (SLOTS > 0 || !STAGES), "too little shared memory");
  __shared__ RingBarriers ring_barriers;
  __shared__ NamedBarrier workers_barrier;
  const Ring ring(dynamic_shared(), &ring_barriers, SLOTS);
  if (EARLY_TRIGGER) let_dependents_start();
  if constexpr (STAGES > 0) {
    if (threadIdx.x < WARP) ring.open();
    if (threadIdx.x == 0) open_barrier(&workers_barrier);
    __syncthreads();
    if (warp_in_block() == WARPS) {
      if (lane_in_warp() != 0) return;
      Feeder feeder{ring, operation};
      work(feeder);
      // The next kernel's weights now follow the last of this one's without a gap.
      if (!EARLY_TRIGGER) let_dependents_start();
      return;
    }
  }
  float4* scratch = reinterpret_cast<float4*>(dynamic_shared() + SLOTS * MOST_VECTORS_A_ROUND);
  Worker worker{ring, operation, scratch, STAGES ? &workers_barrier : nullptr};
  work(worker);
}

// Waits for an operation's input with `read_input`, and starts the reader as soon as that is over.
template <class Reader, class ReadInput>
DEVICE void await_input(Reader& reader, ReadInput read_input) {
  wait_for_prerequisite();
  if (!PERSISTENT) reader.start();
  read_input();
  if (PERSISTENT) reader.start();
}
