// Kernels of the kind that a small training program has.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "common.cuh"
namespace cg = cooperative_groups;

__global__ void layernorm(float* __restrict__ out, float* __restrict__ mean, float* __restrict__ rstd,
                          const float* __restrict__ inp, const float* __restrict__ weight, int N, int C) {
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  if (row >= N) return;
  const float* x = inp + row * C;
  float sum = 0, squares = 0;
  for (int i = warp.thread_rank(); i < C; i += warp.size()) sum += x[i];
  const float m = cg::reduce(warp, sum, cg::plus<float>{}) / C;
  for (int i = warp.thread_rank(); i < C; i += warp.size()) squares += (x[i] - m) * (x[i] - m);
  const float s = rsqrtf(cg::reduce(warp, squares, cg::plus<float>{}) / C + 1e-5f);
  if (warp.thread_rank() == 0) mean[row] = m, rstd[row] = s;
  for (int i = warp.thread_rank(); i < C; i += warp.size())
    __stcs(out + row * C + i, s * (__ldcs(x + i) - m) * weight[i]);
}
