"""How a family's cases are shown and verified. A family overrides what it does otherwise.

These defaults need only what a run says of itself, so they also serve a family that this release
does not have.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from math import ceil
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from bench.contract.registry import families
from bench.errors import UsageError
from bench.model.modes import Series
from bench.publish.cases import tables
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.findings import checks_passed, findings
from bench.publish.document import Block, Note
from bench.records.family_keys import COMPARISON_FAMILY
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, Durations, Ratio, Settings, Summary, TraceRecord
from bench.records.verification import Check, Verification

if TYPE_CHECKING:
    from bench.publish.figures.page_layout import PageLayout, Source
    from bench.records.traces import Trace

LEGEND = Note(
    "Times are medians. The stream and graph times are for one call and a sync. A GPU or events "
    "time is the GPU's time for a call in a batch. A ? means undecided.",
    "aside",
)
_Item = TypeVar("_Item")


class OwnFigure(NamedTuple):
    name: str
    title: str
    cases: Sequence[str]
    # Takes the title and the source.
    draw: "Callable[[str, Source], PageLayout]"
    # Whether its cases then need none of the figures that give each case a panel.
    replaces_panels: bool = False
    # Whether a figure of several runs together shows all that it does.
    can_overlay: bool = False


class RunCases(NamedTuple):
    """The timed cases of one family in one of several runs."""

    label: str
    summary: Summary
    views: Sequence[CaseView]


class FamilyViews:
    # What a case's bytes are, for the figure of bandwidth.
    bytes_note = "The least that the work must read and write"
    # Further metrics that an article may bind. They are times, and `bound_value` gives them.
    bound_metrics: Sequence[str] = ()
    # Whether the variant with the least GPU time is the winner that a report should name.
    is_ranked_by_gpu_time = True
    # Whether tables put a star on the variants whose stream mode Python submits.
    stars_python = True
    # Whether `--batch` and a variant's nodes decide the calls in each batch and unrolled graph.
    has_fixed_batches = True
    # Whether a case takes the name of its first variant, which changes with their order.
    is_named_after_first = False
    # Whether `over_first` sets whole calls of graphs against each other, and not their GPU time.
    compares_whole_graphs = False

    def facts(self, record: CaseRecord) -> list[str]:
        """Return the facts for a case's heading."""
        return []

    def table(self, view: CaseView, details: bool) -> Block:
        return tables.timing_table(view)

    def legend(self, details: bool) -> Note | None:
        """Return the note that is printed once under a run's tables."""
        return LEGEND

    def has_decision(self, view: CaseView) -> bool:
        """Whether the case is a user's choice between variants, and opens with what wins."""
        return False

    def findings(self, view: CaseView) -> str:
        return findings(view)

    def headline(self, view: CaseView) -> str:
        """Return what a report says of the case, beside its table of winners."""
        return "" if self.is_ranked_by_gpu_time else self.findings(view)

    def over_first(self, view: CaseView, variant: str) -> Ratio | None:
        return view.speed_up(variant, over=view.baseline)

    def checks_passed(self, summary: Summary, case: str) -> str:
        return checks_passed(summary, case)

    def kernel_tables(self, summary: Summary, case: str) -> list[Block]:
        resources = tables.resource_table(summary.cases[case])
        return ["", resources, "", tables.check_table(summary, case), ""]

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        if sentences := self.findings(view):
            yield sentences
        yield self.table(view, details)
        if set(view.through_python) & set(view.timings.variants):
            yield "* Its stream mode is submitted by Python, and includes Python's cost."

    def detail_blocks(self, view: CaseView) -> Iterator[Block]:
        return iter(())

    def run_blocks(self, summary: Summary, level: int) -> Iterator[Block]:
        """Yield what holds for several of the family's cases together. It follows the last case."""
        return iter(())

    def figures(self, summary: Summary, views: Sequence[CaseView]) -> Iterator[OwnFigure]:
        return iter(())

    def overlaid_figures(self, runs: Sequence[RunCases]) -> Iterator[OwnFigure]:
        """Yield charts that hold several runs. The place of a run gives its colour."""
        return iter(())

    def bound_value(self, summary: Summary, case: str, series: Series, metric: str) -> float:
        raise UsageError(f"The run has no {metric} for {series} on {case}.")

    def ungated_launches(self, record: CaseRecord, series: Series) -> int:
        """Count the launches of one call that the GPU may wait for, although a gate came before."""
        return 0

    def is_due(self, record: CaseRecord, series: Series, settings: Settings) -> bool:
        """Return whether the run was asked to time that series."""
        return record.was_requested(series.variant, settings)

    def rebuilt_outcomes(self, record: CaseRecord) -> CaseRecord | None:
        """Return the record as it must be, or None if its variants pass, fail or are skipped."""
        return None

    def life(self, run: SavedRun, case: str) -> Mapping[str, Durations]:
        """Return the stages of a graph's life, from the raw samples if the run has them."""
        return {}

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        """Yield what does not add up in a case's record and its graphs' node counts."""
        return iter(())

    def trace_faults(self, case: CaseRecord, record: TraceRecord) -> Iterator[str]:
        return iter(())

    def covers(self, case: CaseRecord, trace: "Trace") -> bool:
        """Whether a saved trace has the tasks that the case needs."""
        return True

    def verify_run(
        self, run: SavedRun, carried: Verification, record: Verification, work: Check
    ) -> None:
        """Adds what holds between cases to `work` and `record`. `carried` is the stored run."""


def views_of(family: str | None) -> FamilyViews:
    return _made(known_views().get(family or ""))


def known_views() -> dict[str, str | None]:
    """Name the views for each `family` that a case may have. `compare` records cases too."""
    of_families = {name: family.views for name, family in families().items()}
    return of_families | {COMPARISON_FAMILY: "bench.comparison.views:ComparisonViews"}


def all_views() -> list[FamilyViews]:
    return list(dict.fromkeys(map(_made, known_views().values())))


def paged(items: Sequence[_Item], each: int) -> Iterator[tuple[str, str, Sequence[_Item]]]:
    """Yield for each page a suffix for its file's name, one for its title, and its items."""
    pages = ceil(len(items) / each)
    for number in range(1, pages + 1):
        suffix, part = (f"-{number}", f", {number} of {pages}") if pages > 1 else ("", "")
        yield suffix, part, items[(number - 1) * each : number * each]


@cache
def _made(name: str | None) -> FamilyViews:
    views: FamilyViews = resolve_name(name)() if name else FamilyViews()
    return views
