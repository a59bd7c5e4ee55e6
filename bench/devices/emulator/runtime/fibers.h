// A fiber is a stack on which one CUDA thread after another runs. A thread takes one when it first
// runs, so a kernel that never waits uses the same stack throughout.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "emulator/scheduler.h"

namespace emulator {

// A GPU thread may have 512 KiB of local memory. Only the pages that are used cost any memory.
constexpr size_t STACK_BYTES = 576 * 1024;
// Each guard page takes two of the 65,530 mappings that Linux allows a process by default.
constexpr unsigned GUARDED_STACKS = 16384;

inline char* map_memory(size_t bytes, int access = PROT_READ | PROT_WRITE) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, bytes, access, flags, -1, 0);
  if (start == MAP_FAILED) fail("the emulator ran out of host memory");
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return static_cast<char*>(start);
}

// It lies at the top of its own stack.
struct alignas(64) Fiber {
  Context context;
  Fiber *next_free, *made_before;
  char* guard_page;
};

class Fibers {
 public:
  explicit Fibers(void (*main)()) : main(main) {}

  Fiber* take() {
    if (!free) make();
    Fiber* fiber = free;
    free = fiber->next_free;
    return fiber;
  }

  void give_back(Fiber* fiber) {
    fiber->next_free = free;
    free = fiber;
  }

  // After a failure, fibers stand in the middle of the kernel, and their stacks may be damaged.
  void discard_all() {
    while (last) {
      char* start = last->guard_page;
      last = last->made_before;
      munmap(start, page + STACK_BYTES);
    }
    free = nullptr;
    count = 0;
  }

  bool guards(const Fiber* fiber, const void* address) const {
    return size_t(static_cast<const char*>(address) - fiber->guard_page) < page;
  }

 private:
  __attribute__((noinline)) void make() {
    char* start = map_memory(page + STACK_BYTES);
    if (count < GUARDED_STACKS) mprotect(start, page, PROT_NONE);
    // The tops differ within a page, or they would all fall into the same cache sets.
    char* top = start + page + STACK_BYTES - count++ * 320 % 3584;
    Fiber* fiber = reinterpret_cast<Fiber*>(top) - 1;
    *fiber = {{}, nullptr, last, start};
    prepare(fiber, start + page);
    give_back(last = fiber);
  }

#ifdef EMULATOR_INLINE_SWITCH
  void prepare(Fiber* fiber, char*) {
    fiber->context = {reinterpret_cast<void*>(main), reinterpret_cast<char*>(fiber) - 8};
  }
#else
  static inline Context maker;
  static inline Fiber* newest;
  static inline void (*newest_main)();

  static void first_steps() {
    switch_context(&newest->context, &maker);
    newest_main();
  }

  __attribute__((noipa)) void prepare(Fiber* fiber, char* bottom) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {bottom, 0, size_t(reinterpret_cast<char*>(fiber) - bottom)};
    makecontext(&context, first_steps, 0);
    newest = fiber;
    newest_main = main;
    if (!__builtin_setjmp(maker.words)) setcontext(&context);
  }
#endif

  void (*const main)();
  const size_t page = getpagesize();
  Fiber *free = nullptr, *last = nullptr;
  unsigned count = 0;
};

}  // namespace emulator
