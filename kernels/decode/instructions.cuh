// The PTX that decoding needs beyond platform.cuh.
// A `SlotBarrier` is an mbarrier. It and the bulk copies need sm_90 or later.
#pragma once
#include "platform.cuh"

using SlotBarrier = u64;

DEVICE u32 shared_address(const void* variable) { return __cvta_generic_to_shared(variable); }

// Returns the same address in shared memory, but ptxas cannot know that. It would otherwise work
// the address out again before every use, from a special register that is slow to read.
DEVICE void* pinned(void* shared) {
  return __cvta_shared_to_generic(__shfl_sync(ALL_LANES, shared_address(shared), 0));
}

// Keeps the compiler from putting off the work that gives this value. If it did, that work's
// inputs would stay in registers beside those that were loaded to replace them.
DEVICE void compute_now(float& value) { asm volatile("" : "+f"(value)); }

DEVICE void open_barrier(SlotBarrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

DEVICE void show_barriers_to_copies() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Bulk copies go through another proxy than ordinary loads, so a barrier alone does not order them.
DEVICE void order_reads_before_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void arrive(SlotBarrier* barrier) {
  asm volatile("mbarrier.arrive.release.cta.shared::cta.b64 _, [%0];"
               ::"r"(shared_address(barrier)) : "memory");
}

// Whether the barrier's last phase of this parity is over. On a new barrier, that of parity 1 is.
DEVICE bool has_passed(SlotBarrier* barrier, u32 parity) {
  u32 passed;
  asm volatile(
      "{ .reg .pred passed; mbarrier.try_wait.parity.acquire.cta.shared::cta.b64 passed, [%1], %2;"
      "selp.u32 %0, 1, 0, passed; }"
      : "=r"(passed) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  return passed;
}

// Copies from global to shared memory. The barrier's phase ends when all the bytes have come.
// The form with `shared::cluster` would become a slow call into the driver on sm_120.
DEVICE void copy_in_bulk(uint4* to, const uint4* from, u32 bytes, SlotBarrier* barrier) {
  asm volatile("mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 _, [%0], %1;"
               ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
  u64 policy;
  if (STREAM_LOADS) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;"
      ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

DEVICE void prefetch_to_l2(const void* address, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}

// Barrier 1 of the hardware, for only some of the warps.
template <int THREAD_COUNT>
DEVICE void sync_named() {
  asm volatile("bar.sync 1, %0;" ::"n"(THREAD_COUNT) : "memory");
}

DEVICE uint4 load_relaxed(const uint4* vector) {
  uint4 words;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(vector) : "memory");
  return words;
}

DEVICE void store_relaxed(u32* word, u32 value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}
