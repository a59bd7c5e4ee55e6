"""The table of a sweep: a row for each point and variant, in the order of the axes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bench.formatting import MISSING, factor, judged, microseconds, size
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import views_of
from bench.publish.document import Table, table
from bench.publish.sweeps.lines import Line, Padding, contenders, gain_of, times_us
from bench.records.summary import CaseRecord, Summary
from bench.records.sweep_record import SweepRecord

# By its header, the function that gives a column's cell for a case and a variant.
_Columns = dict[str, Callable[[CaseView, str], str]]
_CHECKS, _SPEED_UP = "< checks", "< graph\n speed-up"


class _Row(NamedTuple):
    case: str
    variant: str
    # None for a row without timings, which says why under `outcome`.
    view: CaseView | None
    outcome: str = ""


def sweep_tables(summary: Summary, sweep: SweepRecord, lines: Sequence[Line]) -> list[Table]:
    """Only the given lines get columns on padding.

    With several variants, the columns on a graph's cost would not fit, and get their own table.
    """
    rows = [row for case in sweep.points for row in _rows(summary, sweep, case)]
    views = [row.view for row in rows if row.view]
    if not views:
        return [_table(sweep, rows, {_CHECKS: lambda view, variant: MISSING}, True)]
    has_variants = len({row.variant for row in rows} - {MISSING}) > 1
    timings, costs = _timing_columns(views, has_variants), _cost_columns(views, lines)
    if not (has_variants and costs):
        return [_table(sweep, rows, timings | costs, has_variants)]
    timed = [
        row
        for row in rows
        if row.view and any(cell(row.view, row.variant) != MISSING for cell in costs.values())
    ]
    return [_table(sweep, rows, timings, True), _table(sweep, timed, costs, True)]


def _table(
    sweep: SweepRecord, rows: Sequence[_Row], columns: _Columns, has_variants: bool
) -> Table:
    def cells(row: _Row) -> Iterator[str]:
        yield from (f"{sweep.points[row.case][axis]} " for axis in axes)
        yield from [row.variant] if has_variants else []
        for header, cell in columns.items():
            if row.view:
                yield cell(row.view, row.variant)
            else:
                yield f" {row.outcome}" if header in (_CHECKS, _SPEED_UP) else MISSING

    axes, size_axis = sweep.axes, sweep.size_axis
    headers = [f"{'' if axis == size_axis else '<'}{axis} " for axis in axes]
    headers += ["<variant"] if has_variants else []
    return table([*headers, *columns], (list(cells(row)) for row in rows))


def _rows(summary: Summary, sweep: SweepRecord, case: str) -> list[_Row]:
    record = summary.cases.get(case)
    view = CaseView(summary, case) if case in summary.timing_cases else None
    if record is None and view is None:
        return [_Row(case, MISSING, None, "FAILED" if case in sweep.failures else "not run")]
    shown = [each for each in contenders(view) if each not in view.alike_twins] if view else []
    timed = [_Row(case, variant, view) for variant in shown]
    return timed + (_untimed(case, record, view is None) if record else [])


def _untimed(case: str, record: CaseRecord, has_no_timings: bool) -> list[_Row]:
    outcomes: dict[str, Mapping[str, object]] = {
        "passed": record.passed if has_no_timings else {},
        "skipped": record.skipped_variants,
        "FAILED": record.failed,
    }
    return [
        _Row(case, variant, None, outcome)
        for outcome, variants in outcomes.items()
        for variant in variants
        if variant not in record.floors
    ]


def _timing_columns(views: Sequence[CaseView], has_variants: bool) -> _Columns:
    copies = any(view.copies_inputs(each) for view in views for each in contenders(view))
    columns: _Columns = {
        " stream\nµs": lambda view, each: microseconds(times_us(view, each)[0]),
        " copies +\ngraph µs" if copies else "  graph\nµs": (
            lambda view, each: microseconds(times_us(view, each)[1])
        ),
        _SPEED_UP: _graph_speed_up,
    }
    if not (has_variants and any(views_of(view.family).compares_whole_graphs for view in views)):
        columns[" gated\nµs"] = lambda view, each: microseconds(view.device_us(each))
    if has_variants:
        columns["< speed-up vs\n the first"] = _over_first
    return columns


def _cost_columns(views: Sequence[CaseView], lines: Sequence[Line]) -> _Columns:
    paddings = {
        (reading.case, line.variant): padding
        for line in lines
        if line.can_be_padded and line.paying
        for reading, padding in zip(line.readings, line.padding(), strict=False)
    }

    def of_padding(spell: Callable[[Padding], str]) -> Callable[[CaseView, str], str]:
        return lambda view, each: (
            spell(found) if (found := paddings.get((view.name, each))) else MISSING
        )

    has_memory = any(view.record and view.record.graph_costs for view in views)
    columns: _Columns = {" graph\nmemory": _memory} if has_memory else {}
    if paddings:
        columns[" padding\ncosts"] = of_padding(lambda each: f"{round(100 * each.extra):+,}%")
        columns[" padded\nspeed-up"] = of_padding(lambda each: factor(each.speedup))
    return columns


def _over_first(view: CaseView, variant: str) -> str:
    return f" {judged(views_of(view.family).over_first(view, variant))}"


def _graph_speed_up(view: CaseView, variant: str) -> str:
    if variant in view.unmatched:
        return " MISMATCH"
    return " UNVERIFIED" if variant in view.unverified else f" {judged(gain_of(view, variant))}"


def _memory(view: CaseView, variant: str) -> str:
    held = view.graph_memory_bytes(variant)
    return MISSING if held is None else f" {size(held)}"
