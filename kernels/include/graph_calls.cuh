// How a kernel steers the graph that it runs in. The driver supplies both functions when it loads
// the module, so they need no header, no relocatable code and no device runtime.
#pragma once
#include "platform.cuh"

struct CUgraphExec_st;
struct CUstream_st;
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);
extern "C" __device__ int cudaGraphLaunch(CUgraphExec_st* graph, CUstream_st* stream);

DEVICE void set_condition(u64 handle, bool value) { cudaGraphSetConditional(handle, value); }

// Zero unless the running graph was instantiated for launch from the device.
DEVICE u64 current_graph() {
  u64 graph;
  asm("mov.u64 %0, %%current_graph_exec;" : "=l"(graph));
  return graph;
}

// The graph starts when the running one has ended. Returns 0, or CUDA's error.
DEVICE u32 tail_launch(u64 graph) {
  constexpr u64 TAIL_LAUNCH_STREAM = 1ull << 56;
  return cudaGraphLaunch(reinterpret_cast<CUgraphExec_st*>(graph),
                         reinterpret_cast<CUstream_st*>(TAIL_LAUNCH_STREAM));
}
