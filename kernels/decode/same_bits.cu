// Counts the words in which two arrays differ, so that long runs of launches can be compared
// without the host. Geometry: any grid. Bytes: one read of each array. Waits: none.
#include "platform.cuh"

KERNEL same_bits(const u32* found, const u32* expected, int count, u32* differences) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    if (found[at] != expected[at]) atomicAdd(differences, 1u);
}
