// All that differs between a GPU and the CPU emulator: PTX, timers and ordered memory accesses.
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

#if defined(EMULATED) || __CUDA_ARCH__ >= 800
#define HAS_WARP_MAX 1
#endif

#ifdef EMULATED

DEVICE u64 clock_ns() { return emulator::tick(); }
DEVICE u32 sm_id() { return emulator::current->sm; }
DEVICE int warp_in_block() { return threadIdx.x / WARP; }
DEVICE float fast_exp2(float x) { return __builtin_exp2f(x); }

DEVICE u32 load_relaxed(const u32* word) { return emulator::poll(word); }
DEVICE u64 load_relaxed(const u64* word) { return emulator::poll(word); }
DEVICE u32 load_acquire(const u32* word) { return emulator::poll(word); }
DEVICE u32 load_from_host(const u32* word) { return emulator::poll(word); }
DEVICE void store_relaxed(u64* word, u64 value) { emulator::publish(word, value); }
DEVICE void store_release(u32* word, u32 value) { emulator::publish(word, value); }
DEVICE u32 add_release(u32* word, u32 value) { return atomicAdd(word, value); }
DEVICE u32 add_acquire_release(u32* word, u32 value) { return atomicAdd(word, value); }

DEVICE float4 load_vector(const float* address) { return *emulator::as_vector(address); }
DEVICE void store_vector(float* address, float4 value) { *emulator::as_vector(address) = value; }

#else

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

// Only for data that no thread writes during the launch.
DEVICE float4 load_vector(const float* address) {
  const float4* vector = reinterpret_cast<const float4*>(address);
  return STREAM_LOADS ? __ldcs(vector) : __ldg(vector);
}

DEVICE void store_vector(float* address, float4 value) {
  float4* vector = reinterpret_cast<float4*>(address);
  if (STREAM_STORES) __stcs(vector, value);
  else *vector = value;
}

#endif
