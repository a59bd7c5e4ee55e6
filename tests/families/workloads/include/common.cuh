#pragma once
#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define GELU_SCALE sqrtf(2.0f / M_PI)
#define KERNEL extern "C" __global__ void
typedef __nv_bfloat16 floatX;

inline int ceil_div(int count, int size) { return (count + size - 1) / size; }

// A kernel in a header. The word __global__ in a comment is none.
template <typename T>
__global__ void __launch_bounds__(256) residual(T* stream, const T* __restrict__ branch, size_t n) {
  const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) stream[i] = T(float(stream[i]) + float(__ldcs(branch + i)));
}
