// Stands in for the CUDA runtime under launch_cost.cu, and for its clock. Each way of launching
// takes a time of its own, so a test can tell that each figure came from the right calls.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <chrono>
#include <cstring>

namespace {

long long now_ns;
const auto STREAM = reinterpret_cast<cudaStream_t>(0x100);
const auto FUNCTION = reinterpret_cast<cudaFunction_t>(0x200);
const auto INSTANCE = reinterpret_cast<cudaGraphExec_t>(0x300);
cudaStream_t configured_stream;

cudaError_t launch(bool is_valid, int nanoseconds) {
  now_ns += nanoseconds;
  return is_valid ? cudaSuccess : cudaErrorInvalidValue;
}

int launch_kernel(CUfunction function, unsigned, unsigned, unsigned, unsigned threads, unsigned,
                  unsigned, unsigned, CUstream stream, void**, void**) {
  return launch(function == FUNCTION && threads == 32 && stream == STREAM, 1800);
}

int launch_kernel_ex(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return launch(function == FUNCTION && config->blockDimX == 32 && config->hStream == STREAM, 1900);
}

template <class Handle>
cudaError_t give(Handle* out, Handle value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

std::chrono::steady_clock::time_point std::chrono::steady_clock::now() noexcept {
  return time_point(nanoseconds(now_ns));
}

extern "C" {

// The code that nvcc generates calls these. CUDA 12 launches through the last, and 13 the one before.
void* __cudaRegisterFatBinary() { return &now_ns; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaInitModule() {}
int __cudaGetKernel() { return 0; }
int __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  return give(&configured_stream, stream);
}
int __cudaPopCallConfiguration() { return 0; }
int __cudaLaunchKernel() { return launch(true, configured_stream == STREAM ? 2000 : 0); }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaError_t(__cudaLaunchKernel());
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* out, unsigned) { return give(out, STREAM); }
cudaError_t cudaGetFuncBySymbol(cudaFunction_t* out, const void*) { return give(out, FUNCTION); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return launch(stream == STREAM, 99000); }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaSuccess; }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) { return cudaSuccess; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t, unsigned long long) {
  return give(out, INSTANCE);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return launch(instance == INSTANCE && stream == STREAM, 1500);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  if (!std::strcmp(name, "cuLaunchKernel")) *out = reinterpret_cast<void*>(launch_kernel);
  if (!std::strcmp(name, "cuLaunchKernelEx")) *out = reinterpret_cast<void*>(launch_kernel_ex);
  return cudaSuccess;
}

}
