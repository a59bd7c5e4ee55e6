// Kernels as they are written for training and running transformers.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cuda/std/cstdint>
#include <cuda/std/limits>

#include "packs.cuh"

namespace cg = cooperative_groups;

// A warp normalises a row.
__global__ void layer_norm(float* __restrict__ out, const float* __restrict__ in,
                           const float* __restrict__ gain, int rows, int width) {
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  const int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  if (row >= rows) return;
  const float* x = in + row * width;
  float sum = 0, squares = 0;
  for (int i = warp.thread_rank(); i < width; i += warp.size()) sum += x[i];
  const float mean = cg::reduce(warp, sum, cg::plus<float>{}) / width;
  for (int i = warp.thread_rank(); i < width; i += warp.size()) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = rsqrtf(cg::reduce(warp, squares, cg::plus<float>{}) / width + 1e-5f);
  for (int i = warp.thread_rank(); i < width; i += warp.size())
    __stcs(out + row * width + i, (__ldcs(x + i) - mean) * scale * __ldg(gain + i));
}

// A block takes a row, and its warps meet in dynamic shared memory.
extern "C" __global__ void __launch_bounds__(256, 2) softmax(float* out, const float* in, int width) {
  extern __shared__ float of_warp[];
  const int warps = blockDim.x / warpSize;
  const float* x = in + blockIdx.x * width;
  float top = -cuda::std::numeric_limits<float>::infinity(), sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) top = fmaxf(top, x[i]);
  top = across_warp(top, [](float a, float b) { return max(a, b); });
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = top;
  __syncthreads();
  for (int w = 0; w < warps; ++w) top = fmaxf(top, of_warp[w]);
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += __expf(x[i] - top);
  sum = across_warp(sum, [](float a, float b) { return a + b; });
  if (threadIdx.x % 32 == 0) of_warp[warps + threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (int w = 0; w < warps; ++w) sum += of_warp[warps + w];
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    out[blockIdx.x * width + i] = __fdividef(expf(x[i] - top), sum);
}

namespace ops {

template <typename T, int COUNT>
__global__ void gelu(T* out, const T* in) {
  const int at = (blockIdx.x * blockDim.x + threadIdx.x) * COUNT;
  Pack<T, COUNT> pack = Pack<T, COUNT>::load(in + at);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const float x = (float)pack.values[i];
    pack.values[i] = (T)(0.5f * x * (1.0f + tanhf(0.7978845608f * fmaf(0.044715f * x * x, x, x))));
  }
  pack.store(out + at);
}

// A warp takes a row of weights, two at a time.
__global__ void matvec(float* out, const __nv_bfloat162* weights, const float2* x, int pairs) {
  cudaGridDependencySynchronize();
  const cuda::std::int64_t row = blockIdx.x * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int i = threadIdx.x; i < pairs; i += 32) {
    const float2 w = __bfloat1622float2(weights[row * pairs + i]);
    sum = fmaf(w.x, x[i].x, fmaf(w.y, x[i].y, sum));
  }
  for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(0xffffffff, sum, by);
  if (threadIdx.x == 0) out[row] = sum;
  cudaTriggerProgrammaticLaunchCompletion();
}

}  // namespace ops

extern "C" __global__ void residual(half2* x, const half2* update, half scale) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  x[at] = __hmax2(__hfma2(update[at], __half2half2(scale), x[at]), __float2half2_rn(0.0f));
}

struct Adam {
  float rate, decay_1, decay_2;
  int step;
};

extern "C" __global__ void adam(float* weights, float* m, float* v, const float* gradient,
                                const __grid_constant__ Adam settings, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    m[i] += (1 - settings.decay_1) * (gradient[i] - m[i]);
    v[i] += (1 - settings.decay_2) * (gradient[i] * gradient[i] - v[i]);
    const float mean = m[i] / (1 - powf(settings.decay_1, settings.step));
    weights[i] -= settings.rate * mean / (sqrtf(v[i] / (1 - pow(settings.decay_2, settings.step))) + 1e-8f);
  }
}

extern "C" __global__ void embedding_gradient(float* table, const __nv_bfloat16* gradient,
                                              const int* tokens) {
  atomicAdd(&table[tokens[blockIdx.x] * blockDim.x + threadIdx.x],
            __bfloat162float(gradient[blockIdx.x * blockDim.x + threadIdx.x]));
}
