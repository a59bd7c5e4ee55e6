"""Each kind of fault fails for every seed, and the same kernel passes once it is mended.

A kernel here takes 256 inputs `x`, 256 outputs `y` and 256 zeroed words `flags`, and runs in two
blocks of 128 threads. It is built once with WRONG set and once without.
"""

import re

import numpy as np
import pytest
from emulating import module_in

from bench.devices.base import POISON_BYTES
from bench.devices.emulator.device import Emulator
from bench.errors import CheckError
from bench.model.plan import Buffer, Kernel, Launch, Plan

HEADER = """#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_pipeline.h>
__device__ int dive(int n, int end) { return n == end ? 0 : dive(n + 1, end) * dive(end, end) + n; }
__constant__ int TABLE[4] = {1, 2, 3, 4};
__device__ void spin(int* flag) { while (!*(volatile int*)flag) {} }
"""
START = "const int t = threadIdx.x, b = blockIdx.x, i = 128 * b + t; __shared__ int s[128], u[128];"
HAND_OVER = "if (t) return; if (b) { spin(flags); y[1] = y[0]; } else { y[0] = x[0]; %s }"
BARRIER = (
    "__shared__ cuda::barrier<cuda::thread_scope_block> bar; if (!t) init(&bar, 128);"
    "__syncthreads();"
)
CLUSTER = "auto c = cooperative_groups::this_cluster(); int* other = c.map_shared_rank(s, b ^ 1);"
# For each: the kernel's body, and what its message must hold.
FAULTS = {
    "past_the_end": (
        "y[i] = x[i + WRONG];",
        r"out of bounds.*thread 127 of block 1.*reads x\[256\]",
    ),
    "before_the_start": ("y[i - WRONG] = 1;", r"thread 0 of block 0.*writes y\[-1\]"),
    "far_away": ("if (!i) y[WRONG * 5000000 + flags[0]] = 1;", r"y\[5000000\]"),
    "null": ("if (!i) *(WRONG ? (int*)(size_t)flags[0] : y) = 1;", "address 0x0.*no array"),
    "into_the_next_shared_array": (
        "s[t] = u[t] = t; __syncthreads(); y[i] = s[t + WRONG] + u[127 - t];",
        r"shared s\[128\], of 128",
    ),
    "no_dynamic_shared_memory": (
        "extern __shared__ int d[]; if (WRONG) d[t] = 1;",
        "shared d.*shared_mem",
    ),
    "past_a_local_array": (
        "int a[64]; for (int j = 0; j < 64; ++j) a[j] = x[j]; y[i] = a[63 + WRONG * 9 + flags[0]];",
        "local memory",
    ),
    "past_a_constant": ("y[i] = TABLE[t % (4 + WRONG)];", r"TABLE\[4\]"),
    "misaligned": ("if (!i) *(int4*)(y + WRONG + flags[0]) = int4{};", r"misaligned.*y\[1\]"),
    "sum_without_atomic": (
        "if (t) return; if (WRONG) flags[0] += x[i]; else atomicAdd(flags, x[i]);",
        r"race on flags\[0\].*block 0.*block 1|race on flags\[0\].*block 1.*block 0",
    ),
    "read_without_barrier": (
        "s[t] = x[i]; if (!WRONG) __syncthreads(); y[i] = s[t ^ 64];",
        "race on shared s.*__syncthreads",
    ),
    "write_without_barrier": (
        "s[t] = 1; __syncthreads(); y[i] = s[t ^ 64]; if (!WRONG) __syncthreads(); s[t] = x[i];"
        "__syncthreads(); y[i] += s[0];",
        "race on shared s.*__syncthreads",
    ),
    "lanes_in_lockstep": (
        "s[t] = x[i]; if (!WRONG) __syncwarp(); y[i] = s[t ^ 1];",
        "race on shared s.*__syncwarp",
    ),
    "syncwarp_of_too_few": (
        "s[t] = x[i]; __syncwarp(WRONG ? 0xffff << (t & 16) : ~0); y[i] = s[t ^ 16];",
        "race on shared s.*__syncwarp",
    ),
    "neighbouring_bytes": ("((char*)y)[i / (1 + WRONG)] = x[i];", r"race on y\["),
    "clamped_load_that_is_used": (
        "const int v = ((volatile int*)flags)[min(i, 199)]; if (i >= 200 + WRONG) return;"
        "y[i] = v; if (i < 200) flags[i] = x[i];",
        r"race on flags\[199\]",
    ),
    "different_values": ("y[0] = WRONG ? x[i] : x[7];", r"race on y\[0\]"),
    "same_value_then_read": (
        'if (!WRONG || t < 64) s[flags[1]] = x[7]; asm volatile("" ::: "memory");'
        "y[i] = s[flags[2]];",
        r"race on shared s\[0\]",
    ),
    "sum_read_too_early": (
        "if (!t) s[0] = 0; __syncthreads(); atomicAdd(s, x[i]); if (!WRONG) __syncthreads();"
        "if (!t && s[0] > 0) atomicAdd(flags, s[0]);",
        r"race on shared s\[0\]",
    ),
    "guard_of_a_plain_store": (
        "if (flags[0] < x[i]) { if (WRONG) flags[0] = x[i]; else atomicMax(flags, x[i]); }",
        r"race on flags\[0\]",
    ),
    "named_barrier_of_too_few": (
        's[t] = x[i]; asm volatile("bar.sync %0, %1;" :: "r"(1 + WRONG * (t / 64)),'
        '"r"(128 - 64 * WRONG) : "memory");'
        "y[i] = s[t ^ 64];",
        "race on shared s",
    ),
    "no_fence": (
        HAND_OVER % "if (!WRONG) __threadfence(); atomicExch(flags, 1);",
        r"missing fence for y\[0\].*block 0.*writes.*block 1.*reads",
    ),
    "fence_before_the_write": (
        HAND_OVER % "__threadfence(); if (WRONG) y[0] = x[1]; *(volatile int*)flags = 1;",
        "missing fence",
    ),
    "no_release": (
        HAND_OVER % "cuda::atomic_ref<int, cuda::thread_scope_device>(*flags).store(1, "
        "WRONG ? cuda::memory_order_relaxed : cuda::memory_order_release);",
        "missing fence",
    ),
    "fence_of_a_block": (
        HAND_OVER % "if (WRONG) __threadfence_block(); else __threadfence(); atomicExch(flags, 1);",
        "missing fence.*scope",
    ),
    "flag_before_the_other_warps": (
        "if (b) { if (!t) spin(flags); __syncthreads(); y[i] = y[t]; return; } y[t] = x[t];"
        "if (!WRONG) __syncthreads(); if (!t) { __threadfence(); atomicExch(flags, 1); }",
        r"race on y\[",
    ),
    "atomic_of_a_block": (
        "if (WRONG) atomicAdd_block(flags, 1); else atomicAdd(flags, 1);",
        r"too narrow an atomic on flags\[0\]",
    ),
    "lock_without_fence": (
        "if (t > 2) return; while (atomicCAS(flags, 0, 1)) {} flags[1] += x[i];"
        "if (!WRONG) __threadfence(); atomicExch(flags, 0);",
        r"missing fence for flags\[1\]",
    ),
    "copy_not_awaited": (
        "__pipeline_memcpy_async(s + t, x + i, 4); __pipeline_commit();"
        "__pipeline_memcpy_async(u + t, x + i, 4); __pipeline_commit();"
        "__pipeline_wait_prior(WRONG); y[i] = s[t] + u[t];",
        r"nothing awaited.*shared u\[",
    ),
    "copy_of_another_thread": (
        "__pipeline_memcpy_async(s + t, x + i, 4); __pipeline_commit(); __syncthreads();"
        "__pipeline_wait_prior(0); if (!WRONG) __syncthreads(); y[i] = s[t ^ 64];",
        r"shared s\[",
    ),
    "cluster_that_has_not_started": (
        CLUSTER + "if (!WRONG) c.sync(); other[t] = x[i]; c.sync(); y[i] = s[t];",
        r"writes shared s\[\d+\] of a block that may not have started",
    ),
    "cluster_that_ends_long_after_a_read": (
        CLUSTER + "s[t] = x[i]; c.sync(); y[i] = other[t];"
        "for (int j = 0; j < x[40]; ++j) __syncthreads(); if (!WRONG) c.sync();",
        r"reads shared s\[\d+\] of a block that may have ended",
    ),
    "cluster_whose_reader_leaves_first": (
        CLUSTER + "s[t] = x[i]; c.sync(); if (b) y[i] = other[t]; else if (!WRONG) c.sync();",
        "may have ended",
    ),
    "own_copy_before_its_barrier": (
        BARRIER + "cuda::memcpy_async(s + t, x + i, 4, bar); auto token = bar.arrive();"
        "if (!WRONG) bar.wait(cuda::std::move(token)); y[i] = s[t];",
        r"nothing awaited.*shared s\[",
    ),
    "copy_of_a_barrier_awaited_as_a_group": (
        BARRIER + "cuda::memcpy_async(s + t, x + i, 4, bar); __pipeline_commit();"
        "__pipeline_wait_prior(WRONG); y[i] = s[t]; s[t] = 0; bar.arrive_and_wait();",
        r"nothing awaited.*shared s\[",
    ),
    "unwritten_shared_memory": (
        "if (t < 128 - WRONG) s[t] = x[i]; __syncthreads(); y[i] = min(s[127], x[i]);",
        r"y\[0\] depends on memory that nothing wrote.*shared s\[127\]",
    ),
    "unwritten_padding": (
        "if (t < 100) s[t] = x[i]; __syncthreads(); u[t] = s[127 - t] + 1; __syncthreads();"
        "const int v = ((volatile int*)u)[127 - t]; y[i] = t < 100 + WRONG ? v : 0;",
        r"y\[100\] depends on memory that nothing wrote",
    ),
    "unwritten_output": ("y[i] = max(WRONG ? y[i] : 0, x[i]);", r"nothing wrote.*reads y\["),
    "unwritten_local_array": (
        "int a[64]; for (int j = WRONG; j < x[63]; ++j) a[j] = j; y[i] = a[flags[0]];",
        "nothing wrote.*local memory",
    ),
    "lane_outside_the_mask": (
        "if (t >= 20) return; const int v = __shfl_down_sync(0xfffff, x[i], 4);"
        "y[i] = t < 16 + WRONG ? v : 0;",
        r"y\[16\] depends on a lane",
    ),
    "division_by_zero": (
        "y[i] = 7 / (flags[0] + !WRONG);",
        r"y\[0\] depends on .*division by zero",
    ),
    "not_in_its_own_mask": ("y[i] = __shfl_sync(WRONG ? 0xffff : ~0, t, 0);", "not in the mask"),
    "barrier_against_syncwarp": (
        "if (t < 16 || !WRONG) __syncwarp(); __syncthreads(); y[i] = 1;",
        "deadlock",
    ),
    "barrier_of_too_many": (
        'asm volatile("bar.sync 1, %0;" :: "r"(128 + 32 * WRONG));',
        r"deadlock.*`bar\.sync`",
    ),
    "flag_never_set": (
        "if (b) spin(flags + WRONG); else atomicExch(flags, 1);",
        r"deadlock.*block 1.* on flags\[1\]",
    ),
    "block_that_spins": (
        "while (!__syncthreads_or(t < 32 && atomicAdd(flags, !WRONG))) {}",
        "deadlock",
    ),
    "ordinary_grid_sync": (
        "if (WRONG) cooperative_groups::this_grid().sync();",
        "cooperative launch",
    ),
    "recursion": ("y[i] = dive(1, WRONG ? 0 : x[9]);", "stack overflow"),
    "assertion": ("assert(!WRONG || i != 168);", "thread 40 of block 1.*i != 168"),
    "trap": ("if (WRONG && !flags[0]) __trap();", "trap"),
}
FIRST_LINE = HEADER.count("\n") + 1
OTHERS = """
__global__ void __launch_bounds__(32) bounded(int* x) {}
__global__ void count(int* x) { atomicAdd(x, 1); __syncthreads(); }
__global__ void speak(int* x) {
  if (threadIdx.x == 3) printf("%d, %s and %.1f%%\\n", threadIdx.x, "four", 2.5f);
}
__global__ void add_up(int* sum, volatile int* x, int n) {
  int total = 0;
  while (n--) total += x[n];
  *sum = total;
}
__global__ void forget(int* to, int n) {
  int bits;
  while (n--) bits |= *(volatile int*)to & n / 2;
  *to = bits;
}
__global__ void set(int* to) { cudaTriggerProgrammaticLaunchCompletion(); *to = 6; }
__global__ void copy(int* to, const int* from) { *to = *from; }
__global__ void copy_after_wait(int* to, const int* early, const int* late) {
  const int first = *(volatile const int*)early;
  cudaGridDependencySynchronize();
  *to = first + *(volatile const int*)late;
}
__global__ void answer(int* mine, int* other) { atomicExch(mine, 1); spin(other); }
"""
OTHER_NAMES = tuple(re.findall(r"(\w+)\(int\* \w+", OTHERS))


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    kernels = [
        f"template <int WRONG> __global__ void {name}(const int* x, int* y, int* flags) "
        f"{{ {START} {body} }}"
        for name, (body, _) in FAULTS.items()
    ]
    names = (*(f"{name}<{wrong}>" for name in FAULTS for wrong in (0, 1)), *OTHER_NAMES)
    text = HEADER + "\n".join(kernels) + OTHERS
    return module_in(tmp_path_factory.mktemp("faults"), text, templates=names)


@pytest.fixture(scope="module")
def emulator():
    return Emulator()


def array(name, values=None, count=256):
    if values is None:
        return Buffer(np.dtype(np.int32), count, None, name)
    return Buffer(np.dtype(np.int32), len(values), np.int32(values), name)


def run_fault(emulator, module, name, wrong, allows_races=False):
    x, y, flags = array("x", range(1, 257)), array("y"), array("flags", [0] * 256)
    cluster = 2 if name.startswith("cluster") else 1
    step = Launch(Kernel(module, f"{name}<{wrong}>", 128, cluster=cluster), 2, (x, y, flags))
    try:
        emulator.load(Plan((step,), allows_races=allows_races)).run("stream")
        emulator.memory.require_defined(y)
    finally:
        emulator.release()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_on_every_schedule_and_its_cure_passes(emulator, module, name):
    line = FIRST_LINE + list(FAULTS).index(name)
    # Each run has the next seed. A deadlock takes a moment to be sure of.
    for _ in range(1 if "deadlock" in FAULTS[name][1] else 6):
        with pytest.raises(CheckError, match=FAULTS[name][1]) as caught:
            run_fault(emulator, module, name, 1)
        assert f"user.cu:{5 if name == 'recursion' else line}" in str(caught.value)
        run_fault(emulator, module, name, 0)


def test_allowing_races_allows_nothing_else(emulator, module):
    for name in ("sum_without_atomic", "no_fence"):
        run_fault(emulator, module, name, 1, allows_races=True)
    for name in ("past_the_end", "unwritten_output"):
        with pytest.raises(CheckError, match=FAULTS[name][1]):
            run_fault(emulator, module, name, 1, allows_races=True)


def test_a_variable_that_nothing_sets_holds_each_poison_in_turn(emulator, module):
    output = array("output", [0])
    program = emulator.load(Plan((one_thread(module, "forget", output, np.int32(2)),)))
    for poison in POISON_BYTES:
        program.run("stream")
        assert emulator.memory.read(output).tobytes() == bytes([poison] * 4)


def run_steps(emulator, *steps):
    emulator.load(Plan(steps)).run("graph")


def one_thread(module, name, *arguments, **settings):
    return Launch(Kernel(module, name, 1), 1, arguments, **settings)


@pytest.mark.parametrize("streams", [2, 9])
def test_each_missing_dependency_between_streams_fails(emulator, module, streams):
    """Each stream sets a word, and then copies the word of the next stream."""
    words, outputs = ([array(f"{name}{at}", count=1) for at in range(streams)] for name in "wo")

    def steps(forgetful):
        for at in range(streams):
            yield one_thread(module, "set", words[at], stream=at)
        for at in range(streams):
            other = (at + 1) % streams
            after = () if at == forgetful else (other,)
            yield one_thread(module, "copy", outputs[at], words[other], stream=at, after=after)

    for forgetful in range(streams):
        for word in words:
            emulator.memory.reset(word)
        with pytest.raises(
            CheckError, match=rf"race on w{(forgetful + 1) % streams}\[0\].*`after`"
        ):
            run_steps(emulator, *steps(forgetful))
    run_steps(emulator, *steps(None))
    assert [emulator.memory.read(each)[0] for each in outputs] == [6] * streams


def test_a_write_may_not_overtake_a_read_in_another_stream(emulator, module):
    for _ in range(6):
        word, output = array("word", [5]), array("output", count=1)
        with pytest.raises(CheckError, match="race on word"):
            run_steps(
                emulator,
                one_thread(module, "copy", output, word),
                one_thread(module, "set", word, stream=1),
            )


def test_a_dependent_launch_may_read_only_constant_data_before_its_wait(emulator, module):
    def run(is_early):
        made, constant, output = array("made", [0]), array("constant", [1]), array("output", [0])
        sources = (made, constant) if is_early else (constant, made)
        second = one_thread(module, "copy_after_wait", output, *sources, start="dependent")
        run_steps(emulator, one_thread(module, "set", made), second)
        return emulator.memory.read(output)[0]

    for _ in range(6):
        assert run(is_early=False) == 7
        with pytest.raises(CheckError, match=r"before a dependent launch's wait, at made\[0\]"):
            run(is_early=True)


def test_kernels_on_different_streams_really_overlap(emulator, module):
    def ring(streams):
        words = [array(f"word{at}", [0]) for at in range(8)]
        return [
            one_thread(module, "answer", words[at], words[(at + 1) % 8], stream=at % streams)
            for at in range(8)
        ]

    run_steps(emulator, *ring(streams=8))
    with pytest.raises(CheckError, match="deadlock"):
        run_steps(emulator, *ring(streams=1))


@pytest.mark.parametrize(
    ("name", "grid", "block", "settings"),
    [
        ("bounded", 1, 64, {}),
        ("count", 0, 32, {}),
        ("count", (1, 70_000), 32, {}),
        ("count", 1, (64, 32), {}),
        ("count", 1, 32, {"shared_bytes": 2**20}),
        ("count", 3, 32, {"cluster": 2}),
        ("count", 10_000, 1024, {"start": "cooperative"}),
    ],
)
def test_a_launch_that_no_gpu_would_start_fails(emulator, module, name, grid, block, settings):
    settings = dict(settings)
    start = settings.pop("start", "ordinary")
    step = Launch(Kernel(module, name, block, **settings), grid, (array("x", [0]),), start)
    with pytest.raises(CheckError, match=f"kernel {name} cannot start"):
        run_steps(emulator, step)


@pytest.mark.slow
def test_a_long_pass_over_volatile_data_is_no_deadlock(emulator, module):
    total, ones = array("total", [0]), array("ones", np.ones(12_000_000))
    run_steps(emulator, one_thread(module, "add_up", total, ones, np.int32(ones.count)))
    assert emulator.memory.read(total)[0] == ones.count


def test_printf_stays_out_of_stdout(emulator, module, capfd):
    run_steps(emulator, Launch(Kernel(module, "speak", 8), 1, (None,)))
    assert capfd.readouterr() == ("", "3, four and 2.5%\n")


def test_buffers_of_any_size_are_aligned(emulator):
    for count in (0, 1, 3, 4097):
        values = np.arange(count, dtype=np.uint8)
        buffer = Buffer.holding(values)
        assert emulator.memory.address_of(buffer) % 256 == 0
        assert emulator.memory.read(buffer).tolist() == values.tolist()
