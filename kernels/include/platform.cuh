// The PTX that our kernels share: timers, conversions and ordered memory accesses.
// It includes no CUDA header, so a build needs NVRTC alone and takes a fraction of a second.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// Streaming accesses mark their lines as the first to leave the caches.
#ifndef STREAM_LOADS
#define STREAM_LOADS 0
#endif
#ifndef STREAM_STORES
#define STREAM_STORES 0
#endif

#define DEVICE __device__ __forceinline__
#define RARELY(condition) __builtin_expect(condition, false)
#define KERNEL extern "C" __global__ void

DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }

// Rounds to nearest, ties to even. A NaN may not survive, and no valid input makes one.
DEVICE u32 round_to_bf16(float value) {
  const u32 bits = __float_as_uint(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#if __CUDA_ARCH__ >= 800
#define HAS_WARP_MAX 1
#endif

DEVICE u64 clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

DEVICE u32 sm_id() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// The shuffle tells the compiler that the whole warp has this value, and all that follows from it.
DEVICE int warp_in_block() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

DEVICE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

DEVICE u32 load_relaxed(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

DEVICE u64 load_relaxed(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

DEVICE u32 load_acquire(const u32* word) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

DEVICE u32 load_from_host(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

DEVICE void store_relaxed(u64* word, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE void store_release(u32* word, u32 value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE u32 add_release(u32* word, u32 value) {
  u32 old;
  asm volatile("atom.add.release.gpu.global.u32 %0, [%1], %2;"
               : "=r"(old) : "l"(word), "r"(value) : "memory");
  return old;
}

DEVICE u32 add_acquire_release(u32* word, u32 value) {
  u32 old;
  asm volatile("atom.add.acq_rel.gpu.global.u32 %0, [%1], %2;"
               : "=r"(old) : "l"(word), "r"(value) : "memory");
  return old;
}

// Not the read-only path: ptxas would lift those loads, and their uses, above a cluster's set-up.
DEVICE uint4 load_vector(const void* address) {
  const uint4* vector = static_cast<const uint4*>(address);
  return STREAM_LOADS ? __ldcs(vector) : __ldca(vector);
}

DEVICE void store_vector(void* address, uint4 value) {
  uint4* vector = static_cast<uint4*>(address);
  if (STREAM_STORES) __stcs(vector, value);
  else __stwb(vector, value);
}

DEVICE float from_fp16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE u32 to_fp16_pair(float low, float high) {
  u32 pair;
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

DEVICE u32 to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return round_to_bf16(low) | round_to_bf16(high) << 16;
#endif
}

// Programmatic dependent launch, on sm_90 and later.
DEVICE void let_dependents_start() {
#if DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns once the kernel before has ended and its writes are visible.
DEVICE void wait_for_prerequisite() {
#if DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Clusters, on sm_90 and later. An inbox is an mbarrier that counts the bytes sent to its block,
// which spares the fence that a releasing cluster barrier would cost.
DEVICE void cluster_open(u64* inbox) {
  if (threadIdx.x == 0)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                 ::"r"(u32(__cvta_generic_to_shared(inbox))) : "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

// If `sends`, writes two floats to this slot in block `rank`. Then waits until this block's
// inbox has counted `bytes`.
DEVICE void cluster_exchange(u64* inbox, u32 bytes, void* slot, float first, float second,
                             bool sends, u32 rank) {
  const u32 own_inbox = __cvta_generic_to_shared(inbox);
  asm volatile("barrier.cluster.wait;" ::: "memory");  // every inbox is open
  if (threadIdx.x == 0)
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(own_inbox), "r"(bytes) : "memory");
  if (sends)
    asm volatile(
        "{ .reg .u32 slot, inbox;"
        "mapa.shared::cluster.u32 slot, %0, %2; mapa.shared::cluster.u32 inbox, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [slot], {%3, %4}, [inbox]; }"
        ::"r"(u32(__cvta_generic_to_shared(slot))), "r"(own_inbox), "r"(rank), "f"(first),
        "f"(second) : "memory");
  for (u32 is_full = 0; !is_full;)
    asm volatile(
        "{ .reg .pred full; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 full, [%1], 0;"
        "selp.u32 %0, 1, 0, full; }" : "=r"(is_full) : "r"(own_inbox) : "memory");
}
