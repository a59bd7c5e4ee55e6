"""A whole program of 1,000 lines on the emulator: built, checked and traced, start-up included."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

HEADERS = "#include <cooperative_groups.h>\n#include <iostream>\n#include <vector>\n"
STAGE = """
__global__ void stage_N(const float* __restrict__ x, float* y, int count) {
  __shared__ float tile[256];
  const auto block = cooperative_groups::this_thread_block();
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = i < count ? x[i] : 0;
  block.sync();
  float sum = 0;
  for (int at = 0; at < 8; ++at) sum += tile[threadIdx.x / 8 * 8 + at];
  if (i < count) y[i] = sum + N;
}

std::vector<float> run_stage_N(const std::vector<float>& values) {
  std::vector<float> result(values.size());
  const size_t bytes = values.size() * sizeof(float);
  float *x, *y;
  cudaMalloc(&x, bytes);
  cudaMalloc(&y, bytes);
  cudaMemcpy(x, values.data(), bytes, cudaMemcpyHostToDevice);
  stage_N<<<(values.size() + 255) / 256, 256>>>(x, y, values.size());
  if (cudaMemcpy(result.data(), y, bytes, cudaMemcpyDeviceToHost)) std::cerr << "stage N";
  cudaFree(x);
  cudaFree(y);
  return result;
}
"""
WORKLOAD = """
import numpy as np
import bench


def stages(n=4096):
    def reference(x):
        return 8 * np.repeat(x.reshape(-1, 8).sum(1), 8) + 1

    work = bench.Workload("stages.cu", reference)
    x = work.input("x", lambda rng: rng.random(n, np.float32))
    t, y = work.scratch("t", n, np.float32), work.output("y", n, np.float32)
    separate = work.variant("separate")
    separate.launch("stage_0", (n + 255) // 256, 256, (x, t, n))
    separate.launch("stage_1", (n + 255) // 256, 256, (t, y, n))
    return work
"""
SWEEP = "--axis", "n=" + ",".join(str(8 * point) for point in range(1, 101))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    stages = (STAGE.replace("N", str(number)) for number in range(40))
    (folder / "stages.cu").write_text(HEADERS + "".join(stages) + "int main() {}\n")
    (folder / "stages.py").write_text(WORKLOAD)
    return folder


def run(folder, *options):
    """Returns the seconds of CPU time, which say more than the clock on a busy machine."""
    command = [sys.executable, "-m", "bench", "run", "--device", "cpu", *options]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@pytest.mark.benchmark(group="a whole program")
@pytest.mark.parametrize("cache", ["empty", "emulator built", "warm", "warm sweep"])
def test_whole_program(benchmark, folder, cache):
    """With the emulator built, the cache holds what a run of another case has left."""
    options = ["--case", "stages.py:stages"]
    if cache.startswith("warm"):
        run(folder, *options)
    else:
        shutil.rmtree(folder / "cache", ignore_errors=True)
    if cache == "emulator built":
        run(folder, "--case", "chain-1-0-line")
    if cache == "warm sweep":
        options += SWEEP
    seconds = benchmark.pedantic(run, (folder, *options), rounds=1)
    benchmark.extra_info["cpu_seconds"] = seconds
    print(f"{cache}: {seconds:.1f} s of CPU time")
