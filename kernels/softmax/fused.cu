// The study's fused row softmax. A thread works through SLOTS registers whatever the width.
// Geometry: one block of THREADS a row, so at most THREADS * SLOTS columns.
// Bytes: one read and one write of the matrix.
// Waits: block barriers only.
#include "element.cuh"
#include "reduce.cuh"

KERNEL fused(const Element* x, Element* y, int cols) {
  const i64 start = i64(blockIdx.x) * cols;
  float values[SLOTS];
  float max = minus_infinity();
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    const int col = slot * THREADS + threadIdx.x;
    values[slot] = col < cols ? to_float(x[start + col]) : minus_infinity();
    max = fmaxf(max, values[slot]);
  }
  max = reduce_block<Max, THREADS>(max);

  float sum = 0.0f;
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    values[slot] = slot * THREADS + threadIdx.x < cols ? expf(values[slot] - max) : 0.0f;
    sum += values[slot];
  }
  sum = reduce_block<Sum, THREADS>(sum);

#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    const int col = slot * THREADS + threadIdx.x;
    if (col < cols) y[start + col] = to_element(values[slot] / sum);
  }
}
