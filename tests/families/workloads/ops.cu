// y = 2 * x / rms(x), as two kernels and as one.
__device__ float inverse_rms(const float* x, int n, float* sums) {
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[i] * x[i];
  sums[threadIdx.x] = sum;
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();
  return rsqrtf(sums[0] / n);
}

extern "C" __global__ void norm(const float* x, float* t, int n) {
  extern __shared__ float sums[];
  const float factor = inverse_rms(x, n, sums);
  for (int i = threadIdx.x; i < n; i += blockDim.x) t[i] = x[i] * factor;
}

extern "C" __global__ void scale(const float* __restrict__ t, float* __restrict__ y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = 2 * __ldg(t + i);
}

extern "C" __global__ void norm_scale(const float* x, float* y, int n) {
  __shared__ float sums[256];
  const float factor = 2 * inverse_rms(x, n, sums);
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * factor;
}
