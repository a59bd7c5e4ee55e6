// More kernels of a training program, which need no cooperative groups.
#include "common.cuh"

KERNEL gelu(float* out, const float* inp, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 0.5f * inp[i] * (1 + tanhf(GELU_SCALE * (inp[i] + 0.044715f * inp[i] * inp[i] * inp[i])));
}

// A warp for each row. It also finds the place of the largest element.
KERNEL softmax(float* out, int32_t* best, const float* inp, int columns) {
  const float* x = inp + blockIdx.x * columns;
  float most = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < columns; i += 32) most = fmaxf(most, x[i]);
  for (int step = 16; step; step >>= 1) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
  for (int i = threadIdx.x; i < columns; i += 32) sum += expf(x[i] - most);
  for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(~0u, sum, step);
  for (int i = threadIdx.x; i < columns; i += 32) {
    out[blockIdx.x * columns + i] = expf(x[i] - most) / fmaxf(sum, FLT_MIN);
    if (x[i] == most) best[blockIdx.x] = i;
  }
}

KERNEL embedding_backward(float* table, const int* tokens, const float* gradient, int width) {
  atomicAdd(&table[tokens[blockIdx.x] * width + threadIdx.x], gradient[blockIdx.x * width + threadIdx.x]);
}

struct Adam {
  float rate, beta;
  int n;
};

KERNEL momentum(float* weights, float* average, const float* gradient, Adam settings) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= settings.n) return;
  average[i] = settings.beta * average[i] + (1 - settings.beta) * gradient[i];
  weights[i] -= settings.rate * average[i];
}

template __global__ void residual<floatX>(floatX*, const floatX* __restrict__, size_t);
