// The gated half of a transformer's MLP for one token: y = silu(G h) * (U h), with h = rmsnorm(x).
// x and its scale have `width` elements. The fp16 matrices G and U have `rows` rows of that width.
// The variant `separate` launches rmsnorm, matvec twice, and gate. `fused` is one kernel.
#include <cuda_fp16.h>

constexpr int WARP = 32;

__device__ float warp_sum(float value) {
  for (int offset = WARP / 2; offset > 0; offset /= 2)
    value += __shfl_xor_sync(0xffffffff, value, offset);
  return value;
}

// The whole block calls this. It leaves the normalised x in `out`.
__device__ void normalise(const float* x, const float* scale, float* out, int width) {
  __shared__ float sums[WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += x[i] * x[i];
  squares = warp_sum(squares);
  if (lane == 0) sums[warp] = squares;
  __syncthreads();
  squares = warp_sum(lane < blockDim.x / WARP ? sums[lane] : 0.0f);
  const float factor = rsqrtf(squares / width + 1e-5f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[i] = x[i] * factor * scale[i];
}

// One warp calls this for one row. The width must be even.
__device__ float dot(const half* matrix, int row, const float* h, int width) {
  const half2* pairs = reinterpret_cast<const half2*>(matrix + size_t(row) * width);
  float sum = 0;
  for (int i = threadIdx.x % WARP; i < width / 2; i += WARP) {
    const float2 weights = __half22float2(pairs[i]);
    sum += weights.x * h[2 * i] + weights.y * h[2 * i + 1];
  }
  return warp_sum(sum);
}

__device__ float gated(float gate, float up) { return gate / (1 + expf(-gate)) * up; }

__device__ int row_of_warp() { return (blockIdx.x * blockDim.x + threadIdx.x) / WARP; }

extern "C" __global__ void rmsnorm(const float* x, const float* scale, float* h, int width) {
  normalise(x, scale, h, width);
}

extern "C" __global__ void matvec(const half* __restrict__ matrix, const float* __restrict__ h,
                                  float* __restrict__ out, int rows, int width) {
  const int row = row_of_warp();
  if (row >= rows) return;
  const float sum = dot(matrix, row, h, width);
  if (threadIdx.x % WARP == 0) out[row] = sum;
}

extern "C" __global__ void gate(const float* g, const float* u, float* y, int rows) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) y[row] = gated(g[row], u[row]);
}

// Every block normalises x for itself, in shared memory, so no block waits for another.
extern "C" __global__ void fused(const float* x, const float* scale, const half* gate_weights,
                                 const half* up_weights, float* y, int rows, int width) {
  extern __shared__ float h[];
  normalise(x, scale, h, width);
  __syncthreads();
  const int row = row_of_warp();
  if (row >= rows) return;
  const float g = dot(gate_weights, row, h, width), u = dot(up_weights, row, h, width);
  if (threadIdx.x % WARP == 0) y[row] = gated(g, u);
}
