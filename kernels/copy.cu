// Copies x to y: the floor for any kernel that reads and writes each element once.
// Geometry: blocks of THREADS, each thread moving VECTORS 16-byte vectors.
// Bytes: one read and one write.
// Waits: none.
#include "platform.cuh"

KERNEL __launch_bounds__(THREADS) copy(const float* x, float* y, i64 elements) {
  const i64 first = 4 * (i64(blockIdx.x) * THREADS * VECTORS + threadIdx.x);
  const i64 vectors_end = elements & ~i64(3);
  float4 held[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i)
    if (first + 4 * THREADS * i < vectors_end) held[i] = load_vector(x + first + 4 * THREADS * i);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i)
    if (first + 4 * THREADS * i < vectors_end) store_vector(y + first + 4 * THREADS * i, held[i]);
  const i64 loose = vectors_end + threadIdx.x;
  if (blockIdx.x == 0 && loose < elements) y[loose] = x[loose];
}
