// What an emulated kernel may ask of the scheduler.
#pragma once
#include "context.h"

#define EMULATOR_EXPORT __attribute__((visibility("default")))
#define EMULATOR_INLINE __attribute__((always_inline)) inline

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 other) : x(other.x), y(other.y), z(other.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

namespace emulator {

using Bits = unsigned long long;

inline unsigned volume(dim3 size) { return size.x * size.y * size.z; }

// What the threads of a block have in common.
struct BlockState {
  char* shared;
  unsigned sm, rank_in_cluster;
  dim3 cluster_size;
  bool is_cooperative;
  // How many threads came to the last block barrier, and how many of them voted for true.
  unsigned voters, votes;
};

EMULATOR_EXPORT extern const BlockState* current;

// What the lanes of a warp bring to a shuffle or a vote, and what each takes away.
struct Exchange {
  Bits values[32], results[32];
  unsigned sources[32];
};

// Works out the results of the lanes that have met. The last lane to arrive calls it.
using Combine = void (*)(Exchange&, unsigned lanes);

enum Scope { BLOCK, CLUSTER, GRID, SCOPES };

// The scheduler chooses the next thread, and the kernel's own code then switches to it.
struct Handover {
  Context *from, *to;
};

EMULATOR_EXPORT Handover arrive_at_barrier(Scope scope, bool vote);
EMULATOR_EXPORT Handover arrive_at_exchange(unsigned mask, Bits value, unsigned source, Combine);
EMULATOR_EXPORT Handover arrive_at_active_mask(unsigned line);
EMULATOR_EXPORT Handover pause();
EMULATOR_EXPORT extern const Exchange* exchange_of_warp;
EMULATOR_EXPORT extern unsigned thread_in_block;

// A thread that polls the same words again and again, while no thread writes, is deadlocked.
EMULATOR_EXPORT void note_poll(const volatile void* word);
EMULATOR_EXPORT void note_write();
// Where a `__shared__` variable of this block lies in another block of its cluster.
EMULATOR_EXPORT void* in_block_of_cluster(const void* variable, unsigned rank);
// A kernel calls these two as it starts, if it has __cluster_dims__ or __launch_bounds__.
EMULATOR_EXPORT void cluster_dims(unsigned x = 0, unsigned y = 1, unsigned z = 1);
EMULATOR_EXPORT void launch_bounds(unsigned threads, unsigned blocks = 0, unsigned cluster = 0);
// A counter that orders events. It says nothing about time.
EMULATOR_EXPORT Bits tick();
[[noreturn]] EMULATOR_EXPORT void fail(const char* format, ...);
// Ends a launch that has come to code which the emulator cannot run.
[[noreturn]] EMULATOR_EXPORT void refuse(unsigned number);
[[noreturn]] EMULATOR_EXPORT void refuse_undefined(const char* file, unsigned line, const char* what);

EMULATOR_INLINE void hand_over(Handover next) { switch_context(next.from, next.to); }
EMULATOR_INLINE unsigned lane() { return thread_in_block % 32; }

// Waits for all threads of the scope that have not exited.
EMULATOR_INLINE void barrier(Scope scope, bool vote = false) {
  hand_over(arrive_at_barrier(scope, vote));
}
EMULATOR_INLINE void cluster_barrier() { barrier(CLUSTER); }

// Waits for the lanes in `mask` that have not exited.
EMULATOR_INLINE Bits exchange(unsigned mask, Bits value, unsigned source, Combine combine) {
  hand_over(arrive_at_exchange(mask, value, source, combine));
  return exchange_of_warp->results[lane()];
}

// Lets other threads run, as before each access to a word that threads share.
__attribute__((noinline)) inline void let_others_run() { hand_over(pause()); }

}  // namespace emulator
