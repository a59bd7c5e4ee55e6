"""What the checks of a user's kernels catch, and what they must let pass."""

import runpy

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, mentions
from scipy import special
from standin import Script

import bench
from bench.families.own.arguments import converted
from bench.families.own.reference import Reference
from bench.model.plan import Parameter
from bench.records.summary import read_summary

EVERYDAY = runpy.run_path(str(ROOT / "tests/families/workloads/everyday.py"))
SOURCE = """
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void add(const float* x, float* y) { y[threadIdx.x] += x[threadIdx.x]; }
__global__ void clobber(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] *= 2; }
__global__ void fill(int* y, int value) { y[threadIdx.x] = value; }
__global__ void flag(bool* y) { y[threadIdx.x] = true; }
__global__ void cached(const float* x, float* kept, float* y) {
  if (kept[threadIdx.x] == 0) kept[threadIdx.x] = 2 * x[threadIdx.x];
  y[threadIdx.x] = kept[threadIdx.x];
}
"""
N = 32


def doubling(factor=2, **options):
    work = bench.Workload(SOURCE, lambda x: factor * x)
    x = work.input("x", lambda rng: rng.standard_normal(N, np.float32))
    return work, x, work.output("y", N, np.float32, **options)


def variant(work, name):
    return work.variant(name, trace=False, pdl=False)


def failures(work):
    return bench.run(work, device="cpu", check=False).failed


def test_a_variant_cannot_live_on_what_another_left():
    work, x, y = doubling(4)
    t = work.scratch("t", N, np.float32)
    right = variant(work, "right")
    right.launch("twice", 1, N, (x, t))
    right.launch("twice", 1, N, (t, y))
    variant(work, "reads_scratch").launch("twice", 1, N, (t, y))
    short = variant(work, "short")
    short.launch("twice", 1, N, (x, t))
    short.launch("twice", 1, N - 1, (t, y))
    failed = failures(work)
    assert list(failed) == ["reads_scratch", "short"]
    assert mentions(failed["short"], f"1 of {N} ... [{N - 1}]")
    with pytest.raises(bench.CheckError, match="short"):
        bench.run(work, device="cpu")


def test_an_accumulated_output_needs_zeroing():
    work, x, y = doubling(1)
    variant(work, "forgets").launch("add", 1, N, (x, y))
    zeroes = variant(work, "zeroes")
    zeroes.zero(y[:1])
    zeroes.zero(y[1:])
    zeroes.launch("add", 1, N, (x, y))
    assert list(failures(work)) == ["forgets"]


FOLDS = """
template <class T> __device__ T larger(T a, T b) { return a > b ? a : b; }
template <class T> __device__ T smaller(T a, T b) { return a < b ? a : b; }
__global__ void fold(const TYPE* x, TYPE* kept) { *kept = STEP; }
__global__ void pass_on(const TYPE* kept, TYPE* y) { *y = *kept; }
"""


@pytest.mark.parametrize(
    ("c_type", "dtype", "kept_as", "step"),
    [
        ("float", "float32", "output", "fmaxf(*kept, *x)"),
        ("float", "float32", "float32", "fminf(*kept, *x)"),
        ("float", "float32", "uint8", "fmaxf(*kept, *x)"),
        ("float", "float32", "output", "__uint_as_float(smaller(*(unsigned*)kept, *(unsigned*)x))"),
        ("int", "int32", "output", "larger(*kept, *x)"),
        ("unsigned", "uint32", "output", "larger(*kept, *x)"),
        ("unsigned", "uint32", "uint32", "smaller(*kept, *x)"),
    ],
)
def test_a_maximum_or_minimum_over_unwritten_memory_fails(c_type, dtype, kept_as, step):
    work = bench.Workload(FOLDS.replace("TYPE", c_type).replace("STEP", step), lambda x: x)
    x = work.input("x", np.full(1, 2**32 - 9 if dtype == "uint32" else 5, dtype))
    y = kept = work.output("y", 1, dtype)
    if kept_as != "output":
        kept = work.scratch("kept", 4, kept_as).view(dtype)
    folds = variant(work, "folds")
    folds.launch("fold", 1, 1, (x, kept))
    folds.launch("pass_on", 1, 1, (kept, y))
    variant(work, "right").launch("pass_on", 1, 1, (x, y))
    assert list(failures(work)) == ["folds"]


def test_an_output_starts_each_check_from_its_initial_values():
    work = bench.Workload(SOURCE, lambda x: x + 3)
    x, y = work.input("x", np.ones(N, np.float32)), work.output("y", N, np.float32, initial=3)
    variant(work, "adds").launch("add", 1, N, (x, y))
    assert not failures(work)


def test_an_overwritten_input_fails_that_variant_alone():
    work, x, y = doubling()
    variant(work, "clobbers").launch("clobber", 1, N, (x, y))
    variant(work, "right").launch("twice", 1, N, (x, y))
    assert list(failures(work)) == ["clobbers"]


def test_a_result_that_is_kept_from_an_earlier_call_fails_the_second_check():
    work, x, y = doubling()
    kept = work.scratch("kept", N, np.float32, initial=0)
    variant(work, "caches").launch("cached", 1, N, (x, kept, y))
    assert "fixture 3" in failures(work)["caches"]


@pytest.mark.parametrize("value", [-1, 0, -(2**31)])
def test_an_unwritten_integer_never_passes(value):
    work = bench.Workload(SOURCE, lambda: np.full(N, value), rtol=1.0)
    y = work.output("y", N, np.int32)
    for name, threads in (("whole", N), ("short", N - 1)):
        variant(work, name).launch("fill", 1, threads, (y, value))
    variant(work, "off_by_one").launch("fill", 1, N, (y, value + 1))
    assert list(failures(work)) == ["short", "off_by_one"]


def test_an_unwritten_flag_never_passes():
    work = bench.Workload(SOURCE, lambda: np.ones(N, bool))
    y = work.output("y", N, bool)
    for name, threads in (("whole", N), ("short", N - 1)):
        variant(work, name).launch("flag", 1, threads, (y,))
    assert list(failures(work)) == ["short"]


def two_streams(is_sliced):
    work, x, y = doubling(4)
    t = work.scratch("t", 2 * N, np.float32)
    t = t[N:] if is_sliced else t
    for name in ("waits", "races"):
        streams = variant(work, name)
        first = streams.launch("twice", 1, N, (x, t))
        streams.launch("twice", 1, N, (t, y), stream=1, after=first if name == "waits" else ())
    return work


@pytest.mark.parametrize("where", ["stand-in", pytest.param("0", marks=pytest.mark.gpu)])
def test_a_missing_dependency_fails_on_a_gpu_that_happens_to_keep_the_order(
    where, request, monkeypatch
):
    if where == "stand-in":
        device = request.getfixturevalue("scripted")(Script())
        monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    result = bench.run(two_streams(False), device=where, rounds=1, batch=1, check=False)
    (timings,) = result.summary.timing_cases.values()
    assert (list(result.failed), timings.variants) == (["races"], ["waits", "copy", "empty"])


@pytest.mark.parametrize("is_sliced", [False, True])
def test_a_missing_dependency_between_streams_fails(is_sliced):
    work = two_streams(is_sliced)
    for seed in range(6):
        assert list(bench.run(work, device="cpu", seed=seed, check=False).failed) == ["races"]


def test_a_check_that_cannot_fail_is_refused():
    work, x, y = doubling(0, initial=0)
    variant(work, "any").launch("twice", 1, N, (x, y))
    with pytest.raises(bench.UsageError):
        failures(work)


@pytest.mark.parametrize(
    "wrong",
    [
        {"defines": {"FORGETS_COUNTERS": 1}},
        {"waits": {"part": "total"}},
        {"declared": 19},
        {"declared": 21},
    ],
    ids=str,
)
def test_faults_of_a_persistent_kernel(wrong):
    assert list(failures(EVERYDAY["queued_sum"](**wrong))) == ["queue"]


def judge(reference, dtype=np.float32, tolerance=(), **inputs):
    work = bench.Workload(SOURCE, reference, **dict(tolerance))
    for name, values in inputs.items():
        work.input(name, values)
    output = work.output("y", np.shape(reference(**inputs)), dtype).declared
    judging = Reference(work, inputs)
    return judging.expected["y"], lambda y: not judging.judge(output, y.astype(dtype)).mismatch


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def one_by_one(terms):
    return np.cumsum(terms, axis=-1, dtype=np.float32)[..., -1]


def silu(x):
    return x * special.expit(x)


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("seed", range(4))
def test_sums_in_the_worst_order_pass_and_a_thousandth_more_does_not(seed):
    a, b, x = normal(seed, 512, 4096), normal(seed + 10, 512, 4096), normal(seed + 20, 4096)
    for reference, found in (
        (lambda a, b, x: a @ x, one_by_one(a * x)),
        (lambda a, b, x: silu(a @ x) * (b @ x), silu(one_by_one(a * x)) * one_by_one(b * x)),
        (lambda a, b, x: a[:32].sum(keepdims=True)[0], one_by_one(a[:32].reshape(1, -1))),
        (lambda a, b, x: special.softmax(a @ x / 8), special.softmax(one_by_one(a * x) / 8)),
    ):
        _, passes = judge(reference, a=a, b=b, x=x)
        assert passes(found)
        assert not passes(found * 1.001)


def test_elements_of_a_softmax_far_below_its_largest_are_checked():
    x = 6 * normal(0, 1000)
    expected, passes = judge(lambda x: special.softmax(x), x=x)
    median = np.sort(expected)[500]
    assert median < 1e-7 * expected.max()
    assert passes(special.softmax(x))
    assert not passes(np.where(expected == median, 1.01, 1) * expected)
    assert not passes(np.where(expected < median / 100, 0, expected))


def test_usual_formulas_pass_where_they_cancel():
    x = 2 * normal(0, 100_000)
    for reference, found in (
        (lambda x: np.tanh(x), 1 - 2 / (np.exp(2 * x) + 1)),
        (lambda x: x * special.ndtr(x), x / 2 * (1 + special.erf(x * np.float32(0.5**0.5)))),
        (lambda x: np.log(1 + np.exp(3 * x)), np.log(1 + np.exp(3 * x))),
        (lambda x: np.log1p(np.exp(3 * x)), np.log(1 + np.exp(3 * x))),
        (lambda x: np.cosh(5 * x) ** -2, 1 - np.tanh(5 * x) ** 2),
        (lambda x: np.expm1(-abs(x)), np.exp(-abs(x)) - 1),
        (lambda x: 2 * np.sin(x / 2) ** 2, 1 - np.cos(x)),
        (lambda x: x - x.mean(), x - one_by_one(x) / len(x)),
    ):
        assert found.dtype == np.float32
        assert judge(reference, x=x)[1](found)


@pytest.mark.parametrize(
    ("dtype", "error"), [(np.float64, 1e-8), (np.float16, 0.005), (ml_dtypes.bfloat16, 0.04)]
)
def test_the_tolerance_follows_the_type(dtype, error):
    expected, passes = judge(lambda x: np.exp(x), dtype, x=normal(0, 1000).astype(dtype))
    assert passes(expected)
    assert not passes(expected * (1 + error))


def test_the_tolerance_can_be_set_but_never_admits_nan():
    x = normal(0, 100)
    expected, loose = judge(lambda x: 3 * x, tolerance={"rtol": 0.01}, x=x)
    assert loose(expected * 1.009)
    assert not loose(np.where(x == x[7], np.nan, expected))
    assert not judge(lambda x: 3 * x, tolerance={"rtol": 1e-9}, x=x)[1](expected)


INT, FLOAT = Parameter(4, "integer", "int32"), Parameter(4, "float", "float32")
SIZE, HALF = Parameter(8, "integer", "uint64"), Parameter(2, "float", "float16")
FLOATS, PAIR = Parameter(8, "pointer", "float32"), Parameter(8, "struct")


@pytest.mark.parametrize(
    ("given", "parameter", "passed"),
    [
        (7, INT, np.int32(7)),
        (7, FLOAT, np.float32(7)),
        (0.1, FLOAT, np.float32(0.1)),
        (-np.inf, HALF, np.float16(-np.inf)),
        (2**40, SIZE, np.uint64(2**40)),
        (np.int64(5), SIZE, np.uint64(5)),
        (True, Parameter(1, "integer", "bool"), np.True_),
        (np.complex64(1j), PAIR, np.complex64(1j)),
        (None, FLOATS, None),
    ],
)
def test_numbers_are_converted_to_the_parameters_type(given, parameter, passed):
    (found,) = converted("k", [given], [parameter], None)
    assert (type(found), found) == (type(passed), passed)


@pytest.mark.parametrize(
    ("given", "parameter"),
    [
        *((each, INT) for each in (2**31, 1.0, np.float32(1), np.int64(1), np.uint32(2**31), "1")),
        *((each, FLOAT) for each in (np.float64(1), np.int32(1), 1e39, 10**400, 1j, None)),
        *((each, FLOATS) for each in (0, np.uint64(8), np.ones(4, np.float32), [1.0])),
        (-1, SIZE),
        (ml_dtypes.bfloat16(1), HALF),
        (np.zeros(1, [("a", "f4")]), PAIR),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(given, parameter):
    with pytest.raises(bench.UsageError, match="Argument 1 of k"):
        converted("k", [given], [parameter], None)


def test_an_array_must_have_the_pointers_type_or_be_viewed_as_it():
    _, x, _ = doubling()
    words = Parameter(8, "pointer", "uint32")
    for parameter in (words, SIZE):
        with pytest.raises(bench.UsageError):
            converted("k", [x], [parameter], id)
    assert converted("k", [x.view("int32")[3:]], [words], lambda each: each.offset_bytes) == (12,)


def test_only_the_variant_that_allows_races_may_have_them(tmp_path):
    source = """__global__ void mark(const float* x, int* seen, float* y) {
      if (!*seen) *seen = threadIdx.x + 1;
      y[threadIdx.x] = 2 * x[threadIdx.x];
    }"""
    work = bench.Workload(source, lambda x: 2 * x)
    x = work.input("x", lambda rng: rng.standard_normal(N, np.float32))
    seen, y = work.scratch("seen", 1, np.int32), work.output("y", N, np.float32)
    for name in ("strict", "chaotic"):
        each = work.variant(name, trace=False, pdl=False, allow_races=name == "chaotic")
        each.zero(seen)
        each.launch("mark", 1, N, (x, seen, y))
    result = bench.run(work, device="cpu", check=False)
    assert list(result.failed) == ["strict"]
    assert mentions(result.failed["strict"], "seen[0] ... source.cu:2")
    result.save(tmp_path / "run")
    (record,) = read_summary(tmp_path / "run").cases.values()
    assert record.allows_races == ["chaotic"]
