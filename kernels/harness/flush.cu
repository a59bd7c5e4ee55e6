// Empties L2 by reading a buffer larger than it. Writing one instead would leave dirty lines, and
// the timed kernel would pay for their write-back.
// Geometry: a thread for each 16 bytes. Bytes: the buffer, read once. Waits: none.
#include "platform.cuh"

KERNEL flush(uint4* buffer) {
  uint4* own = buffer + i64(blockIdx.x) * THREADS + threadIdx.x;
  const uint4 words = load_vector(own);
  // The buffer holds ones, so nothing is stored, but the compiler has to keep the load.
  if (RARELY((words.x | words.y | words.z | words.w) == 0)) own->x = 1;
}
