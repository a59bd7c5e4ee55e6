// The study's unfused row softmax: max, exponentiate into a temporary, sum, divide.
// Geometry: four launches, each one block of THREADS a row.
// Bytes: four reads and two writes of the matrix.
// Waits: none but the kernel boundaries.
#include "element.cuh"
#include "reduce.cuh"

KERNEL staged_max(const Element* x, float* row_max, int cols) {
  const Element* row = x + i64(blockIdx.x) * cols;
  float max = minus_infinity();
  for (int col = threadIdx.x; col < cols; col += THREADS) max = fmaxf(max, to_float(row[col]));
  max = reduce_block<Max, THREADS>(max);
  if (threadIdx.x == 0) row_max[blockIdx.x] = max;
}

KERNEL staged_exp(const Element* x, const float* row_max, float* exponentials, int cols) {
  const i64 start = i64(blockIdx.x) * cols;
  const float max = row_max[blockIdx.x];
  for (int col = threadIdx.x; col < cols; col += THREADS)
    exponentials[start + col] = expf(to_float(x[start + col]) - max);
}

KERNEL staged_sum(const float* exponentials, float* row_sum, int cols) {
  // One running sum over a row of millions would round its small terms away.
  constexpr int STRETCH = 256 * THREADS;
  const float* row = exponentials + i64(blockIdx.x) * cols;
  float sum = 0.0f;
  for (int first = 0; first < cols; first += STRETCH) {
    const int end = min(cols, first + STRETCH);
    float part = 0.0f;
    for (int col = first + threadIdx.x; col < end; col += THREADS) part += row[col];
    sum += part;
  }
  sum = reduce_block<Sum, THREADS>(sum);
  if (threadIdx.x == 0) row_sum[blockIdx.x] = sum;
}

KERNEL staged_divide(const float* exponentials, const float* row_sum, Element* y, int cols) {
  const i64 start = i64(blockIdx.x) * cols;
  const float sum = row_sum[blockIdx.x];
  for (int col = threadIdx.x; col < cols; col += THREADS)
    y[start + col] = to_element(exponentials[start + col] / sum);
}
