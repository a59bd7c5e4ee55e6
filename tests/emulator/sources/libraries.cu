// Kernels that lean on CUDA's libraries and on inline PTX, as users' kernels do.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp8.h>
#include <mma.h>

#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;
using namespace nvcuda;

// Only the first `valid` threads have a value, so the block's last warp is partly filled.
extern "C" __global__ void cub_reduce(float* out, const float* in, int valid) {
  using Reduce = cub::BlockReduce<float, 160>;
  __shared__ Reduce::TempStorage storage;
  float value;
  if (threadIdx.x < valid) value = in[blockIdx.x * valid + threadIdx.x];
  const float sum = Reduce(storage).Sum(value, valid);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

extern "C" __global__ void cub_sort_and_scan(int* sorted, int* sums, const int* in, int count) {
  using Load = cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<int, 128, 4, cub::BLOCK_STORE_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  using Scan = cub::BlockScan<int, 128>;
  __shared__ union {
    Load::TempStorage load;
    Store::TempStorage store;
    Sort::TempStorage sort;
    Scan::TempStorage scan;
  } storage;
  int items[4];
  Load(storage.load).Load(in, items, count, 1 << 20);
  __syncthreads();
  Sort(storage.sort).Sort(items);
  __syncthreads();
  int totals[4];
  Scan(storage.scan).InclusiveSum(items, totals);
  __syncthreads();
  Store(storage.store).Store(sorted, items, count);
  __syncthreads();
  Store(storage.store).Store(sums, totals, count);
}

extern "C" __global__ void cub_histogram(unsigned* counts, const unsigned char* in) {
  using Histogram = cub::BlockHistogram<unsigned char, 128, 4, 256>;
  __shared__ Histogram::TempStorage storage;
  __shared__ unsigned bins[256];
  unsigned char items[4];
  cub::LoadDirectBlocked(threadIdx.x, in, items);
  Histogram(storage).Histogram(items, bins);
  __syncthreads();
  for (int at = threadIdx.x; at < 256; at += 128) counts[at] = bins[at];
}

// A team of 7 lanes goes through shared memory, and one of 8 through shuffles.
extern "C" __global__ void cub_teams(double* sums, double* scans, const double* in) {
  using Reduce = cub::WarpReduce<double, 7>;
  using Scan = cub::WarpScan<double, 8>;
  __shared__ Reduce::TempStorage reduce;
  __shared__ Scan::TempStorage scan[4];
  const int t = threadIdx.x;
  if (t < 7) {
    const double sum = Reduce(reduce).Sum(in[t]);
    if (t == 0) *sums = sum;
  }
  Scan(scan[t / 8]).InclusiveSum(in[t], scans[t]);
}

extern "C" __global__ void large_tiles(int* out, const int* in) {
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, in[threadIdx.x], cg::plus<int>());
}

extern "C" __global__ void group_copy(int* out, const int* in) {
  alignas(16) __shared__ int tile[128];
  const auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in + 128 * blockIdx.x, sizeof tile);
  cg::wait(block);
  out[128 * blockIdx.x + threadIdx.x] = tile[127 - threadIdx.x];
}

// With a size that is known to be aligned, libcu++ makes one bulk copy.
template <int ALIGNMENT>
__global__ void barrier_copy(int* out, const int* in) {
  alignas(16) __shared__ int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 128);
  block.sync();
  const cuda::aligned_size_t<ALIGNMENT> bytes(sizeof tile);
  cuda::memcpy_async(block, tile, in + 128 * blockIdx.x, bytes, barrier);
  barrier.arrive_and_wait();
  out[128 * blockIdx.x + threadIdx.x] = tile[127 - threadIdx.x];
}

// One block goes through all the tiles, with two in flight.
extern "C" __global__ void pipelined_copy(int* out, const int* in) {
  constexpr int TILES = 5;
  __shared__ int tiles[2][128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  if (blockIdx.x) return;
  const auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int used = 0, fetched = 0; used < TILES; ++used) {
    for (; fetched < TILES && fetched < used + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], in + 128 * fetched, sizeof *tiles, pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    out[128 * used + threadIdx.x] = tiles[used % 2][127 - threadIdx.x];
    pipeline.consumer_release();
  }
}

// Each block waits for its turn, and adds to what the block before it left.
extern "C" __global__ void take_turns(int* totals, int* turn) {
  cuda::atomic_ref<int, cuda::thread_scope_device> whose(*turn);
  if (threadIdx.x == 0)
    while (whose.load(cuda::memory_order_acquire) != blockIdx.x) __nanosleep(50);
  __syncthreads();
  totals[threadIdx.x] = 2 * totals[threadIdx.x] + blockIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) whose.store(blockIdx.x + 1, cuda::memory_order_release);
}

// C = A B + C, for a B that is stored by columns. The shared dimension is twice K.
template <class In, class Fragment, class Out, int M, int N, int K>
__global__ void fragments(Out* c, const In* a, const In* b) {
  wmma::fragment<wmma::matrix_a, M, N, K, Fragment, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Fragment, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Out> sum;
  wmma::load_matrix_sync(sum, c, N, wmma::mem_row_major);
  for (int k = 0; k < 2 * K; k += K) {
    wmma::load_matrix_sync(left, a + k, 2 * K);
    wmma::load_matrix_sync(right, b + k, 2 * K);
    wmma::mma_sync(sum, left, right, sum);
  }
  wmma::store_matrix_sync(c, sum, N, wmma::mem_row_major);
}

// C = A B, for A of 16 x 16 and B of 16 x 8, both stored by rows.
extern "C" __global__ void tensor_core(float* c, const __half* a, const __half* b) {
  alignas(16) __shared__ __half left[16][16], right[16][8];
  const int lane = threadIdx.x;
  const auto shared = [](const void* address) { return unsigned(__cvta_generic_to_shared(address)); };
  const auto copy = [&](void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared(to)), "l"(from));
  };
  copy(&left[0][0] + 8 * lane, a + 8 * lane);
  if (lane < 16) copy(right[lane], b + 8 * lane);
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
  unsigned x[4], y[2];
  float sum[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(shared(&left[lane % 16][lane / 16 * 8])));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(shared(right[lane % 16])));
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int at = 0; at < 4; ++at) c[(lane / 4 + at / 2 * 8) * 8 + lane % 4 * 2 + at % 2] = sum[at];
}

template <class Narrow>
__global__ void through_fp8(float* values) {
  values[threadIdx.x] = float(Narrow(values[threadIdx.x]));
}

template <class Real>
__global__ void math_library(Real* out, const Real* in) {
  const Real x = in[threadIdx.x];
  const Real results[] = {sin(x),   cos(1e6f * x), tan(x),        exp(x),   log(x),
                          log1p(x), pow(x, x),     cbrt(x),       erfc(x),  lgamma(x + 2),
                          atan(x),  sinh(x),       fmod(100 * x, Real(3)), rsqrt(x), 1 / x};
  for (int at = 0; at < 15; ++at) out[at * blockDim.x + threadIdx.x] = results[at];
}

struct Shape {
  __device__ virtual int area(int side) const = 0;
};
struct Square : Shape {
  __device__ int area(int side) const override { return side * side; }
};
struct Triangle : Shape {
  __device__ int area(int side) const override { return side * side / 2; }
};
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int negated(int n) { return -n; }
__device__ int (*functions[])(int) = {fibonacci, negated};

extern "C" __global__ void calls(int* out) {
  const int t = threadIdx.x;
  const Square square;
  const Triangle triangle;
  const Shape* const volatile shape = t % 3 ? static_cast<const Shape*>(&square) : &triangle;
  out[t] = shape->area(t) + 1000 * functions[t % 2](t % 12);
}

// The two halves of the warp reach different instructions, which exchange values all the same.
extern "C" __global__ void shuffle_in_two_branches(int* out) {
  const int t = threadIdx.x;
  if (t < 16) {
    out[t] = __shfl_sync(~0u, 3 * t, t + 16);
  } else {
    out[t] = 100 + __shfl_sync(~0u, -t, t - 16);
  }
}
