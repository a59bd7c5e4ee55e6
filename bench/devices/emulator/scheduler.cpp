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
    for (Rendezvous* point : std::initializer_list<Rendezvous*>{running->warp, running->block}) {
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
      if (segment.p_type == PT_TLS && start <= found.start && found.start < start + segment.p_memsz) {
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
  Grid(unsigned blocks, unsigned threads, unsigned resident, unsigned sms, unsigned seed,
       SharedMemory shared)
      : threads(threads), sms(sms), shared(shared), random(seed), order(blocks),
        slots(std::min(blocks, resident)) {
    // GPUs dispatch in order but CUDA does not promise it, so some launches go another way.
    std::iota(order.begin(), order.end(), 0u);
    if (seed % 4 == 2) std::reverse(order.begin(), order.end());
    if (seed % 4 == 3) std::shuffle(order.begin(), order.end(), random);
    while (pool.size() < slots.size() * threads)
      start_fiber(*pool.emplace_back(std::make_unique<Fiber>()));
  }

  void run() {
    std::vector<unsigned> busy(slots.size());
    std::iota(busy.begin(), busy.end(), 0u);
    for (unsigned slot : busy) dispatch(slot);
    const unsigned long stall_limit = STALLS_PER_WARP * slots.size() * slots[0].warps.size();
    stalls = 0;
    while (!busy.empty() && !failure) {
      const unsigned pick = random() % busy.size();
      Block& block = slots[busy[pick]];
      std::memcpy(shared.start, block.shared.data(), shared.bytes);
      run_block_awhile(block);
      std::memcpy(block.shared.data(), shared.start, shared.bytes);
      if (block.live == 0 && !dispatch(busy[pick])) busy.erase(busy.begin() + pick);
      if (stalls > stall_limit) failure = "deadlock: every resident thread waits and none writes";
    }
  }

 private:
  bool dispatch(unsigned slot) {
    if (dispatched == order.size()) return false;
    Block& block = slots[slot];
    block.live = threads;
    block.shared.assign(shared.bytes, '\xff');  // NaN to whoever reads before writing
    block.warps.assign((threads + WARP - 1) / WARP, Warp{});
    block.threads.resize(threads);
    for (unsigned thread = 0; thread < threads; ++thread) {
      Fiber& fiber = *(block.threads[thread] = pool[slot * threads + thread].get());
      fiber.position = {{thread}, {order[dispatched]}, {threads}, {unsigned(order.size())}, slot % sms};
      fiber.block = &block;
      fiber.warp = &block.warps[thread / WARP];
      fiber.waits_at = nullptr;
      fiber.exited = false;
      ++fiber.warp->live;
    }
    ++dispatched;
    return true;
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

  const unsigned threads, sms;
  const SharedMemory shared;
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
extern "C" EXPORTED const char* run_grid(Entry kernel, void** kernel_arguments, char* (*shared_anchor)(),
                                         unsigned blocks, unsigned threads, unsigned resident,
                                         unsigned sms, unsigned seed) {
  entry = kernel;
  arguments = kernel_arguments;
  failure = nullptr;
  Grid(blocks, threads, resident, sms, seed, find_shared_memory(shared_anchor())).run();
  if (failure) pool.clear();  // the fibers stopped inside the kernel
  return failure;
}

}  // namespace emulator
