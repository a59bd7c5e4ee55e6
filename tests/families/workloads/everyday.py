"""Workloads in the styles that users bring. Each function makes one that is right."""

import ml_dtypes
import numpy as np
from scipy import special

import bench


def normal(*shape, dtype=np.float32, scale=1):
    return lambda rng: (scale * rng.standard_normal(shape)).astype(dtype)


def elementwise(reference):
    return bench.Workload("elementwise.cu", reference, options="-O3 -I include")


def classics(reference):
    return bench.Workload("classics.cu", reference, defines={"BIN_WIDTH": 4})


def layernorm(rows=9, width=200):
    def reference(inp, weight):
        mean, rstd = inp.mean(1), (inp.var(1) + 1e-5) ** -0.5
        return {"out": (inp - mean[:, None]) * rstd[:, None] * weight, "mean": mean, "rstd": rstd}

    work = bench.Workload("training.cu", reference, include="include")
    inp, weight = work.input("inp", normal(rows, width)), work.input("weight", normal(width))
    out = work.output("out", (rows, width), np.float32)
    mean, rstd = (work.output(name, rows, np.float32) for name in ("mean", "rstd"))
    work.variant("warp").launch("layernorm", 3, 128, (out, mean, rstd, inp, weight, rows, width))
    return work


def gelu(n=5000):
    work = elementwise(lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))
    x, y = work.input("x", normal(n, scale=2)), work.output("y", n, "float32")
    work.variant("plain").launch("gelu", (n + 127) // 128, 128, (y, x, n))
    return work


def softmax(rows=6, columns=300):
    work = elementwise(lambda x: {"p": special.softmax(x, 1), "best": x.argmax(1)})
    x = work.input("x", normal(rows, columns, scale=5))
    p, best = work.output("p", rows * columns, np.float32), work.output("best", rows, np.int32)
    work.variant("warp").launch("softmax", (rows,), (32,), (p, best, x, np.int32(columns)))
    return work


def embedding_backward(tokens=40, words=16, width=32):
    def reference(token, gradient):
        table = np.zeros((words, width))
        np.add.at(table, token, gradient)
        return {"table": table}

    work = elementwise(reference)
    token = work.input("token", lambda rng: rng.integers(words, size=tokens, dtype=np.int32))
    gradient = work.input("gradient", normal(tokens, width))
    table = work.output("table", (words, width), np.float32)
    atomic = work.variant("atomic")
    atomic.zero(table)
    atomic.launch("embedding_backward", tokens, width, (table, token, gradient, width))
    return work


def momentum(n=300):
    def reference(weights, average, gradient):
        average = 0.875 * average + 0.125 * gradient
        return {"weights": weights - 0.25 * average, "average": average}

    work = elementwise(reference)
    arrays = work.inout("weights", normal(n)), work.inout("average", np.ones(n, np.float32))
    settings = np.array((0.25, 0.875, n), [("rate", "f4"), ("beta", "f4"), ("n", "i4")])
    gradient = work.input("gradient", normal(n))
    work.variant("in_place").launch("momentum", 3, 128, (*arrays, gradient, settings))
    return work


def residual(n=700):
    work = elementwise(lambda x, branch: {"y": x + branch})
    x, branch = (work.input(k, normal(n, dtype=ml_dtypes.bfloat16)) for k in ("x", "branch"))
    y = work.output("y", n, "bfloat16")
    on_copy = work.variant("on_copy")
    on_copy.copy(y, x)
    on_copy.launch("residual<floatX>", 3, 256, (y, branch, n))
    return work


def matmul(rows=32, inner=64, columns=48):
    work = classics(lambda a, b: {"c": a @ b})
    a, b = work.input("a", normal(rows, inner)), work.input("b", normal(inner, columns))
    c = work.output("c", (rows, columns), np.float32)
    for tile in (8, 16):
        grid, name = (columns // tile, rows // tile), f"samples::matmul<{tile}>"
        work.variant(f"tile{tile}").launch(name, grid, (tile, tile), (c, a, b, inner, columns))
    return work


def transpose():
    work = classics(lambda x: {"y": x.swapaxes(1, 2)})
    # A Fortran-ordered input reaches the kernel in C's order.
    x = work.input("x", np.asfortranarray(np.arange(3 * 10 * 20, dtype="f4").reshape(3, 10, 20)))
    y = work.output("y", (3, 20, 10), np.float32)
    work.variant("naive").launch("transpose", (3, 2, 3), (8, 8), (y, x, 10, 20))
    return work


def histogram(count=3000):
    work = classics(lambda data: {"bins": np.bincount(data // 4, minlength=64)})
    data = work.input("data", lambda rng: rng.integers(256, size=count, dtype=np.uint8))
    bins = work.output("bins", 64, np.uint32)
    forked = work.variant("forked")
    zeroed, half = forked.zero(bins), count // 2
    for stream, part in enumerate((data[:half], data[half:])):
        arguments = bins, part, part.size
        forked.launch("histogram", lambda gpu: gpu.sms, 64, arguments, stream=stream, after=zeroed)
    return work


def axpy(n=256):
    work = classics(lambda x, y: {"z": 0.1 * x + y})
    x, y = (work.input(name, normal(n, dtype=np.float64)) for name in "xy")
    z = work.output("z", n, np.float64)
    work.variant("double").launch("axpy_double", 2, n // 2, (0.1, x, y, z))
    return work


def queued_sum(count=20, defines=None, waits=None, declared=None):
    work = classics(lambda x: {"total": x.sum()})
    x = work.input("x", normal(count, 64))
    parts, total = work.scratch("parts", count, np.float32), work.output("total", (), np.float32)
    counters = work.scratch("counters", 2, np.uint32, initial=0)
    queue = work.variant("queue", defines=defines)
    tasks = queue.tasks({"part": declared or count, "total": 1}, waits or {"total": "part"})
    arguments = x, parts, total, counters, count, tasks
    queue.launch("queued_sum", lambda gpu: gpu.sms * min(2, gpu.blocks_per_sm), 1, arguments)
    return work


def inline_text():
    source = r"""
    extern "C" __global__
    void add(const float* a, const float* b, float* c) {
        int i = blockDim.x * blockIdx.x + threadIdx.x;
        c[i] = a[i] + b[i];
    }
    """
    work = bench.Workload(source, lambda a, b: a + b)
    a, b = (work.input(name, np.arange(25, dtype=np.float32).reshape(5, 5)) for name in "ab")
    work.variant("raw").launch("add", (5,), (5,), (a, b, work.output("c", (5, 5), np.float32)))
    return work


def cluster_exchange():
    source = """
    #include <cooperative_groups.h>
    __global__ void swap_blocks(const float* x, float* y) {
      __shared__ float held[32];
      auto cluster = cooperative_groups::this_cluster();
      held[threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x];
      cluster.sync();
      const float* other = cluster.map_shared_rank(held, cluster.block_rank() ^ 1);
      y[blockIdx.x * 32 + threadIdx.x] = other[threadIdx.x];
      cluster.sync();
    }
    """
    work = bench.Workload(source, lambda x: x[:, ::-1])
    x, y = work.input("x", normal(3, 2, 32)), work.output("y", (3, 2, 32), np.float32)
    work.variant("pairs").launch("swap_blocks", 6, 32, (x, y), cluster=2)
    return work


def own_dependent_launch():
    source = """
    __global__ void twice(const float* x, float* y) {
      cudaTriggerProgrammaticLaunchCompletion();
      cudaGridDependencySynchronize();
      y[threadIdx.x] = 2 * x[threadIdx.x];
    }
    """
    work = bench.Workload(source, lambda x: 4 * x)
    x, t = work.input("x", normal(64)), work.scratch("t", 64, np.float32)
    early = work.variant("early")
    early.launch("twice", 1, 64, (x, t))
    early.launch("twice", 1, 64, (t, work.output("y", 64, np.float32)), dependent=True)
    return work


ALL = (
    *(layernorm, gelu, softmax, embedding_backward, momentum, residual, matmul, transpose),
    *(histogram, axpy, queued_sum, inline_text, cluster_exchange, own_dependent_launch),
)
