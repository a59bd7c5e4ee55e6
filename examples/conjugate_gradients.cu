// Conjugate gradients for one implicit step of heat on a square plate: A x = b, where a row of A
// takes `diagonal` times its cell, less the four neighbours. The solve ends when the residual is
// small enough, so no launch knows the number of passes.
//
// A dot product leaves one sum for each block, and the next kernel adds those up in a fixed order.
// With atomicAdd the rounding would change from call to call, and with it the last pass.
#include <cooperative_groups.h>

constexpr int THREADS = 256, WARPS = THREADS / 32;

// Squared lengths of the residual: the newest, the one before, and the one at which to stop.
struct Norms {
  float now, before, goal;
};

#define FOR_EACH_CELL(i, n) \
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < (n); i += gridDim.x * THREADS)

// Every thread gets the sum.
__device__ float block_sum(float value) {
  __shared__ float of_warp[WARPS];
  for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  __syncthreads();  // the call before may still be reading
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < WARPS; ++warp) sum += of_warp[warp];
  return sum;
}

__device__ void store_sum(float value, float* sums) {
  const float sum = block_sum(value);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__device__ float total(const float* sums) {
  float value = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += THREADS) value += sums[block];
  return block_sum(value);
}

__device__ bool is_first_thread() { return blockIdx.x == 0 && threadIdx.x == 0; }

// The next three return their thread's part of a dot product: b.b, p.q and r.r.
__device__ float start_cells(const float* b, float* x, float* r, float* p, int n) {
  float sum = 0;
  FOR_EACH_CELL(i, n) {
    x[i] = 0;
    r[i] = p[i] = b[i];
    sum += b[i] * b[i];
  }
  return sum;
}

__device__ float multiply_cells(const float* p, float* q, int side, float diagonal) {
  float sum = 0;
  FOR_EACH_CELL(i, side * side) {
    const int row = i / side, column = i % side;
    const float around = (row > 0 ? p[i - side] : 0) + (row < side - 1 ? p[i + side] : 0) +
                         (column > 0 ? p[i - 1] : 0) + (column < side - 1 ? p[i + 1] : 0);
    q[i] = diagonal * p[i] - around;
    sum += p[i] * q[i];
  }
  return sum;
}

__device__ float advance_cells(float alpha, const float* p, const float* q, float* x, float* r,
                               int n) {
  float sum = 0;
  FOR_EACH_CELL(i, n) {
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
    sum += r[i] * r[i];
  }
  return sum;
}

// `separate` and `fused` share these three.

__global__ void start(const float* b, float* x, float* r, float* p, float* rr, int n) {
  store_sum(start_cells(b, x, r, p, n), rr);
}

__global__ void set_goal(const float* rr, Norms* norms, float tolerance) {
  const float now = total(rr);
  if (is_first_thread()) *norms = {now, now, tolerance * tolerance * now};
}

__global__ void turn(const float* r, float* p, const float* rr, Norms* norms, int* done, int n) {
  const float now = total(rr), beta = now / norms->before;
  FOR_EACH_CELL(i, n) p[i] = r[i] + beta * p[i];
  if (is_first_thread()) {
    norms->now = now;
    *done = now <= norms->goal;
  }
}

// `separate` has a kernel for each operation.

__global__ void multiply(const float* p, float* q, int side, float diagonal) {
  multiply_cells(p, q, side, diagonal);
}

__global__ void dot(const float* left, const float* right, float* sums, int n) {
  float sum = 0;
  FOR_EACH_CELL(i, n) sum += left[i] * right[i];
  store_sum(sum, sums);
}

__global__ void advance(const float* p, const float* q, const float* pq, float* x, float* r,
                        Norms* norms, int n) {
  advance_cells(norms->now / total(pq), p, q, x, r, n);
  if (is_first_thread()) norms->before = norms->now;
}

// `fused` takes each dot product in the kernel that makes its vector.

__global__ void multiply_and_dot(const float* p, float* q, float* pq, int side, float diagonal) {
  store_sum(multiply_cells(p, q, side, diagonal), pq);
}

__global__ void advance_and_dot(const float* p, const float* q, const float* pq, float* x, float* r,
                                float* rr, Norms* norms, int n) {
  store_sum(advance_cells(norms->now / total(pq), p, q, x, r, n), rr);
  if (is_first_thread()) norms->before = norms->now;
}

// `persistent` has a barrier over the grid wherever `fused` ends a kernel. Every block adds up the
// same sums, so all leave the loop together.
__global__ void solve(const float* b, float* x, float* r, float* p, float* q, float* pq, float* rr,
                      int side, float diagonal, float tolerance, int limit) {
  const auto grid = cooperative_groups::this_grid();
  const int n = side * side;
  store_sum(start_cells(b, x, r, p, n), rr);
  grid.sync();
  float now = total(rr);
  const float goal = tolerance * tolerance * now;
  for (int pass = 0; pass < limit; ++pass) {
    store_sum(multiply_cells(p, q, side, diagonal), pq);
    grid.sync();
    store_sum(advance_cells(now / total(pq), p, q, x, r, n), rr);
    grid.sync();
    const float before = now;
    now = total(rr);
    if (now <= goal) break;
    FOR_EACH_CELL(i, n) p[i] = r[i] + now / before * p[i];
    grid.sync();
  }
}
