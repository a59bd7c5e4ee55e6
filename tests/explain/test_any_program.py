"""What must hold for every profile, on programs drawn at random."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import Program, export, trace
from pytest import approx  # noqa: PT013

from bench.errors import UsageError
from bench.explain.analysis.costs import load_costs
from bench.explain.analysis.explanation import Request, explain
from bench.explain.readers.opening import open_profile
from bench.explain.views.tables import explanation_blocks, overview_blocks
from bench.publish.render.terminal import to_text
from bench.records.summary import encode_json

ACTIONS = {
    "add": lambda program, size: program.launch("add", size % 7),
    "gemm": lambda program, size: program.launch("gemm", size),
    "other stream": lambda program, size: program.launch("mul", size, stream=9),
    "collective": lambda program, size: program.launch("ncclKernel_AllReduce", size, stream=8),
    "held": lambda program, size: program.launch("late", 2, not_before=program.now + size),
    "orphan": lambda program, size: program.work.append(
        ("kernel", "orphan", program.now, program.now + size, 7, 0, 1, None, False)
    ),
    "replay": lambda program, size: program.replay([("norm", 2), ("gemm", size)]),
    "pause": Program.pause,
    "sync": lambda program, size: program.sync(),
    "download": lambda program, size: program.download(),
    "allocate": lambda program, size: program.call("cudaMalloc", size),
    "other thread": lambda program, size: setattr(program, "thread", 21 - program.thread),
}
SCRIPTS = st.lists(
    st.tuples(st.sampled_from(sorted(ACTIONS)), st.sampled_from([0, 1, 3, 40, 2000])), max_size=9
)
OPTIONS = [
    {},
    {},
    {"range_name": "step"},
    {"skip_first": 1},
    {"step_kernels": 4},
    {"step_time_ns": 40_000},
]
COSTS = load_costs(None)


@pytest.mark.slow
@settings(max_examples=300)
@given(SCRIPTS, SCRIPTS, st.integers(1, 14), st.booleans(), st.sampled_from(OPTIONS), st.booleans())
def test_the_ladder_is_in_order(
    tmp_path_factory, start, step, repeats, is_marked, options, is_export
):
    program = Program()
    program.launch("first", 1)
    for number, script in enumerate([start, *repeats * [step]]):
        with program.range("step" if number and is_marked else "other"):
            for action, size in script:
                ACTIONS[action](program, size)
    path = (export if is_export else trace)(tmp_path_factory.mktemp("any") / "p", program)
    try:
        found = explain(open_profile(path), "p", Request(COSTS, 10, **options)).found
    except UsageError:
        assert options
        return
    assert json.loads(encode_json(found))["verdict"] == found.verdict
    assert len(to_text(overview_blocks(found)).splitlines()) <= 30
    assert len([*overview_blocks(found)]) < len([*explanation_blocks(found, 10, [], False, True)])
    for each in found.steps:
        assert sum(each.time_by_cause_ns.values()) == approx(each.profiled_ns, abs=5)
        low, high = each.graph_range_ns
        assert 0 <= low <= each.graph_ns <= high <= each.now_ns
        assert each.graph_ns <= each.unprofiled_ns <= each.now_ns
        assert each.persistent_ns <= each.fused_ns <= each.graph_ns >= each.pdl_ns
        assert each.graph_saving_ns == approx(each.unprofiled_ns - each.graph_ns, abs=2)
        if each.now_ns == each.profiled_ns:
            busy = sum(
                each.time_by_cause_ns[cause] for cause in ("kernels", "communication", "copies")
            )
            assert each.graph_ns >= busy - 3
    idle = sum(device.idle_ns for device in found.devices)
    assert sum(each.saving_high_ns for each in found.graph_candidates) <= idle
