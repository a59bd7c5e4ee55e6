// Runs a grid on one OS thread: each CUDA thread is a fiber, and a seeded generator picks which
// block and warp runs next and for how long. Memory is sequentially consistent, so a missing
// barrier shows but a missing fence does not.
#include "scheduler.h"

#include <link.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {

const Position* current;

namespace {

constexpr unsigned WARP = 32;
// Not a power of two, or the tops of all stacks would fall into the same cache sets.
constexpr size_t STACK_BYTES = 32 * 1024 + 192;
// Far more fruitless turns than any bounded wait in the kernels takes.
constexpr unsigned long STALLS_PER_WARP = 20000;

struct Rendezvous {
  unsigned live = 0, arrived = 0, generation = 0;

  bool release_if_complete() {
    if (arrived == 0 || arrived < live) return false;
    arrived = 0;
    ++generation;
    return true;
  }
};

struct Warp : Rendezvous {
  // Two sets: a lane can bring its next value before the others have read the last.
  unsigned values[2][WARP] = {};
};

struct Block;

struct Fiber {
  void* resume[5];
  Position position;
  Block* block;
  Warp* warp;
  const Rendezvous* waits_at;
  unsigned generation_seen;
  bool exited;
  std::unique_ptr<char[]> stack{new char[STACK_BYTES]};

  bool can_run() const { return !exited && (!waits_at || waits_at->generation != generation_seen); }
};

struct Block : Rendezvous {
  std::vector<Fiber*> threads;
  std::vector<Warp> warps;
  std::vector<char> shared;
  Block* first_of_cluster;
  Rendezvous cluster;  // used in the first block alone
};

struct SharedMemory {
  char* start;
  size_t bytes;
};

using Entry = void (*)(void**);

std::vector<std::unique_ptr<Fiber>> pool;
void* scheduler_resume[5];
Fiber* running;
Entry entry;
void** arguments;
const char* failure;
SharedMemory shared;
unsigned long stalls;
bool polled;
unsigned long long ticks;

// swapcontext makes a system call on every switch; the builtins only swap registers. `noipa`
// stops callers from assuming that any scratch register survives.
[[noreturn]] __attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_stacks(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void yield() { switch_stacks(running->resume, scheduler_resume); }

void meet(Rendezvous& point) {
  running->waits_at = &point;
  running->generation_seen = point.generation;
  ++point.arrived;
  point.release_if_complete();
  yield();
  running->waits_at = nullptr;
}

void fiber_main() {
  for (;;) {
    yield();
    entry(arguments);
    running->exited = true;
    Block* block = running->block;
    Rendezvous* points[] = {running->warp, block, &block->first_of_cluster->cluster};
    for (Rendezvous* point : points) {
      --point->live;
      point->release_if_complete();
    }
    stalls = 0;
  }
}

__attribute__((noipa)) void start_fiber(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.get(), 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  running = &fiber;
  if (!__builtin_setjmp(scheduler_resume)) setcontext(&context);
}

// `__shared__` variables are the kernel library's only thread-local data, so they lie together in
// its TLS segment, which is swapped whenever another block takes over.
SharedMemory find_shared_memory(char* anchor) {
  SharedMemory found{anchor, 0};
  const auto visit = [](dl_phdr_info* library, size_t, void* result) {
    SharedMemory& found = *static_cast<SharedMemory*>(result);
    char* start = static_cast<char*>(library->dlpi_tls_data);
    for (int i = 0; start && i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      const bool holds_anchor = start <= found.start && found.start < start + segment.p_memsz;
      if (segment.p_type == PT_TLS && holds_anchor) {
        found = {start, segment.p_memsz};
        return 1;
      }
    }
    return 0;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

class Grid {
 public:
  // Blocks are dispatched a cluster at a time. An ordinary block is a cluster of one.
  Grid(unsigned blocks, unsigned threads, unsigned cluster, unsigned resident, unsigned sms,
       unsigned seed)
      : blocks(blocks), threads(threads), cluster(cluster), sms(sms), random(seed),
        order(blocks / cluster),
        slots(std::max(1u, std::min(blocks, resident) / cluster) * cluster) {
    // GPUs dispatch in order but CUDA does not promise it, so some launches go another way.
    std::iota(order.begin(), order.end(), 0u);
    if (seed % 4 == 2) std::reverse(order.begin(), order.end());
    if (seed % 4 == 3) std::shuffle(order.begin(), order.end(), random);
    while (pool.size() < slots.size() * threads)
      start_fiber(*pool.emplace_back(std::make_unique<Fiber>()));
  }

  void run() {
    std::vector<unsigned> busy;  // the first slots of resident clusters
    for (unsigned slot = 0; slot < slots.size(); slot += cluster)
      if (dispatch(slot)) busy.push_back(slot);
    const unsigned long stall_limit = STALLS_PER_WARP * slots.size() * slots[0].warps.size();
    stalls = 0;
    while (!busy.empty() && !failure) {
      const unsigned pick = random() % busy.size();
      Block& block = slots[busy[pick] + random() % cluster];
      std::memcpy(shared.start, block.shared.data(), shared.bytes);
      run_block_awhile(block);
      std::memcpy(block.shared.data(), shared.start, shared.bytes);
      const bool has_ended = block.first_of_cluster->cluster.live == 0;
      if (has_ended && !dispatch(busy[pick])) busy.erase(busy.begin() + pick);
      if (stalls > stall_limit) failure = "deadlock: every resident thread waits and none writes";
    }
  }

 private:
  bool dispatch(unsigned first_slot) {
    if (dispatched == order.size()) return false;
    slots[first_slot].cluster.live = cluster * threads;
    for (unsigned rank = 0; rank < cluster; ++rank) {
      slots[first_slot + rank].first_of_cluster = &slots[first_slot];
      start_block(first_slot + rank, order[dispatched] * cluster + rank);
    }
    ++dispatched;
    return true;
  }

  void start_block(unsigned slot, unsigned number) {
    Block& block = slots[slot];
    block.live = threads;
    block.shared.assign(shared.bytes, '\xff');  // NaN to whoever reads before writing
    block.warps.assign((threads + WARP - 1) / WARP, Warp{});
    block.threads.resize(threads);
    for (unsigned thread = 0; thread < threads; ++thread) {
      Fiber& fiber = *(block.threads[thread] = pool[slot * threads + thread].get());
      fiber.position = {{thread}, {number}, {threads}, {blocks}, slot % sms};
      fiber.block = &block;
      fiber.warp = &block.warps[thread / WARP];
      fiber.waits_at = nullptr;
      fiber.exited = false;
      ++fiber.warp->live;
    }
  }

  // Turns vary from one step to hundreds, so that blocks and warps get far ahead of each other.
  void run_block_awhile(Block& block) {
    for (unsigned turns = 1u << random() % 9; turns > 0 && block.live > 0; --turns) {
      const unsigned warp = random() % block.warps.size();
      polled = false;
      bool ran = true;
      for (unsigned steps = 1u << random() % 6; steps > 0 && ran && !polled; --steps)
        ran = step_warp(block, warp);
      if (failure) return;
      if (polled || !ran) ++stalls;
      if (polled && random() % 2) return;
    }
  }

  bool step_warp(Block& block, unsigned warp) {
    const unsigned lane_order = random() % WARP;
    bool ran = false;
    for (unsigned lane = 0; lane < WARP && !failure; ++lane) {
      const unsigned thread = warp * WARP + (lane ^ lane_order);
      if (thread >= threads || !block.threads[thread]->can_run()) continue;
      running = block.threads[thread];
      current = &running->position;
      switch_stacks(scheduler_resume, running->resume);
      ran = true;
    }
    return ran;
  }

  const unsigned blocks, threads, cluster, sms;
  std::mt19937 random;
  std::vector<unsigned> order;
  std::vector<Block> slots;
  size_t dispatched = 0;
};

}  // namespace

void block_barrier() {
  meet(*running->block);
  stalls = 0;
}

void cluster_barrier() {
  meet(running->block->first_of_cluster->cluster);
  stalls = 0;
}

void* in_block_of_cluster(void* variable, unsigned rank) {
  Block& block = running->block->first_of_cluster[rank];
  if (&block == running->block) return variable;
  return block.shared.data() + (static_cast<char*>(variable) - shared.start);
}

const unsigned* warp_exchange(unsigned value) {
  Warp& warp = *running->warp;
  unsigned* values = warp.values[warp.generation % 2];
  if (warp.arrived == 0) std::fill_n(values, WARP, 0u);
  values[running->position.thread.x % WARP] = value;
  meet(warp);
  return values;
}

void before_poll() {
  polled = true;
  yield();
}

void before_write() {
  yield();
  stalls = 0;
}

unsigned long long tick() { return ++ticks; }

void fail(const char* reason) {
  failure = reason;
  jump(scheduler_resume);
}

// Returns null, or why the launch failed.
extern "C" EXPORTED const char* run_grid(
    Entry kernel, void** kernel_arguments, char* (*shared_anchor)(), unsigned blocks,
    unsigned threads, unsigned cluster, unsigned resident, unsigned sms, unsigned seed) {
  entry = kernel;
  arguments = kernel_arguments;
  failure = nullptr;
  shared = find_shared_memory(shared_anchor());
  Grid(blocks, threads, cluster, resident, sms, seed).run();
  if (failure) pool.clear();  // the fibers stopped inside the kernel
  return failure;
}

}  // namespace emulator
