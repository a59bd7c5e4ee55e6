"""The examples, CuPy and Numba: on a GPU or, with --stand-in, on the stand-in driver."""

import re
import runpy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_header_directory
from helpers import ROOT, flat

import bench
from bench.devices.cuda.nvcc import find_nvcc

pytestmark = pytest.mark.gpu
compare = partial(bench.compare, rounds=2, batch=1)


@pytest.fixture
def with_values(request):
    """On the stand-in, NumPy has to compute what a kernel of CuPy or Numba does."""
    if not request.config.getoption("--stand-in"):
        return lambda launching, *_: launching()
    from standin_values import with_values

    return with_values


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize(
    ("example", "needs", "names"),
    [("with_pytorch.py", "torch", ["train"]), ("with_triton.py", "triton", ["unfused", "fused"])],
)
def test_the_examples(example, needs, names, monkeypatch):
    pytest.importorskip(needs)
    results = []
    monkeypatch.setattr(bench, "compare", lambda fn: results.append(compare(fn)))
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    (result,) = results
    assert [each for each in result.names if result[each].verified] == names, result
    assert not result.mismatches


def test_the_decode_example_stays_within_its_cache():
    pytest.importorskip("transformers")
    example = runpy.run_path(str(ROOT / "examples/with_transformers.py"))
    first = int(example["cache"].get_seq_length())
    # Three turns of full batches would run past the 64 free slots, and fault.
    result = bench.compare(example["decode"], inputs=example["token"], rounds=1, batch=16)
    assert (result.verified, int(example["cache"].get_seq_length())) == (True, first), result


def test_the_manuals_way_to_apply_the_graph():
    torch = pytest.importorskip("torch")
    page = (ROOT / "docs/your-python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(blocks[0] + blocks[-1], names := {"__name__": "model"})
    batches = torch.randn(2, 8, 512).cuda()
    found = [names["graphed_step"](batch) for batch in batches]
    for batch, output in zip(batches, found, strict=True):
        assert torch.allclose(output.cpu(), names["model"](batch).relu().cpu(), atol=1e-5)


def test_the_sweep_example():
    pytest.importorskip("torch")
    forward = runpy.run_path(str(ROOT / "examples/sweep_batches.py"))["forward"]
    result = bench.sweep(forward, batch=[1, 2**30, 4], rounds=2)
    assert [each.kind for each in result.summary.failed_points.values()] == ["machine"], result
    assert [result.at(batch=size).verified for size in (1, 4)] == [True, True], result


def test_the_cupy_example(with_values):
    example = runpy.run_path(str(ROOT / "examples/with_cupy.py"))

    def on_numpy(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    result = compare(partial(with_values, example["normalise"], on_numpy, example["x"]), cold=True)
    assert (result.verified, result.modes) == (True, ["stream", "native", "graph"]), result


def test_the_cpp_example(with_values):
    if not (find_nvcc() and find_nvidia_header_directory("cublas")):
        pytest.skip("it needs nvcc and cuBLAS")
    example = runpy.run_path(str(ROOT / "examples/with_cpp.py"))
    arrays = [example[name] for name in ("x", "weights", "bias")]

    def on_numpy(x, weights, bias):
        return np.maximum(x @ weights + bias, 0)

    def layer(stream):
        return with_values(lambda: example["layer"](stream), on_numpy, *arrays)

    result = compare(layer, inputs=arrays[0], reference=example["reference"])
    assert (result.verified, result.mismatches) == (True, {}), result
    assert result.nodes >= 2
    with pytest.raises(bench.CheckError):
        compare(lambda: layer(SimpleNamespace(ptr=0)))


@pytest.mark.alone
def test_the_pytest_example(with_values, cupy):
    (test,) = (
        function
        for name, function in runpy.run_path(str(ROOT / "examples/test_with_pytest.py")).items()
        if name.startswith("test_")
    )

    def launchbench(iterate):
        (x,) = (cell.cell_contents for cell in iterate.__closure__)
        return bench.compare(partial(with_values, iterate, np.cos, x), rounds=8, batch=2)

    test(launchbench)


def test_cupys_refusals(cupy):
    x, host = cupy.ones(64, np.float32), np.ones(64, np.float32)
    for function, said in (
        (lambda: (x + 1).get(), "it copies to the host"),
        (lambda: x + cupy.asarray(host), "the host"),
        (lambda stream: (x + 1, stream.synchronize())[0], "it synchronises"),
    ):
        with pytest.raises(bench.CheckError, match=said):
            compare(function)


def test_a_cupy_graph_is_timed_as_it_is(cupy, with_values):
    x, y = cupy.ones(64, np.float32), cupy.zeros(64, np.float32)
    eager = partial(with_values, lambda: cupy.add(x, 1, out=y), lambda x: x + 1, x)
    eager()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        eager()
        graph = stream.end_capture()
    result = compare({"eager": eager, "graphed": lambda: (graph.launch(), y)[1]})
    assert not result.mismatches, result
    assert "graphed launches a graph of its own" in flat(repr(result))


def test_a_python_function_on_the_stream(cupy):
    x = cupy.ones(64, np.float32)
    for queue in (
        lambda stream: stream.launch_host_func(id, None),
        lambda stream: cupy.cuda.runtime.launchHostFunc(stream.ptr, id, 0),
    ):
        with pytest.raises(bench.CheckError, match="it queues a Python function"):
            compare(lambda stream, queue=queue: (queue(stream), x + 1))


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_numba_launches_on_the_stream_that_it_is_given(with_values):
    cuda = pytest.importorskip("numba.cuda")
    if not cuda.is_available():
        pytest.skip("Numba cannot use this GPU")

    @cuda.jit
    def increment(values):
        values[cuda.grid(1)] += 1

    x = cuda.to_device(np.zeros(256, np.float32))

    def step(stream):
        on = cuda.external_stream(stream.ptr) if stream else 0
        return with_values(lambda: increment[2, 128, on](x) or x, lambda x: x + 1, x)

    assert compare(step).verified
    with pytest.raises(bench.CheckError, match="nothing was captured"):
        compare(lambda: step(None))
