"""What only hardware can show. No test here asserts a speed."""

import json

import numpy as np
import pytest
from helpers import BY_NAME, matrix, packed, run

from bench.contract.registry import select_variants
from bench.devices.selection import open_device
from bench.families.softmax import cudnn
from bench.families.softmax.cases import Case, case_from_name
from bench.families.softmax.checks import check_softmax, same_bits
from bench.families.softmax.dataflow import PATIENCE
from bench.families.softmax.inputs import fixture_input
from bench.families.softmax.problem import SoftmaxProblem
from bench.families.softmax.reference import Reference
from bench.records.summary import METRICS

pytestmark = pytest.mark.gpu


def test_the_main_command(cli, tmp_path):
    outcome = cli("run", "--case", "dag-128-0-ragged", "--rounds", 6, "--out", "run", "--json")
    assert outcome.code == 0, outcome.err
    summary = json.loads(outcome.out)
    assert not summary["emulated"]
    assert summary["environment"]["sms"] > 0
    timings = summary["timing_cases"]["dag-128-0-ragged"]
    assert timings["samples"] == 6 * (2 + 2 * 9)
    assert list(timings["timing_variants"]["dataflow_graph"]) == list(METRICS)
    assert len(summary["traces"]) == 24
    assert all(trace["tasks"] == 2176 and trace["span_us"] > 0 for trace in summary["traces"])
    assert "separate_b" in (tmp_path / "run/graphs/dag-128-0-ragged/separate.dot").read_text()
    assert cli("verify", "run").code == 0


def test_cudnn_goes_through_the_same_loop(gpu):
    if "cudnn" not in cudnn.versions():
        pytest.skip("cuDNN is not installed")
    result = run("row-32-1024-balanced", gpu, "cudnn")
    assert result.graph_nodes["cudnn"] >= 1
    assert result.timings.median("cudnn_graph", "gated_us") > 0


@pytest.mark.parametrize(
    "case",
    ["row-7-781-balanced", "row-300-33-balanced-fp16", "row-3-70001-balanced-bf16"],
)
def test_peers_go_through_the_same_checks_and_rounds(gpu, case):
    pytest.importorskip("triton")
    result = run(case, gpu, "torch", "triton")
    assert result.record.through_python == ["torch", "triton"]
    assert result.timings.variants == ["torch", "triton", "copy", "empty"], result.record
    assert result.graph_nodes["torch"] == result.graph_nodes["triton"] == 1


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("cols", [128, 5000])
def test_cudnn_in_a_half_type_is_timed_or_ruled_out_by_its_error(gpu, cols, dtype):
    record = run(matrix(8, cols, dtype=dtype), gpu, "cudnn").record
    assert record.failed == {}
    assert "nan" not in record.skipped.get("cudnn", "")


def test_run_uses_what_tune_kept(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    case = ("--case", "row-512-781-balanced", "--variant", "tuned", "--json")
    ranking = json.loads(cli("tune", *case).out)["cases"][0]["rankings"][0]
    summary = json.loads(cli("run", *case, "--rounds", 1).out)
    used = summary["cases"]["row-512-781-balanced"]["configs"]["tuned"]
    assert used == {"source": "tuned", "parameters": ranking["winner"]}


@pytest.mark.parametrize("family", ["row", "dag"])
def test_buffers_past_2_to_the_31_elements(gpu, family):
    """Only the last rows, which lie past that index, are written and compared."""
    from cuda.bindings import driver

    cols, last_rows = 4093, 4
    layout = SoftmaxProblem(Case("huge", family, 2**31 // cols + 1 + last_rows, cols, "fp16"), 0)
    if gpu.memory.free_bytes() < 10 * layout.elements:
        pytest.skip("needs 20 GiB of free GPU memory")
    tail = SoftmaxProblem(matrix(last_rows, cols, dtype="fp16"), 0)
    values = fixture_input(tail, 2, 0)
    offset, output = layout.input.nbytes - values.nbytes, np.empty_like(values)
    driver.cuMemcpyHtoD(gpu.memory.address_of(layout.input) + offset, values, values.nbytes)
    for variant in select_variants(layout.case):
        if variant.name not in ("cudnn", "dag", "empty", "pipelined_pdl"):
            gpu.memory.reset(layout.output)
            gpu.load(variant.plan(layout, gpu))
            address = gpu.memory.address_of(layout.output) + offset
            driver.cuMemcpyDtoH(output, address, output.nbytes)
            if variant.name == "copy":
                assert same_bits(output, values)
            else:
                check_softmax(output, Reference(tail, values))
    gpu.release()


def test_our_kernels_use_no_local_memory(gpu):
    resources = run("row-64-1024-balanced", gpu, "tuned").record.resources
    resources |= run(packed(8192, 77), gpu, "dataflow").record.resources
    assert [resources[name][0].local_bytes for name in ("tuned", "dataflow")] == [0, 0]


@pytest.mark.alone
def test_a_huge_batch_does_not_overflow_the_queue_behind_the_gate(gpu):
    timings = run("row-1-128-balanced", gpu, "staged", batch=2000, rounds=3).timings
    assert timings.median("staged_stream", "gated_us") > 0


def test_a_planted_fault_is_caught_on_hardware(plant):
    kernels = plant("tuned.cu", "if (row < rows)", "if (row < rows - 1)")
    result = run("row-7-781-balanced", open_device("0", kernels=kernels), "tuned")
    assert "row 6, column 0 is nan" in result.record.failed["tuned"]
    assert "tuned_graph" not in result.timings.timing_variants


@pytest.mark.parametrize("patience", [0, PATIENCE])
@pytest.mark.parametrize("case", [case_from_name("dag-512-0-ragged"), packed(5, 6_000_001, 70_000)])
def test_dataflow_gives_the_same_bits_as_its_input_alternates(gpu, case, patience):
    """With no patience, stand-ins race the owners in every launch."""
    from bench.devices.cuda.calls import submit

    layout = SoftmaxProblem(case, 0)
    program = gpu.load(BY_NAME["dataflow"].plan(layout, gpu, patience=patience))
    inputs = [fixture_input(layout, fixture, 0) for fixture in (2, 3)]
    first_outputs = {}
    for turn, launches in enumerate(np.tile([0, 0, 1, 500, 0], 4)):
        gpu.memory.write(layout.input, inputs[turn % 2])
        gpu.memory.reset(layout.output)
        submit(program.calls["graph"], int(launches))
        program.run("stream")
        output = gpu.memory.read(layout.output)
        assert same_bits(output, first_outputs.setdefault(turn % 2, output))
    gpu.release()
    for turn, output in first_outputs.items():
        check_softmax(output, Reference(layout, inputs[turn]))
