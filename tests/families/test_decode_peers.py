"""The peers' arithmetic, on PyTorch for the CPU, and their whole path where there is a GPU."""

import ctypes
import weakref
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from decode_helpers import (
    LLAMA,
    NO_PLAN,
    VARIANTS,
    past_of,
    prepared,
    real_problem,
    seeded_problem,
)
from helpers import run

from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE
from bench.devices.emulator.memory import constant_values
from bench.errors import UnsupportedError
from bench.families.decode.peers import step_on_buffers
from bench.families.decode.reference import forward
from bench.families.decode.shapes import SHAPES, by_role

torch = pytest.importorskip("torch")

WIDE = replace(LLAMA, heads=3, kv_heads=1, head_width=128, ties_head=True)


@pytest.fixture
def on_the_cpu(monkeypatch):
    def tensor_of(buffer, memory):
        constant = constant_values(buffer)
        address = memory.address_of(buffer) if constant is None else constant.ctypes.data
        raw = (ctypes.c_char * buffer.nbytes).from_address(address)
        return torch.frombuffer(raw, dtype=getattr(torch, buffer.dtype.name))

    monkeypatch.setattr("bench.families.pytorch.tensor_of", tensor_of)
    yield
    torch.compiler.reset()


def worst_error(problem, **options):
    """Of one step that is made once, and then given each fixture."""
    memory = prepared(problem, problem.fixture(TIMED_FIXTURE))
    step, errors = step_on_buffers(problem, memory, **options), []
    for values in map(problem.fixture, (TIMED_FIXTURE, CHANGED_FIXTURE)):
        problem.prepare(memory, NO_PLAN, values)
        step()
        errors.append(problem.checker(values).check(VARIANTS["torch"], NO_PLAN, memory))
    return max(errors)


@pytest.mark.parametrize("position", [0, 16, 300])
@pytest.mark.parametrize("shape", [SHAPES["tiny"], WIDE])
def test_the_eager_peer_is_within_its_tolerance(on_the_cpu, shape, position):
    problem = seeded_problem(shape, position)
    assert 0.05 < worst_error(problem, compiled=False, attention_kernel=True) < 0.7


def test_that_tolerance_suits_a_trained_model(on_the_cpu, tmp_path):
    assert 0.05 < worst_error(real_problem(tmp_path), compiled=False, attention_kernel=True) < 0.7


@pytest.mark.parametrize("attention_kernel", [False, True])
def test_the_compiled_peer_compiles_once_for_all_layers_and_positions(on_the_cpu, attention_kernel):
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert worst_error(seeded_problem(), compiled=True, attention_kernel=attention_kernel) < 0.7


@pytest.mark.parametrize(("architecture", "starts"), [(80, {False}), (90, {False, True})])
def test_inductor_is_told_of_dependent_launch_where_the_gpu_has_it(
    on_the_cpu, monkeypatch, architecture, starts
):
    """The configurations are loaded side by side, and none may reuse another's compiled code."""
    told = []

    def compile_fx(graph, inputs, config_patches, **more):
        told.append(config_patches.get("triton.enable_pdl", False))
        return graph

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    problem, capacity = seeded_problem(), SimpleNamespace(architecture=architecture)
    for config in VARIANTS["torch_compile"].configs(problem, capacity):
        told.clear()
        assert worst_error(problem, compiled=True, **config) < 0.7
        assert set(told) == {bool(config["dependent"])}
        starts = starts - set(told)
    assert not starts


def step_of_copies(problem, values, convert, **options):
    from bench.families.decode.torch_model import decode_step

    def copy(array):
        return convert(torch.tensor(array if array.dtype.kind == "i" else array.astype(np.float32)))

    model = problem.model
    weights = {role: copy(getattr(model.weights, role)) for role in model.shape.weight_shapes}
    arrays = {**values, "cosines": model.cosines, "sines": model.sines}
    arrays |= {name: np.zeros(each.count, each.dtype) for name, each in problem.outputs.items()}
    tensors = {name: copy(each) for name, each in arrays.items()}
    return decode_step(model.shape, by_role(weights), tensors, compiled=False, **options), tensors


@pytest.mark.parametrize("attention_kernel", [False, True])
@pytest.mark.parametrize("shape", [SHAPES["tiny"], WIDE])
def test_in_float32_the_peer_is_the_reference(shape, attention_kernel):
    """All that remains is that this cache does not round the new entries."""
    problem = seeded_problem(shape, position=40)
    values = problem.fixture(TIMED_FIXTURE)
    step, tensors = step_of_copies(
        problem, values, lambda each: each, attention_kernel=attention_kernel
    )
    step()
    right = forward(problem.model, values["token"], past_of(values)).logits
    assert tensors["logits"].numpy() == pytest.approx(right, abs=3e-3)


@pytest.mark.parametrize("attention_kernel", [False, True])
def test_the_host_never_reads_a_value_so_a_step_can_be_captured(attention_kernel):
    """A tensor on the meta device has no values, and raises if one is asked for."""
    problem = seeded_problem()
    step, tensors = step_of_copies(
        problem, problem.fixture(2), lambda each: each.to("meta"), attention_kernel=attention_kernel
    )
    step()
    assert tensors["next_token"]._version == 1


def test_a_bound_peer_steps_inside_its_own_pool_until_it_is_released(on_the_cpu, monkeypatch):
    pools, entered, streams = weakref.WeakSet(), [], ["ours"]

    class Pool:
        def __init__(self):
            pools.add(self)

    @contextmanager
    def use_mem_pool(pool):
        before = memory.read(problem.next_token)[0]
        # PyTorch 2.14 raises if the current stream is the one that we may be capturing.
        assert streams[-1] == "idle"
        yield
        assert streams[-1] == "ours"
        entered.append((pool in pools, before, memory.read(problem.next_token)[0]))

    monkeypatch.setattr("bench.families.pytorch.torch_on", lambda stream: torch)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: streams[-1])
    monkeypatch.setattr(torch.cuda, "set_stream", streams.append)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: "idle")
    monkeypatch.setattr(torch.cuda, "MemPool", Pool)
    monkeypatch.setattr(torch.cuda, "use_mem_pool", use_mem_pool)
    problem = seeded_problem()
    memory = prepared(problem, values := problem.fixture(TIMED_FIXTURE))
    (call,) = VARIANTS["torch"].plan(problem, SimpleNamespace(architecture=90)).steps
    with ExitStack() as cleanup:
        step = call.bind(memory, 0, cleanup)
        problem.prepare(memory, NO_PLAN, values)
        step()
    assert entered == [(True, -1, problem.checker(values).expected["logits"].argmax())]
    assert not pools


def test_a_gpu_without_bfloat16_skips_the_peers():
    with pytest.raises(UnsupportedError):
        VARIANTS["torch"].plan(seeded_problem(), SimpleNamespace(architecture=75))


@pytest.mark.gpu
def test_both_peers_pass_as_streams_and_as_graphs(gpu):
    if gpu.architecture < 80:
        pytest.skip("needs bfloat16")
    record = run("decode-tiny-16", gpu, "torch", "torch_compile").record
    assert (record.failed, record.skipped) == ({}, {})
