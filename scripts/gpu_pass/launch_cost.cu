// Times how long the host takes to enqueue an empty kernel from plain C++, in each way that CUDA
// offers. It builds as a program, which prints the times, and as a library for our own process.
#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// `WAYS` in launch_timers.py has the same order.
enum Way { CHEVRONS, LAUNCH_KERNEL, LAUNCH_KERNEL_EX, GRAPH, WAYS };

constexpr int THREADS = 32, WARM_UP_ROUNDS = 10;

__global__ void empty() {}

// The runtime and the driver both return zero on success.
void require(int status, const char* call) {
  if (status) throw std::runtime_error(call + (" returned " + std::to_string(status)));
}
#define CHECK(call) require(call, #call)

// Asking the runtime spares a link against libcuda, whose stub not every toolkit has.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
  require(address == nullptr, name);
  return reinterpret_cast<Function*>(address);
}

template <class Launch>
double enqueue_us(cudaStream_t stream, int batch, Launch launch) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (int i = 0; i < batch; ++i) launch();
  const std::chrono::duration<double, std::micro> taken = Clock::now() - start;
  CHECK(cudaGetLastError());
  CHECK(cudaStreamSynchronize(stream));
  return taken.count() / batch;
}

void measure(int rounds, int batch, double* medians_us) {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  cudaFunction_t function;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(empty)));
  const auto launch_kernel = driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
  const auto launch_kernel_ex = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  const CUlaunchConfig config{1, 1, 1, THREADS, 1, 1, 0, stream, nullptr, 0};

  cudaGraph_t graph;
  cudaGraphExec_t instance;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  empty<<<1, THREADS, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&instance, graph, 0));

  const auto time = [&](int way) {
    switch (way) {
      case CHEVRONS:
        return enqueue_us(stream, batch, [&] { empty<<<1, THREADS, 0, stream>>>(); });
      case LAUNCH_KERNEL:
        return enqueue_us(stream, batch, [&] {
          CHECK(launch_kernel(function, 1, 1, 1, THREADS, 1, 1, 0, stream, nullptr, nullptr));
        });
      case LAUNCH_KERNEL_EX:
        return enqueue_us(stream, batch,
                          [&] { CHECK(launch_kernel_ex(&config, function, nullptr, nullptr)); });
      default:
        return enqueue_us(stream, batch, [&] { CHECK(cudaGraphLaunch(instance, stream)); });
    }
  };

  // The ways take turns in an order that rotates, so that drift costs each of them the same.
  std::vector<double> samples[WAYS];
  for (int round = 0; round < WARM_UP_ROUNDS + rounds; ++round) {
    for (int turn = 0; turn < WAYS; ++turn) {
      const int way = (round + turn) % WAYS;
      time(way);  // untimed, so that the timed batch does not pay for following another way
      const double microseconds = time(way);
      if (round >= WARM_UP_ROUNDS) samples[way].push_back(microseconds);
    }
  }
  for (int way = 0; way < WAYS; ++way) {
    std::sort(samples[way].begin(), samples[way].end());
    medians_us[way] = samples[way][rounds / 2];
  }
}

}  // namespace

// Fills in a median for each way, in microseconds a launch. Returns zero on success.
extern "C" int launch_costs(int rounds, int batch, double* medians_us) {
  try {
    measure(rounds, batch, medians_us);
    return 0;
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

// Takes the rounds and the batch, and prints the medians as a JSON array.
int main(int count, char** arguments) {
  double medians_us[WAYS];
  if (count != 3 || launch_costs(std::stoi(arguments[1]), std::stoi(arguments[2]), medians_us))
    return 1;
  for (int way = 0; way < WAYS; ++way) std::printf("%c%.4f", way ? ',' : '[', medians_us[way]);
  std::puts("]");
}
