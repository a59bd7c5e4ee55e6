// How one operation hands a vector of floats to the next.
//
// All accesses are relaxed ones, which go to the L2 cache and which no compiler moves past a wait.
// Between kernels, that is all. Inside the megakernel (PERSISTENT) there is no barrier between
// blocks and no fence. Instead, the lowest bit of each float is a tag that flips every time the
// vector is written, and a reader polls the floats themselves until all carry the tag that it
// expects. Value and tag travel in one word, so a load that sees the tag has the value.
//
// One bit is enough because of two rules. A reader has seen the previous contents of the words that
// it polls, unless an earlier launch wrote them, so it cannot take older ones for new. And every
// reader writes a result on which the next write of the vector depends, so none can be overtaken.
#pragma once
#include "instructions.cuh"
#include "step.cuh"

// A wait that has failed this many polls gives up, as does any long wait once another has. The step
// then runs to its end on wrong values, and the host finds `gave_up` set.
DEVICE bool gives_up(u32 polls, u32* gave_up) {
  constexpr u32 POLLS_BETWEEN_LOOKS = smaller(PATIENCE, 256);
  if (!RARELY(polls % POLLS_BETWEEN_LOOKS == 0)) return false;
  if (polls >= PATIENCE) store_relaxed(gave_up, 1u);
  return load_relaxed(gave_up) != 0;
}

// The tag of a vector that has been written this often before. It starts as zeros.
DEVICE u32 tag_after(u32 earlier_writes) { return ~earlier_writes & 1; }

DEVICE float untagged(u32 word) { return __uint_as_float(PERSISTENT ? word & ~1u : word); }

// Comes between an operation's early requests and its first load of an activation. Without the
// warp's barrier, ptxas moves a poll first, and the requests then wait for its answer.
DEVICE void before_reading_input() {
  wait_for_prerequisite();
  if (PERSISTENT && !STAGES) __syncwarp();
}

struct Activations {
  float* values;
  u32 tag;
  u32* gave_up;

  DEVICE void write(int index, float value) const {
    const u32 bits = __float_as_uint(value);
    store_relaxed(word(index), PERSISTENT ? (bits & ~1u) | tag : bits);
  }

  // In the megakernel, only the thread that wrote the value may call this.
  DEVICE u32 read_back(int index) const { return load_relaxed(word(index)); }

  // Reads the four floats from `4 * quad_of(i)` on into `quads[i]`, or zeros if that is negative.
  // Whole warps must call it if IS_LARGE, which says that polling all of it would crowd the cache.
  template <bool IS_LARGE = false, int COUNT, class QuadOf>
  DEVICE void read(float4 (&quads)[COUNT], QuadOf quad_of) const {
    uint4 words[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      words[i] = quad_of(i) < 0 ? uint4{tag, tag, tag, tag} : load(quad_of(i));
    if (PERSISTENT) poll_until_current<IS_LARGE>(words, quad_of);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      quads[i] = {untagged(words[i].x), untagged(words[i].y), untagged(words[i].z),
                  untagged(words[i].w)};
  }

 private:
  DEVICE u32* word(int index) const { return reinterpret_cast<u32*>(values) + index; }
  DEVICE uint4 load(int quad) const {
    return load_relaxed(reinterpret_cast<uint4*>(values) + quad);
  }

  DEVICE u32 is_stale(uint4 quad) const {
    return ((quad.x ^ tag) | (quad.y ^ tag) | (quad.z ^ tag) | (quad.w ^ tag)) & 1;
  }

  // Returns false if it gave up.
  DEVICE bool watch(int quad) const {
#pragma unroll 1
    for (u32 polls = 1; is_stale(load(quad)); ++polls)
      if (gives_up(polls, gave_up)) return false;
    return true;
  }

  template <bool IS_LARGE, int COUNT, class QuadOf>
  DEVICE void poll_until_current(uint4 (&words)[COUNT], QuadOf quad_of) const {
#pragma unroll 1
    for (u32 polls = 1;; ++polls) {
      // All are tested before any is loaded again, so that the loads are in flight together.
      u32 stale = 0;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) stale |= is_stale(words[i]) << i;
      if constexpr (IS_LARGE) {
        // One lane watches one missing quad for the warp, at the price of a further round trip.
        const u32 lanes = __ballot_sync(ALL_LANES, stale != 0);
        if (lanes == 0) return;
        const bool watches = lane_in_warp() == __ffs(lanes) - 1;
        if (__any_sync(ALL_LANES, watches && !watch(quad_of(__ffs(stale) - 1)))) return;
      } else if (stale == 0 || gives_up(polls, gave_up)) {
        return;
      }
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        if (stale >> i & 1) words[i] = load(quad_of(i));
    }
  }
};

// For a vector that only ever passes from one kernel to another.
DEVICE Activations between_kernels(float* values) { return {values, 0, nullptr}; }
