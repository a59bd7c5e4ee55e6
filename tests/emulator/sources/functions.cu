// Calls the intrinsics one at a time, so that each can be compared with its definition.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

template <class T>
__global__ void shuffles(T* out, const T* in, int by, int width) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_sync(~0u, in[lane], lane + by, width);
  out[32 + lane] = __shfl_up_sync(~0u, in[lane], by, width);
  out[64 + lane] = __shfl_down_sync(~0u, in[lane], by, width);
  out[96 + lane] = __shfl_xor_sync(~0u, in[lane], by, width);
}

// Every third lane takes one branch, and the others another, each with its own mask.
extern "C" __global__ void votes(int* out, const int* in) {
  const int lane = threadIdx.x, value = in[lane];
  const unsigned thirds = __ballot_sync(~0u, lane % 3 == 0);
  int* own = out + 9 * lane;
  unsigned mask;
  if (lane % 3 == 0) {
    mask = __activemask();
  } else {
    mask = ~thirds;
    __syncwarp(mask);
  }
  int are_equal;
  own[0] = __ballot_sync(mask, value > 0);
  own[1] = __any_sync(mask, value > 2);
  own[2] = __all_sync(mask, value > -3);
  own[3] = __match_any_sync(mask, value);
  own[4] = __match_all_sync(mask, lane % 3, &are_equal);
  own[5] = __reduce_add_sync(mask, value);
  own[6] = __reduce_min_sync(mask, value);
  own[7] = __reduce_max_sync(mask, unsigned(value));
  own[8] = __shfl_sync(mask, value, __ffs(mask) - 1);
}

extern "C" __global__ void block_votes(int* out) {
  int* own = out + 4 * threadIdx.x;
  own[0] = __syncthreads_count(threadIdx.x % 7 == 0);
  own[1] = __syncthreads_and(threadIdx.x != 50);
  own[2] = __syncthreads_or(threadIdx.x == 50);
  own[3] = __syncthreads_and(2);
}

extern "C" __global__ void tiles(int* out, const int* in) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  const int at = cg::this_thread_block().thread_rank(), value = in[at];
  int* own = out + 6 * at;
  own[0] = cg::reduce(tile, value, cg::greater<int>());
  own[1] = cg::exclusive_scan(tile, value);
  own[2] = tile.shfl_xor(value, 3);
  own[3] = tile.ballot(value % 2);
  own[4] = tile.meta_group_rank();
  own[5] = cg::reduce(cg::labeled_partition(tile, value % 2), value, cg::plus<int>());
}

extern "C" __global__ void atomics(int* words, unsigned* counts, double* sum, __half* halves,
                                   const int* in) {
  const int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  atomicSub(words, value);
  atomicMin(words + 1, value);
  atomicMax_system(words + 2, value);
  atomicAnd(words + 3, value | 0x555);
  atomicOr(words + 4, value & 0x555);
  atomicXor(words + 5, value);
  while (atomicCAS(words + 6, 0, 1) != 0) {}
  const int seen = words[7];
  __threadfence();
  words[7] = seen + 1;
  __threadfence();
  atomicExch(words + 6, 0);
  atomicInc(counts, 6);
  atomicDec(counts + 1, 6);
  atomicAdd(sum, value);
  atomicAdd(halves, __int2half_rn(1));
}

extern "C" __global__ void narrow(__half* halves, __nv_bfloat16* brains, const float* in, int count) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  const float x = in[at];
  halves[at] = x, halves[count + at] = __float2half_rz(x);
  halves[2 * count + at] = __float2half_ru(x), halves[3 * count + at] = __float2half_rd(x);
  brains[at] = x, brains[count + at] = __float2bfloat16_rz(x);
  brains[2 * count + at] = __float2bfloat16_ru(x), brains[3 * count + at] = __float2bfloat16_rd(x);
}

template <class T>
__global__ void arithmetic(float* out, const T* first, const T* second) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  const T a = first[at], b = second[at];
  const T results[] = {a, a + b, a - b, a * b, a / b, -a, __hmin(a, b), hsqrt(a), T(a < b), T(a != b)};
  for (int i = 0; i < 10; ++i) out[10 * at + i] = results[i];
}

#ifdef FORMULAS
extern "C" __global__ void formulas(double* out, const float* in) {
  const float x = in[threadIdx.x];
  const int n = __float_as_int(x);
  const double results[] = {FORMULAS};
  for (int i = 0; i < sizeof results / sizeof(double); ++i)
    out[i * blockDim.x + threadIdx.x] = results[i];
}
#endif
