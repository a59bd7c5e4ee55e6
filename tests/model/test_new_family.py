"""A family that the core has never heard of is run, stored, drawn and verified like any other."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import edit_json, reseal
from standin import Script, installed_driver

from bench import families
from bench.contract.family import Family
from bench.contract.problem import Checker, Problem
from bench.errors import CheckError
from bench.families.floors import COPY, EMPTY
from bench.model.plan import Buffer, Kernel, Launch, Module, Plan, Tasks
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.model.variant import Variant
from bench.records.summary import CaseRecord
from bench.records.traces import stamp_buffer

LAYERS, COUNT = 3, 64
SOURCE = """
#include "parts/step.cuh"
#include "trace.cuh"

KERNEL step(const float* x, float* y, Stamp* stamps, int first_slot) {
  const u64 start_ns = trace_start();
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  y[at] = x[at] + STEP;
  __syncthreads();
  if (threadIdx.x == 0) trace_end(stamps, first_slot + blockIdx.x, start_ns, blockIdx.x);
}
"""
# Each layer steps up and then down, and waits for the layer before.
GRAPH = TaskGraph(
    (
        TaskKind("up", "up", (Wait("down", -1),)),
        TaskKind("down", "down", (Wait("up"),)),
    ),
    group="layer",
    item="block",
)


@dataclass(frozen=True)
class Stairs:
    name: str
    family = "stairs"
    bytes_moved = 8 * COUNT


class StairsChecker(Checker):
    def __init__(self, problem, values):
        self.problem, self.expected = problem, {"y": values["x"] + 2 * LAYERS}

    def check(self, variant, plan, memory):
        if not np.array_equal(memory.read(self.problem.outputs["y"]), self.expected["y"]):
            raise CheckError("y is wrong")
        return 0.0


class StairsProblem(Problem):
    sha256 = "0"

    def __init__(self, case, file):
        self.case, self.file = case, file
        self.inputs, self.outputs = ({name: Buffer.empty("f4", COUNT)} for name in "xy")

    def record(self):
        return CaseRecord("stairs", bytes_moved=self.case.bytes_moved)

    def fixture(self, number):
        return {"x": np.arange(COUNT, dtype="f4") * number}

    def checker(self, values):
        return StairsChecker(self, values)


def steps(problem, capacity, traced=False, streams=1):
    """With two streams, each launch waits for the one before it on the other."""
    kernel = Kernel(Module.of(problem.file, TRACED=traced), "step", COUNT // 2)
    between = [Buffer.empty("f4", COUNT) for _ in range(2 * LAYERS - 1)]
    buffers = [problem.inputs["x"], *between, problem.outputs["y"]]
    stamps = stamp_buffer(4 * LAYERS)
    launches = tuple(
        Launch(
            kernel,
            2,
            (buffers[at], buffers[at + 1], stamps, np.int32(2 * at)),
            stream=at % streams,
            after=(at - 1,) if at and streams > 1 else (),
        )
        for at in range(2 * LAYERS)
    )
    slots = np.arange(4 * LAYERS).reshape(LAYERS, 2, 2)
    groups = dict.fromkeys(("up", "down"), np.repeat(np.arange(LAYERS), 2))
    tasks = Tasks(GRAPH, stamps, groups, {"up": slots[:, 0].ravel(), "down": slots[:, 1].ravel()})
    return Plan(launches, tasks=tasks if traced else None)


class StairsFamily(Family):
    name = "stairs"
    variants = (
        Variant("plain", "", steps, is_traced=True),
        Variant("crossed", "", lambda *given: steps(*given, streams=2)),
        COPY,
        EMPTY,
    )

    def __init__(self, file):
        self.file = file

    def case_from_name(self, name):
        return Stairs(name) if name == "stairs-3" else None

    def problem(self, case, seed):
        return StairsProblem(case, self.file)


@pytest.fixture
def record(scripted_cli, tmp_path, monkeypatch):
    """Runs the family, and then forgets it."""
    (tmp_path / "source/parts").mkdir(parents=True)
    (tmp_path / "source/parts/step.cuh").write_text("#define STEP 1.0f\n")
    (tmp_path / "source/stairs.cu").write_text(SOURCE)

    def recorded(out):
        with monkeypatch.context() as patch:
            family = StairsFamily(str(tmp_path / "source/stairs.cu"))
            patch.setattr(families, "FAMILIES", (*families.FAMILIES, family))
            script = Script(kernel_ns={"step": 1000}, graph_launch_ns=500, instance_luck_ns=0.01)
            options = ("--case", "stairs-3", "--rounds", 6, "--out", out, "--json")
            outcome = scripted_cli(script, "run", *options)
        return outcome.code, json.loads(outcome.out)

    return recorded


def test_it_is_timed_in_both_modes_and_on_fresh_instances(record):
    code, summary = record("run")
    timings = summary["timing_cases"]["stairs-3"]
    single = {
        name: each["host_single_us"]["median"] for name, each in timings["timing_variants"].items()
    }
    # Six kernels of 1 µs, and a sync of 1.5 µs. A launch takes 2 µs, or 0.5 µs for the whole graph.
    assert (code, single["plain_stream"], single["plain_graph"]) == pytest.approx(
        (0, 14.5, 8), abs=0.01
    )
    ratio = timings["paired_completion_ratios"]["plain_stream/plain_graph"]
    assert (ratio["median"], ratio["verdict"]) == (pytest.approx(14.5 / 8, abs=0.01), "faster")
    instances = [each for each in installed_driver().instances if len(each.graph) == 2 * LAYERS]
    # Three builds are checked. Each round has new ones for two variants and the control.
    assert len(instances) == 3 + 3 * 6


@pytest.mark.slow
def test_dependencies_between_streams_become_the_graphs_edges(record):
    record("run")
    chains = [
        graph
        for graph in installed_driver().graphs
        if len(graph) == 2 * LAYERS and all(graph[at - 1] in graph[at].after for at in range(1, 6))
    ]
    # The timed and the traced build of one variant, and the variant on two streams.
    assert len(chains) == 3


@pytest.mark.slow
def test_its_run_needs_neither_the_family_nor_its_files(record, cli, tmp_path):
    record("run")
    (tmp_path / "source/stairs.cu").unlink()
    assert json.loads(cli("verify", "run", "--json").out)["verified"]
    for command in (("show", "run", "--details"), ("report", "run"), ("diff", "run", "run")):
        assert cli(*command).code == 0
    (drawn,) = json.loads(cli("figures", "run", "--json").out).values()
    assert {each["name"] for each in drawn["figures"]} >= {
        "bandwidth-stairs",
        "timeline-sm-stairs-3",
        "timeline-layer-stairs-3",
    }
    assert str(tmp_path) not in (tmp_path / "run/summary.json").read_text()


def test_its_traces_are_held_to_the_task_graph_that_the_run_stores(record, cli, tmp_path):
    record("run")

    def wait_for_the_next_layer(summary):
        summary["cases"]["stairs-3"]["task_graphs"]["plain"]["kinds"][0]["waits"][0]["offset"] = 1

    edit_json(tmp_path / "run/summary.json", wait_for_the_next_layer)
    reseal(tmp_path / "run")
    checks = json.loads(cli("verify", "run", "--json").out)["checks"]
    assert [check["name"] for check in checks if check["faults"]] == ["traces"]


@pytest.mark.slow
def test_a_header_in_a_subfolder_is_part_of_the_source(record, cli, tmp_path):
    _, first = record("first")
    (tmp_path / "source/unrelated.cu").write_text("// no kernel includes this")
    assert record("same")[1]["environment"] == first["environment"]
    (tmp_path / "source/parts/step.cuh").write_text("#define STEP 2.0f\n")
    code, changed = record("changed")
    # A stale build would still give the right output.
    assert (code, list(changed["cases"]["stairs-3"]["failed"])) == (1, ["plain", "crossed"])
    before, after = (each["cases"]["stairs-3"]["sources"] for each in (first, changed))
    assert [name for name in before if before[name] != after[name]] == ["plain", "crossed"]
