"""Which figures the timings of one run, or of several together, can give."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from bench.formatting import listed
from bench.publish.cases.disturbances import disturbances
from bench.publish.cases.family_views import OwnFigure, RunCases, paged, views_of
from bench.publish.cases.run_view import origin
from bench.publish.cases.side_by_side import CaseInRuns, LabelledRun, cases_in_runs
from bench.publish.figures.bandwidth import bandwidth_figure, variants_with_bandwidth
from bench.publish.figures.breakdown import breakdown_figure
from bench.publish.figures.completion import completion_figure, gpu_time_figure
from bench.publish.figures.drawing import Drawing
from bench.publish.figures.page_layout import Source
from bench.publish.figures.panels import Page
from bench.publish.figures.ratios import ratio_figure
from bench.publish.figures.sweep_chart import sweep_charts
from bench.records.summary import SUMMARY_FILE

# These hold for one run. The pages of several have fewer cases, since each needs more lanes.
_PANELS_A_PAGE, _BANDWIDTH_ROWS_A_PAGE = 8, 40
_BANDWIDTH_COLUMNS_A_PAGE = 9
# A page has two panels across, and the runs in its panels add up to this many down.
_RUNS_DOWN_A_PAGE = 6
_BY_CASE = {
    "completion": ("Completion time, stream and graph", completion_figure),
    "ratios": ("What a graph buys", ratio_figure),
    "breakdown": ("Where the time goes", breakdown_figure),
}
_ONLY_OF_SEVERAL = {"gpu-time": ("Time on the GPU", gpu_time_figure)}


class TimingFigures:
    def __init__(self, runs: Sequence[LabelledRun], names: Collection[str]) -> None:
        self._runs, self._names = runs, names
        self._labels = [each.label for each in runs] if len(runs) > 1 else []
        self.cases = cases_in_runs(runs, names)
        self.left_out: list[str] = []
        self.drawings = list(self._drawings())

    def source(self, cases: Iterable[str]) -> Source:
        names = list(cases)
        if not self._labels:
            run = self._runs[0].run
            return Source(origin(run.summary), disturbances(run, names))
        runs = [each for each in self._runs if each.run.summary.timing_cases.keys() & names]
        first, *others = (f"{label}: {origin(run.summary)}" for label, run in runs)
        warnings = [f"{label}: {said}" for label, run in runs for said in disturbances(run, names)]
        return Source(first, warnings, others)

    def _drawings(self) -> Iterator[Drawing]:
        charts = list(sweep_charts({label: run.summary for label, run in self._runs}, self._names))
        yield from map(self._drawing, charts)
        charted = {case for chart in charts for case in chart.cases}
        families: dict[str, list[CaseInRuns]] = {}
        for case in self.cases:
            families.setdefault(case.first.family or "other", []).append(case)
        for family, timed in families.items():
            own = list(self._own_figures(family, timed))
            yield from map(self._drawing, own)
            covered = {case for figure in own if figure.replaces_panels for case in figure.cases}
            cases = [case for case in timed if case.first.name not in covered]
            cases.sort(key=_size_then_name)
            yield from self._panels(family, [c for c in cases if c.first.name not in charted])
            if any(case.first.bytes_moved != 0 for case in cases):
                yield from self._bandwidths(family, cases)

    def _own_figures(self, family: str, cases: Sequence[CaseInRuns]) -> Iterator[OwnFigure]:
        runs = [
            RunCases(label, run.summary, [case.views[at] for case in cases if at in case.views])
            for at, (label, run) in enumerate(self._runs)
        ]
        if self._labels:
            return views_of(family).overlaid_figures(runs)
        return views_of(family).figures(runs[0].summary, runs[0].views)

    def _drawing(self, figure: OwnFigure) -> Drawing:
        drawn = partial(figure.draw, figure.title, self.source(figure.cases))
        return Drawing(figure.name, figure.title, [SUMMARY_FILE], drawn, figure.can_overlay)

    def _page(self, title: str, cases: Sequence[CaseInRuns]) -> Page:
        return Page(title, self.source(case.first.name for case in cases), cases, self._labels)

    def _panels(self, family: str, cases: Sequence[CaseInRuns]) -> Iterator[Drawing]:
        figures = _BY_CASE | (_ONLY_OF_SEVERAL if self._labels else {})
        most = min(_PANELS_A_PAGE, 2 * max(1, _RUNS_DOWN_A_PAGE // len(self._runs)))
        for name, (title, draw) in figures.items():
            for suffix, part, shown in paged(cases, most):
                page = self._page(f"{title}: {family} cases{part}", shown)
                stem, drawn = f"{name}-{family}{suffix}", partial(draw, page)
                yield Drawing(stem, page.title, [SUMMARY_FILE], drawn, can_overlay=True)

    def _bandwidths(self, family: str, cases: Sequence[CaseInRuns]) -> Iterator[Drawing]:
        sized = [
            case
            for case in cases
            if any(view.bytes_moved and view.ranking() for view in case.views.values())
        ]
        if unsized := [case.title for case in cases if case not in sized]:
            self.left_out.append(f"Bandwidth of {listed(unsized, 3)}: no size or no device time.")
        l2_sizes = {run.summary.environment.l2_bytes for _, run in self._runs}
        l2_bytes = l2_sizes.pop() if len(l2_sizes) == 1 else None
        grids = [
            (rows, variants)
            for *_, rows in paged(sized, _BANDWIDTH_ROWS_A_PAGE // len(self._runs))
            for *_, variants in paged(variants_with_bandwidth(rows), _BANDWIDTH_COLUMNS_A_PAGE)
        ]
        for suffix, part, [(rows, variants)] in paged(grids, 1):
            page = self._page(f"Bandwidth against size: {family} cases{part}", rows)
            draw = partial(bandwidth_figure, page, variants, l2_bytes)
            stem = f"bandwidth-{family}{suffix}"
            yield Drawing(stem, page.title, [SUMMARY_FILE], draw, can_overlay=True)


def _size_then_name(case: CaseInRuns) -> tuple[int, str]:
    """The numbers in a name are padded, so that 4 comes before 20."""
    return case.first.bytes_moved or 0, re.sub(r"\d+", lambda n: n[0].zfill(20), case.title)
