// The header for a user's own kernels: stamps of tasks, and the hooks of the traced and dependent
// builds. Every name lies in one namespace or starts with LAUNCHBENCH_, which is why this file does
// not include platform.cuh. In a timed build, all of it compiles to nothing.
//
// A persistent kernel takes a `launchbench::Tasks*`, and one thread stamps each task:
//
//   const auto start = launchbench::begin_task();
//   ...the task's work...
//   launchbench::end_task(tasks, kind, number, start);
//   ...publish the task's result...
#pragma once

namespace launchbench {

// The same layout as `Stamp` in trace.cuh.
struct Stamp {
  unsigned long long start_ns, end_ns;
  unsigned int sm, worker, visits, unused;
};

// An array of these has one for each kind of task, and the stamps follow it.
struct Tasks {
  unsigned long long first_stamp, count;
  // In the first kind only: how many stamps were of no declared task.
  unsigned long long strays, unused;
};

__device__ __forceinline__ unsigned long long now_ns() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

__device__ __forceinline__ unsigned int sm_number() {
  unsigned int number;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(number));
  return number;
}

// True in one of the lanes that run this line together.
__device__ __forceinline__ bool leads_its_lanes() {
  unsigned int lower_lanes;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower_lanes));
  return !(__activemask() & lower_lanes);
}

__device__ __forceinline__ unsigned int block_number() {
  return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

__device__ __forceinline__ void record_start(Stamp& stamp, unsigned long long start_ns) {
  stamp.start_ns = start_ns;
  stamp.sm = sm_number();
  stamp.worker = block_number();
  atomicAdd(&stamp.visits, 1u);
}

#ifdef LAUNCHBENCH_TRACE_TASKS
__device__ __forceinline__ unsigned long long begin_task() { return now_ns(); }

// `kind` counts from 0, in the order in which Python declared the kinds.
__device__ __forceinline__ void end_task(Tasks* tasks, int kind, long long number,
                                         unsigned long long start_ns) {
  const unsigned long long end_ns = now_ns();
  // The first kind's stamps start after the table, so that place is also the number of kinds.
  const bool is_declared = static_cast<unsigned int>(kind) < tasks[0].first_stamp &&
                           static_cast<unsigned long long>(number) < tasks[kind].count;
  if (!is_declared) {
    atomicAdd(&tasks[0].strays, 1ull);
    return;
  }
  Stamp& stamp = reinterpret_cast<Stamp*>(tasks)[tasks[kind].first_stamp + number];
  stamp.end_ns = end_ns;
  record_start(stamp, start_ns);
}
#else
__device__ __forceinline__ unsigned long long begin_task() { return 0; }
__device__ __forceinline__ void end_task(Tasks*, int, long long, unsigned long long) {}
#endif

// Every thread has one for as long as it runs. The block ends when its last thread does, by
// whichever `return`, and no barrier is needed to find that out.
struct BlockStamp {
  Stamp* stamp;

  __device__ __forceinline__ explicit BlockStamp(Stamp* stamps) : stamp(stamps + block_number()) {
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) record_start(*stamp, now_ns());
  }

  __device__ __forceinline__ ~BlockStamp() {
    if (leads_its_lanes()) atomicMax(&stamp->end_ns, now_ns());
  }
};

// Lets the next kernel be launched, and then waits until the one before has ended.
__device__ __forceinline__ void overlap_launches() {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Takes the place of __ldg in a dependent build, whose loads must stay below the wait.
template <class Element>
__device__ __forceinline__ Element ordinary_load(const Element* address) {
  return *address;
}

}  // namespace launchbench

// A copy of the user's source gets LAUNCHBENCH_STAMPS before each kernel's parameters, or
// LAUNCHBENCH_ONLY_STAMPS if it has none, and LAUNCHBENCH_ENTER as its first statement.
#if defined(LAUNCHBENCH_TRACE_BLOCKS) && defined(__CUDACC_RTC__)
#define LAUNCHBENCH_ONLY_STAMPS ::launchbench::Stamp* launchbench_stamps
#define LAUNCHBENCH_STAMPS LAUNCHBENCH_ONLY_STAMPS,
#define LAUNCHBENCH_FIND_STAMPS
#else
#define LAUNCHBENCH_ONLY_STAMPS
#define LAUNCHBENCH_STAMPS
// Host code may launch the kernel, so under nvcc its C++ keeps its parameters. The further one is
// added to its PTX, where this instruction is replaced by a load of it.
#define LAUNCHBENCH_FIND_STAMPS             \
  ::launchbench::Stamp* launchbench_stamps; \
  asm volatile("mov.u64 %0, 0; // launchbench_stamps" : "=l"(launchbench_stamps));
#endif

#ifdef LAUNCHBENCH_TRACE_BLOCKS
#define LAUNCHBENCH_STAMP_BLOCK \
  LAUNCHBENCH_FIND_STAMPS ::launchbench::BlockStamp launchbench_block(launchbench_stamps);
#else
#define LAUNCHBENCH_STAMP_BLOCK
#endif

#ifdef LAUNCHBENCH_DEPENDENT
#define LAUNCHBENCH_ENTER ::launchbench::overlap_launches(); LAUNCHBENCH_STAMP_BLOCK
#else
#define LAUNCHBENCH_ENTER LAUNCHBENCH_STAMP_BLOCK
#endif
