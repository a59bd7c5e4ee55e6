// Host code that calls cuBLAS and launches a kernel of its own. with_cpp.py builds and times it.
#include <cublas_v2.h>
#include <cuda_runtime.h>

__global__ void add_bias_and_relu(float* y, const float* bias, int width) {
  float* row = y + blockIdx.x * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) row[i] = fmaxf(row[i] + bias[i], 0);
}

// y = relu(x @ weights + bias), for square weights in C order. Returns 0 if all was launched.
//
// To be captured, it puts all of its work on `stream`, and neither waits nor allocates. The first
// call may do both, because `compare` makes plain calls before it captures one.
extern "C" int layer(cudaStream_t stream, const float* x, const float* weights, const float* bias,
                     float* y, int rows, int width) {
  constexpr size_t WORKSPACE_BYTES = 32 << 20;
  static cublasHandle_t blas;
  static void* workspace;
  if (!blas && (cublasCreate(&blas) || cudaMalloc(&workspace, WORKSPACE_BYTES))) return 1;

  // Setting the stream drops the workspace, and without one cuBLAS allocates during a capture.
  if (cublasSetStream(blas, stream) || cublasSetWorkspace(blas, workspace, WORKSPACE_BYTES)) return 1;
  const float one = 1, zero = 0;
  if (cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, width, rows, width, &one, weights, width, x, width,
                  &zero, y, width))
    return 1;
  add_bias_and_relu<<<rows, 256, 0, stream>>>(y, bias, width);
  return cudaGetLastError();
}
