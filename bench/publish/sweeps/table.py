"""The table of a sweep: a row for each point and variant, in the order of the axes."""

from collections.abc import Sequence

from bench.formatting import MISSING, factor, judged, microseconds, size
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import views_of
from bench.publish.document import Row, Table, Words, table_of
from bench.publish.sweeps.lines import Line, Padding, contenders, gain_of, times_us
from bench.records.summary import Summary
from bench.records.sweep_record import SweepRecord

_VARIANT, _CHECKS, _SPEED_UP = map(Words, ["variant", "checks", "graph speed-up"])
_TIMED = "timed"


def sweep_tables(summary: Summary, sweep: SweepRecord, lines: Sequence[Line]) -> list[Table]:
    """Only the given lines get columns on padding.

    With several variants, the columns on a graph's cost would not fit, and get their own table.
    """
    views = {case: CaseView(summary, case) for case in sweep.points if case in summary.timing_cases}
    outcomes = {case: _outcomes(summary, sweep, case, views.get(case)) for case in sweep.points}
    has_variants = len(set().union(*outcomes.values()) - {MISSING}) > 1 or not views
    copies = any(view.copies_inputs(each) for view in views.values() for each in contenders(view))
    paddings = {
        (reading.case, line.variant): padding
        for line in lines
        if line.can_be_padded and line.paying
        for reading, padding in zip(line.readings, line.padding(), strict=False)
    }
    axes = {axis: _axis_title(sweep, axis) for axis in sweep.axes}
    timings, costs = list[Row](), list[Row]()
    for case, point in sweep.points.items():
        for variant, outcome in outcomes[case].items():
            row: Row = {column: str(point[axis]) for axis, column in axes.items()}
            row |= {_VARIANT: variant} if has_variants else {}
            if outcome != _TIMED:
                timings.append(row | {_SPEED_UP if views else _CHECKS: outcome})
                continue
            timings.append(row | _timing_cells(views[case], variant, has_variants, copies))
            cost = _cost_cells(views[case], variant, paddings.get((case, variant)))
            if not has_variants:
                timings[-1] |= cost
            elif cost:
                costs.append(row | cost)
    return [table_of(timings), *([table_of(costs)] if costs else [])]


def _axis_title(sweep: SweepRecord, axis: str) -> str:
    title = f"axis {axis}" if axis in (_VARIANT, _CHECKS) else axis
    return title if axis == sweep.size_axis else Words(title)


def _outcomes(
    summary: Summary, sweep: SweepRecord, case: str, view: CaseView | None
) -> dict[str, str]:
    """Return what became of each variant that gets a row at this point."""
    shown = [each for each in contenders(view) if each not in view.alike_twins] if view else []
    found = dict.fromkeys(shown, _TIMED)
    if not (record := summary.cases.get(case)):
        return found or {MISSING: "FAILED" if case in sweep.failures else "not run"}
    untimed = dict.fromkeys(() if view else record.passed, "passed")
    untimed |= dict.fromkeys(record.skipped, "skipped") | dict.fromkeys(record.failed, "FAILED")
    variants = record.roles.keys() - record.floors
    return found | {name: outcome for name, outcome in untimed.items() if name in variants}


def _timing_cells(view: CaseView, variant: str, has_variants: bool, copies: bool) -> Row:
    (stream, graph), views = times_us(view, variant), views_of(view.family)
    row: Row = {
        "stream µs": microseconds(stream),
        "copies + graph µs" if copies else "graph µs": microseconds(graph),
        _SPEED_UP: _graph_speed_up(view, variant),
    }
    if not (has_variants and views.compares_whole_graphs):
        row["GPU µs"] = microseconds(view.device_us(variant))
    if has_variants:
        row[Words("speed-up vs the first")] = judged(views.over_first(view, variant))
    return row


def _cost_cells(view: CaseView, variant: str, padding: Padding | None) -> Row:
    held = view.graph_memory_bytes(variant)
    row: Row = {} if held is None else {"graph memory": size(held)}
    if padding:
        row["padding costs"] = f"{round(100 * padding.extra):+,}%"
        row["padded speed-up"] = factor(padding.speedup)
    return row


def _graph_speed_up(view: CaseView, variant: str) -> str:
    if variant in view.unmatched:
        return "MISMATCH"
    return "UNVERIFIED" if variant in view.unverified else judged(gain_of(view, variant))
