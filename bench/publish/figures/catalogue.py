"""Which figures a run can give, and what it lacks for the others."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from bench.contract.problem import TIMED_FIXTURE
from bench.errors import unknown
from bench.formatting import listed
from bench.model.modes import GRAPH
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.figures.chrome_trace import chrome_trace
from bench.publish.figures.drawing import Drawing
from bench.publish.figures.timelines import Lanes, Launch, timeline_figure
from bench.publish.figures.timing_figures import TimingFigures
from bench.records.files import trace_file
from bench.records.saved_run import SavedRun
from bench.records.summary import SUMMARY_FILE, Summary


class Catalogue:
    def __init__(self, run: SavedRun, patterns: Sequence[str] = (), mode: str = "graph") -> None:
        self._run, self._summary, self._mode = run, run.summary, mode
        self._cases = chosen_cases(list(run.summary.cases | run.summary.timing_cases), patterns)
        self.left_out = list(unmeasured(run.summary))
        self.launches = self._read_launches()
        self._timed = TimingFigures([LabelledRun(run.name, run)], self._cases)
        if not self._timed.cases:
            why = "an emulated run has" if run.summary.emulated else "these cases have"
            self.left_out.append(f"Completion, ratios, breakdown and bandwidth: {why} no timings.")
        self.left_out += self._timed.left_out
        self.drawings = [*self._timed.drawings, *self._timeline_drawings()]

    def chrome_traces(self) -> Iterator[tuple[str, bytes]]:
        for case, launches in self.launches.items():
            for launch in launches:
                name = launch.record.file.removesuffix(".csv")
                yield f"{case}/{name}.json", chrome_trace(launch, self._summary)

    def _read_launches(self) -> dict[str, list[Launch]]:
        launches: dict[str, list[Launch]] = {}
        unsaved: dict[str, None] = {}
        # The emulator runs all modes alike, and traces only one.
        mode = GRAPH.name if self._summary.emulated else self._mode
        for record in self._summary.traces:
            if record.case not in self._cases or not record.is_of(mode, TIMED_FIXTURE):
                continue
            if record.saved and self._run.has_evidence(record.case):
                self._run.require_unchanged([trace_file(record.case, record.file)])
                launches.setdefault(record.case, []).append(Launch(record, self._run.trace(record)))
            else:
                unsaved[record.case] = None
        if unsaved:
            why = (
                "their traces were not saved, but `run --traces all` would save them"
                if all(map(self._run.has_evidence, unsaved))
                else "a summary alone has no task traces"
            )
            self.left_out.append(f"Task timelines of {listed(unsaved, 3)}: {why}.")
        return launches

    def _timeline_drawings(self) -> Iterator[Drawing]:
        emulated = self._summary.emulated
        for case, launches in self.launches.items():
            inputs = [SUMMARY_FILE, *(trace_file(case, each.record.file) for each in launches)]
            source = self._timed.source([case])
            nouns: dict[Lanes, str] = {"sm": "SM"}
            traces = [each.trace for each in launches]
            if any(trace.graph.has_groups for trace in traces):
                nouns["group"] = traces[0].graph.group
            for lanes, noun in nouns.items():
                kind = "Task order" if emulated else "Tasks"
                title = f"{kind} by {noun}: {case}, {self._mode} mode"
                draw = partial(timeline_figure, title, source, launches, lanes, emulated)
                yield Drawing(f"timeline-{noun.lower()}-{case}", title, inputs, draw)


def unmeasured(summary: Summary) -> Iterator[str]:
    if unfinished := summary.unfinished:
        yield f"Every figure of {listed(unfinished, 3)}: the run is unfinished."
    if failed := summary.failed_points:
        yield f"Every figure of {listed(failed, 3)}: it was not measured."


def chosen_cases(cases: list[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(case, pattern) for case in cases):
            raise unknown("case", pattern, cases, "`show` lists the run's cases.")
    return [case for case in cases if not patterns or any(fnmatchcase(case, p) for p in patterns)]
