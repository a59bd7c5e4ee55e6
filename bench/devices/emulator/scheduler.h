// What an emulated kernel may ask of the scheduler.
#pragma once

#define EXPORTED __attribute__((visibility("default")))

namespace emulator {

struct Index {
  unsigned x;  // plans launch one-dimensional grids
};

struct Position {
  Index thread, block, block_size, grid_size;
  unsigned sm;
};

EXPORTED extern const Position* current;

// Waits for the block's live threads.
EXPORTED void block_barrier();
// Waits for the cluster's live threads.
EXPORTED void cluster_barrier();
// Where a `__shared__` variable of this block lies in another block of its cluster.
EXPORTED void* in_block_of_cluster(void* variable, unsigned rank);
// Waits for the warp's live lanes and returns what each brought; zero for lanes that have exited.
EXPORTED const unsigned* warp_exchange(unsigned value);
// Lets other threads run before a read or a write of a word that blocks share.
EXPORTED void before_poll();
EXPORTED void before_write();
// A counter that orders events. It says nothing about time.
EXPORTED unsigned long long tick();
[[noreturn]] EXPORTED void fail(const char* reason);

}  // namespace emulator
