// A whole program: its host code needs the C++ library, and launches the kernels itself.
#include <cuda_runtime.h>

#include <iostream>
#include <vector>

#define CHECK(call)                    \
  do {                                 \
    if (call) throw std::exception();  \
  } while (0)

constexpr int doubled(int number) { return 2 * number; }

template <int FACTOR>
__global__ void scale(const float* __restrict__ x, float* y);

// CUDA has a function of this name.
__global__ void norm(const float* x, float* y) { y[threadIdx.x] = doubled(1) * x[threadIdx.x]; }

static __global__ void idle() {}

template <int FACTOR>
__global__ void scale(const float* __restrict__ x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = FACTOR * x[i];
}

int main() {
  std::vector<float> values(32);
  float* x;
  CHECK(cudaMalloc(&x, sizeof(float) * values.size()));
  void (*chosen)(const float*, float*) = scale<3>;
  CHECK(cudaFuncSetAttribute(chosen, cudaFuncAttributeMaxDynamicSharedMemorySize, 0));
  chosen<<<1, 32>>>(x, x);
  norm<<<1, 32>>>(x, x);
  idle<<<1, 1>>>();
  std::cout << "done" << std::endl;
}
