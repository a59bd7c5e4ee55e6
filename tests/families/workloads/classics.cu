// The kernels with which CUDA is usually taught.
#include <cstdint>

#include "launchbench.cuh"

namespace samples {
template <int TILE>
__global__ void matmul(float* c, const float* a, const float* b, int inner, int columns) {
  __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
  const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < inner; start += TILE) {
    from_a[threadIdx.y][threadIdx.x] = a[row * inner + start + threadIdx.x];
    from_b[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * columns + column];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE; ++k) sum += from_a[threadIdx.y][k] * from_b[k][threadIdx.x];
    __syncthreads();
  }
  c[row * columns + column] = sum;
}
}  // namespace samples

__global__ void transpose(float* out, const float* in, int rows, int columns);

// Of each matrix in a batch, which is the grid's third dimension.
__global__ void transpose(float* out, const float* in, int rows, int columns) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  const int batch = blockIdx.z * rows * columns;
  if (row < rows && column < columns) out[batch + column * rows + row] = in[batch + row * columns + column];
}

static __global__ void histogram(std::uint32_t* bins, const std::uint8_t* data, unsigned count) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    atomicAdd(bins + data[i] / BIN_WIDTH, 1u);
}

#define DEFINE_AXPY(Type)                                                          \
  extern "C" __global__ void axpy_##Type(Type a, const Type* x, const Type* y, Type* z) { \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                           \
    z[i] = a * x[i] + y[i];                                                        \
  }
DEFINE_AXPY(float)
DEFINE_AXPY(double)

// Blocks take parts from a queue. The one that ends the last part adds them up, and leaves the
// counters as it found them.
enum { PART, TOTAL };
extern "C" __global__ void queued_sum(const float* x, float* parts, float* total, unsigned* counters,
                                      int count, launchbench::Tasks* tasks) {
  for (int part = atomicAdd(counters, 1); part < count; part = atomicAdd(counters, 1)) {
    const auto start = launchbench::begin_task();
    float sum = 0;
    for (int i = 0; i < 64; ++i) sum += x[64 * part + i];
    parts[part] = sum;
    launchbench::end_task(tasks, PART, part, start);
    __threadfence();
  }
  if (atomicAdd(counters + 1, 1) + 1 < gridDim.x) return;
  __threadfence();
  const auto start = launchbench::begin_task();
  float sum = 0;
  for (int part = 0; part < count; ++part) sum += __ldcg(parts + part);
  *total = sum;
  launchbench::end_task(tasks, TOTAL, 0, start);
#ifndef FORGETS_COUNTERS
  counters[0] = counters[1] = 0;
#endif
}
