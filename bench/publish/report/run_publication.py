"""What `figures`, `verify` and `report` make of a run."""

from collections.abc import Iterator, Sequence

from bench.formatting import listed
from bench.publish.cases import run_view
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.disturbances import disturbances
from bench.publish.cases.findings import cases_by_sampling_warning
from bench.publish.decision.sentences import sweep_decision
from bench.publish.diff.conditions import conditions
from bench.publish.document import Block, Heading, Items, Note
from bench.publish.publication import FigureSet, Publication
from bench.publish.sweeps.view import sweep_blocks
from bench.publish.verify.audit import verify_evidence
from bench.records.saved_run import SavedRun
from bench.records.summary import Summary
from bench.records.verification import Verification


class RunPublication(Publication):
    files: SavedRun

    def __init__(self, run: SavedRun) -> None:
        self.files, self._summary = run, run.summary

    def origin(self) -> str:
        return run_view.origin(self._summary)

    def conditions(self) -> dict[str, str]:
        return conditions(self._summary)

    def disturbances(self) -> list[str]:
        return disturbances(self.files)

    def verification(self) -> Verification:
        return verify_evidence(self.files)

    def figures(self, cases: Sequence[str] = (), mode: str = "graph") -> FigureSet:
        from bench.publish.figures.catalogue import run_figures

        return run_figures(self.files, cases, mode)

    def findings(self) -> Iterator[Block]:
        """This leaves out the headlines, which share a table with those of other runs."""
        return _findings(self._summary)

    def tables(self) -> Iterator[Block]:
        """This leaves out the tables of the cases, which are joined with those of other runs."""
        summary = self._summary
        for sweep in summary.sweeps:
            yield from sweep_blocks(summary, sweep, details=True, level=4)


def _decisions(summary: Summary) -> Iterator[Block]:
    decisions = {sweep.name: sweep_decision(summary, sweep) for sweep in summary.sweeps}
    points = summary.points
    for case in (each for each in summary.timing_cases if each not in points):
        decisions[case] = run_view.decision_of(CaseView(summary, case))
    for name, lines in decisions.items():
        if lines:
            yield Heading(name, level=4)
            yield from lines


def _findings(summary: Summary) -> Iterator[Block]:
    yield from _decisions(summary)
    for case, record in summary.cases.items():
        for variant, why in record.failed.items():
            yield Note(f"{variant} FAILED on {case}: {why}.", "fault")
    for case, failure in summary.failed_points.items():
        yield Note(f"{case} was NOT MEASURED. {failure.reason}", "fault")
    if summary.emulated:
        yield Note(run_view.EMULATED_NOTICE, "strong")
        yield Items(
            [
                f"{case}: {listed(record.passed, 20) or 'no variant'} passed."
                for case, record in summary.cases.items()
            ]
        )
        return
    troubles = cases_by_sampling_warning(summary, summary.timing_cases)
    yield from (Note(f"{listed(cases)}: {what}", "warning") for what, cases in troubles.items())
