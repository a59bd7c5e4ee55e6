// Holds a stream back while the host queues a batch behind it.
// Geometry: one thread. Bytes: two words of mapped host memory.
// Waits: for the host to set `open`, at most `patience_ns`; then it sets `expired` and ends.
#include "platform.cuh"

struct Gate {
  u32 open, expired;
};

KERNEL gate(Gate* flags, u64 patience_ns) {
  const u64 start_ns = clock_ns();
  while (!load_from_host(&flags->open)) {
    if (clock_ns() - start_ns > patience_ns) {
      flags->expired = 1;
      return;
    }
  }
}
