// Copies x to y: the floor for any kernel that reads and writes each element once.
// Geometry: blocks of THREADS, each thread moving VECTORS 16-byte vectors.
// Bytes: one read and one write.
// Waits: none.
#include "platform.cuh"

KERNEL __launch_bounds__(THREADS) copy(const char* x, char* y, i64 bytes) {
  constexpr int STRIDE = 16 * THREADS;
  const i64 first = i64(blockIdx.x) * STRIDE * VECTORS + 16 * threadIdx.x;
  const i64 vectors_end = bytes & ~i64(15);
  uint4 held[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i)
    if (first + STRIDE * i < vectors_end) held[i] = load_vector(x + first + STRIDE * i);
  const i64 loose = vectors_end + threadIdx.x;
  if (blockIdx.x == 0 && loose < bytes) y[loose] = x[loose];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i)
    if (first + STRIDE * i < vectors_end) store_vector(y + first + STRIDE * i, held[i]);
}
