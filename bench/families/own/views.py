"""What a user's workload adds to a run's tables and to its verification."""

from collections.abc import Iterator, Mapping

from bench.formatting import counted, microseconds
from bench.model.modes import GRAPH, MODES, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import timing_table, twins_note
from bench.publish.document import Block, Note, Table, Words, table
from bench.records.summary import CaseRecord

_PASS_NOTE = Note(
    "The time of a pass is that of one call and a sync, divided by its passes. So it includes a "
    "share of the launches outside the loop. Where the host decides, the GPU time includes the "
    "GPU's waits for it.",
    "aside",
)


class WorkloadViews(FamilyViews):
    bytes_note = "The bytes of the inputs and the outputs, or those that the workload states"

    def facts(self, record: CaseRecord) -> list[str]:
        facts = [counted(len(record.arrays), "array")]
        if counts := {loop.passes for loop in record.loops.values()}:
            fewest = f"{min(counts):,} to " if len(counts) > 1 else ""
            facts.append(fewest + counted(max(counts), "pass", "passes"))
        by_nvcc = {each for each in record.compilers.values() if each.startswith("nvcc")}
        return facts + [f"built with {each}" for each in sorted(by_nvcc)]

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        yield timing_table(view)
        yield from twins_note([view])
        if view.record and view.record.loops:
            yield from ("", _pass_table(view, view.record), _PASS_NOTE)

    def ungated_launches(self, record: CaseRecord, series: Series) -> int:
        loop = record.loops.get(series.variant)
        if not (loop and loop.host_launches):
            return 0
        return loop.passes * (1 if series.mode == GRAPH.name else loop.host_launches)

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        if record.only_floors_passed and not record.failed:
            yield "no variant could be run, so no output was checked"
        for variant, loop in record.loops.items():
            own = record.variants_of_twins.get(variant, variant)
            if loop.passes != record.loops.get(own, loop).passes:
                yield f"{own} and {variant} both passed, but stopped at different passes"
            # The host launches nothing in a twin's pass, and the graphs hold more than the pass.
            possible = range(1, nodes.get(variant, 0)) if own == variant else [0]
            if loop.host_launches not in possible:
                yield f"a pass of {variant} cannot have {loop.host_launches:,} launches by the host"

    def has_decision(self, view: CaseView) -> bool:
        return True


def _pass_table(view: CaseView, record: CaseRecord) -> Table:
    rows = (
        [
            variant,
            "host" if loop.host_launches else "WHILE node",
            f"{loop.passes:,}",
            *(microseconds(view.pass_us(variant, mode)) for mode in MODES),
        ]
        for variant, loop in record.loops.items()
        if variant not in view.alike_twins
    )
    headers = [Words("variant"), Words("decided by"), "passes"]
    headers += ["stream µs a pass", "graph µs a pass"]
    return table(headers, rows)
