// The steps `zero` and `copy` of a user's variant: sets `bytes` bytes of `target` to those of
// `source`, or to zero if `source` is null.
// Geometry: a thread for each 16 bytes. Bytes: one write, and one read of a source. Waits: none.
#include "launchbench.cuh"

extern "C" __global__ void fill_bytes(LAUNCHBENCH_STAMPS char* target, const char* source,
                                      long long bytes) {
  LAUNCHBENCH_ENTER
  const long long first = 16 * (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x);
  const size_t addresses = reinterpret_cast<size_t>(target) | reinterpret_cast<size_t>(source);
  if (addresses % 16 == 0 && first + 16 <= bytes) {
    *reinterpret_cast<uint4*>(target + first) =
        source ? *reinterpret_cast<const uint4*>(source + first) : uint4{0, 0, 0, 0};
    return;
  }
  for (long long at = first; at < first + 16 && at < bytes; ++at)
    target[at] = source ? source[at] : 0;
}
