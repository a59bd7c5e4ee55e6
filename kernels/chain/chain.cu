// One link of a chain: spins for `spin_ns`, and leaves its start and end as proof of its order.
// Geometry: one thread. Bytes: 16 written, none read, so an empty link waits for no memory.
// Waits: for the timer; with DEPENDENT_LAUNCH, first for the kernel before it in its stream.
#include "platform.cuh"

struct alignas(16) Span {
  u64 start_ns, end_ns;
};

KERNEL chain(Span* spans, int link, u64 spin_ns) {
  let_dependents_start();
  wait_for_prerequisite();
  const u64 start_ns = clock_ns();
  u64 now_ns = start_ns;
  while (now_ns - start_ns < spin_ns) now_ns = clock_ns();
  spans[link] = {start_ns, now_ns};
}
