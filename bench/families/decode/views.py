"""What the decode family adds to a run's tables, figures and verification."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from bench.errors import UsageError
from bench.families.decode.cases import case_from_name, case_from_sizes
from bench.formatting import MISSING, counted, judged, microseconds, percent
from bench.model.modes import MODES
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews, OwnFigure, paged
from bench.publish.cases.findings import findings
from bench.publish.document import Block, Note, Words, table
from bench.records.summary import CaseRecord, Summary

if TYPE_CHECKING:
    from bench.records.traces import Trace

CASES_A_PAGE = 8
_LEGEND = Note(
    "Times are medians. The stream and graph times are for one step and a sync. The later columns "
    "follow from the GPU's time for a step in a batch of graph launches. A ? means undecided.",
    "aside",
)


class DecodeViews(FamilyViews):
    bytes_note = "One read of the weights and of the cache"

    def facts(self, record: CaseRecord) -> list[str]:
        if not (case := case_from_sizes(record.sizes)):
            return []
        return [counted(case.shape.layers, "layer"), f"position {case.position:,}"]

    def table(self, view: CaseView, details: bool) -> Block:
        def row(variant: str) -> list[str]:
            is_floor, time = variant in view.floors, view.device_us(variant)
            rate, share = view.gigabytes_per_second(variant), view.share_of_floor(variant)
            return [
                view.starred(variant),
                f"{view.nodes[variant]:,}" if variant in view.nodes else MISSING,
                *(microseconds(view.completion_us(variant, mode)) for mode in MODES),
                microseconds(time),
                f"{1e6 / time:,.0f}" if time and not is_floor else MISSING,
                f"{rate:,.0f}" if rate else MISSING,
                percent(share) if share else MISSING,
                judged(None if is_floor else view.speed_up(variant, over=view.baseline)),
            ]

        headers = [Words("variant"), "graph nodes", "stream µs", "graph µs", "GPU µs a token"]
        headers += ["tokens /s", "GB/s", "of read", Words(f"speed-up vs {view.baseline}")]
        return table(headers, map(row, view.timings.variants))

    def legend(self, details: bool) -> Note:
        return _LEGEND

    def findings(self, view: CaseView) -> str:
        """A graph matters most to the baseline, which has the most launches."""
        return findings(view, graphed=view.baseline)

    def figures(self, summary: Summary, views: Sequence[CaseView]) -> Iterator[OwnFigure]:
        from bench.families.decode.ladder import ladder_figure, rungs

        climbed = [view for view in views if len(rungs(view)) > 1]
        for suffix, part, shown in paged(climbed, CASES_A_PAGE):
            yield OwnFigure(
                f"ladder-decode{suffix}",
                f"From stream launches to one kernel: what each step buys{part}",
                [view.name for view in shown],
                partial(ladder_figure, views=shown),
            )

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        """Check the sizes and the bytes, on which every bandwidth rests."""
        if not (case := case_from_sizes(record.sizes)):
            yield "it lacks its model's sizes"
            return
        if record.bytes_moved != case.bytes_moved:
            yield "the bytes that it moves do not follow from its sizes"
        try:
            if (named := case_from_name(name)) and named.sizes != record.sizes:
                yield "its sizes are not those of its name"
        except UsageError:
            yield "its name spells no case"

    def covers(self, case: CaseRecord, trace: "Trace") -> bool:
        """The head's tasks count as one more layer."""
        traced = {int(layer) for groups in trace.groups.values() for layer in set(groups)}
        return traced == set(range(len(traced))) and len(traced) - 1 == case.sizes.get("layers")
