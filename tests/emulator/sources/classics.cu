// Kernels as they are written in courses and samples, and for CuPy's RawKernel.
#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>

namespace cg = cooperative_groups;

// NVRTC has no <stdint.h>, so people write this.
#ifdef __CUDACC_RTC__
typedef long long int64_t;
#endif

template <int TILE>
__global__ void matmul(float* c, const float* a, const float* b, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE + 1];
  const int row = blockIdx.y * TILE + threadIdx.y, col = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (int k0 = 0; k0 < n; k0 += TILE) {
    left[threadIdx.y][threadIdx.x] = a[row * n + k0 + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(k0 + threadIdx.y) * n + col];
    __syncthreads();
    for (int k = 0; k < TILE; ++k) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  c[row * n + col] = sum;
}

template <class T>
struct Scratch {
  __device__ operator T*() {
    extern __shared__ __align__(8) unsigned char bytes[];
    return reinterpret_cast<T*>(bytes);
  }
};

// The last warp counts on running in lockstep.
template <class T>
__global__ void tree_sum(T* sums, const T* values) {
  T* part = Scratch<T>();
  const unsigned t = threadIdx.x;
  part[t] = values[blockIdx.x * blockDim.x + t];
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 32; half /= 2) {
    if (t < half) part[t] += part[t + half];
    __syncthreads();
  }
  if (t < 32) {
    volatile T* shared = part;
    for (int half = 32; half > 0; half /= 2) shared[t] += shared[t + half];
  }
  if (t == 0) sums[blockIdx.x] = part[0];
}

__constant__ float WEIGHTS[2] = {0.25f, 0.125f};

extern "C" {

__global__ void stencil(double* out, const double* in, int nx, int ny, int nz) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= nx || y >= ny || z >= nz) return;
  const auto at = [=](int i, int j, int k) {
    return in[(int64_t((k + nz) % nz) * ny + (j + ny) % ny) * nx + (i + nx) % nx];
  };
  const double around = at(x - 1, y, z) + at(x + 1, y, z) + at(x, y - 1, z) + at(x, y + 1, z) +
                        at(x, y, z - 1) + at(x, y, z + 1);
  out[(z * ny + y) * nx + x] = WEIGHTS[0] * at(x, y, z) + WEIGHTS[1] * around;
}

__global__ void histogram(unsigned* counts, const unsigned char* bytes, int count) {
  static __shared__ unsigned own[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) own[i] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    atomicInc(&own[bytes[i]], ~0u);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(counts + i, own[i]);
}

__device__ unsigned finished = 0;

// The last block to finish adds up the others' sums.
__global__ void single_pass_sum(int* total, volatile int* sums, const int* values) {
  const int sum = __reduce_add_sync(~0u, values[blockIdx.x * 32 + threadIdx.x]);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
  __threadfence();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1))
    return;
  for (int i = threadIdx.x; i < gridDim.x; i += 32) atomicAdd(total, sums[i]);
}

// One atomic claims the places of all lanes that keep their value.
__global__ void keep_positive(int* kept, int* count, const int* values) {
  const int value = values[blockIdx.x * blockDim.x + threadIdx.x];
  if (value > 0) {
    cg::coalesced_group keepers = cg::coalesced_threads();
    int first = 0;
    if (keepers.thread_rank() == 0) first = atomicAdd(count, keepers.size());
    kept[keepers.shfl(first, 0) + keepers.thread_rank()] = value;
  }
}

// Each block waits for the sum of all before it, and so counts on blocks starting in order.
__global__ void chained_scan(int* out, volatile long long* carried, const int* values) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int at = blockIdx.x * 32 + threadIdx.x, own = cg::inclusive_scan(warp, values[at]);
  long long before = 0;
  if (threadIdx.x == 31) {
    if (blockIdx.x > 0) while ((before = carried[blockIdx.x - 1]) < 0) {}
    carried[blockIdx.x] = before + own;
  }
  out[at] = own + warp.shfl(before, 31);
}

__global__ void rotate_with_grid_sync(int* a, int* b, int rounds) {
  cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < rounds; ++round) {
    b[(grid.thread_rank() + 70) % grid.size()] = a[grid.thread_rank()];
    grid.sync();
    a[grid.thread_rank()] = b[grid.thread_rank()] + 1;
    cg::sync(grid);
  }
}

// A barrier of its own, in an ordinary launch of a block for each SM.
__global__ void reverse_persistent(int* out, int* staged, unsigned* arrivals) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  staged[at] = at * at;
  __syncthreads();
  if (threadIdx.x == 0) {
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> count(*arrivals);
    count.fetch_add(1, cuda::memory_order_release);
    while (count.load(cuda::std::memory_order_acquire) < gridDim.x) __nanosleep(20);
  }
  __syncthreads();
  out[at] = staged[gridDim.x * blockDim.x - 1 - at];
}

// Each block of a cluster counts a share of the bins, in its own shared memory.
__global__ void __cluster_dims__(2, 2, 1) cluster_histogram(int* counts, const int* values) {
  extern __shared__ int bins[];
  cg::cluster_group cluster = cg::this_cluster();
  bins[threadIdx.x] = 0;
  cluster.sync();
  const int value = values[cg::this_grid().thread_rank()];
  atomicAdd(cluster.map_shared_rank(bins, value / blockDim.x) + value % blockDim.x, 1);
  cluster.sync();
  atomicAdd(counts + cluster.thread_rank(), bins[threadIdx.x]);
}

__global__ void gravity(float3* pull, const float4* bodies, int count) {
  const float4 own = bodies[threadIdx.x];
  float3 sum = make_float3(0, 0, 0);
  for (int i = 0; i < count; ++i) {
    const float3 d = {bodies[i].x - own.x, bodies[i].y - own.y, bodies[i].z - own.z};
    const float weight = bodies[i].w * pow(rsqrt(d.x * d.x + d.y * d.y + d.z * d.z + 0.01f), 3);
    sum.x += weight * d.x, sum.y += weight * d.y, sum.z += weight * d.z;
  }
  pull[threadIdx.x] = sum;
}

}  // extern "C"
