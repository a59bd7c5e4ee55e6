from dataclasses import replace

import numpy as np
import pytest
from helpers import packed

from bench.errors import CheckError
from bench.families.softmax.family import Dag
from bench.families.softmax.layout import AFTER_PRODUCERS, IN_PHASES, REPEATABLE
from bench.families.softmax.problem import SoftmaxProblem
from bench.records.traces import Trace

EPOCH = 1_700_000_000_000_000_000


def two_rows():
    """Row 0 has two tiles and finishes while row 1's one tile is still being reduced."""
    planned = SoftmaxProblem(packed(2048, 1), 0).tasks(AFTER_PRODUCERS, traced=True)
    trace = Trace.from_stamps(planned.stamps.initial, planned)
    for tasks, spans in (
        (trace.stamps["A"], [(0, 1), (0, 2), (1, 6)]),
        (trace.stamps["B"], [(2, 3), (6, 8)]),
        (trace.stamps["C"], [(3, 4), (7, 8), (8, 10)]),
    ):
        tasks["start_ns"], tasks["end_ns"] = EPOCH + 32 * np.transpose(spans)
        tasks["visits"] = 1
    trace.stamps["C"]["sm"] = 5
    return trace


def test_overlap_is_counted_as_the_study_does():
    trace = two_rows()
    replace(trace, graph=AFTER_PRODUCERS).check()
    record = trace.record("case", "file", Dag().trace_facts(trace), emulated=False, saved=True)
    assert (record.tasks, record.rows, record.tiles) == (8, 2, 3)
    assert (record.b_before_last_a, record.c_before_last_a, record.c_before_last_b) == (1, 1, 2)
    assert (record.span_us, record.timer_step_ns, record.observed_sms) == (0.32, 32, [0, 5])


def test_an_emulated_trace_has_no_span():
    record = two_rows().record("case", "file", {}, emulated=True, saved=True)
    assert (record.span_us, record.timer_step_ns) == (None, None)


def test_the_file_has_relative_times():
    lines = two_rows().to_csv().decode().splitlines()
    assert lines[0] == "kind,row,tile,start_ns,end_ns,sm,worker,visits"
    assert (lines[1], lines[5], lines[8]) == (
        "A,0,0,0,32,0,0,1",
        "B,1,-1,192,256,0,0,1",
        "C,1,2,256,320,5,0,1",
    )


@pytest.mark.parametrize("ordering", [AFTER_PRODUCERS, REPEATABLE])
@pytest.mark.parametrize(
    ("kind", "field", "change", "message"),
    [
        ("a", "visits", -1, "A .*tile 1 .*never"),
        ("b", "visits", -1, "B .*row 1 .*never"),
        ("c", "visits", 1, "C .*tile 1 .*once"),
        ("a", "end_ns", 1, "B .*row 0 .*before.* row's A"),
        ("c", "start_ns", -129, "C .*tile 1 .*before.* row's B"),
        ("c", "end_ns", -33, "C .*tile 1 .*ended before"),
    ],
)
def test_faults(ordering, kind, field, change, message):
    trace = two_rows()
    tasks = trace.stamps[kind.upper()]
    tasks[field][1] = int(tasks[field][1]) + change
    with pytest.raises(CheckError, match=message):
        replace(trace, graph=ordering).check()


def test_only_a_repeatable_ordering_allows_repeats_and_counts_them():
    trace = two_rows()
    trace.stamps["A"]["visits"][0], trace.stamps["B"]["visits"][1] = 3, 5
    replace(trace, graph=REPEATABLE).check()
    record = trace.record("case", "file", Dag().trace_facts(trace), emulated=False, saved=False)
    assert (record.repeated_a, record.repeated_b) == (2, 4)
    with pytest.raises(CheckError, match="more than once"):
        replace(trace, graph=AFTER_PRODUCERS).check()


def test_phases_must_not_overlap():
    with pytest.raises(CheckError, match=r"B .*row 0 .*before.* last A"):
        replace(two_rows(), graph=IN_PHASES).check()
