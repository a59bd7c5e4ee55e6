"""What the softmax families add to a run's tables and to its verification."""

from collections.abc import Iterator, Mapping

from bench.contract.registry import families
from bench.families.softmax import verify
from bench.formatting import counted
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import described_table
from bench.publish.document import Block, Note
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, TraceRecord
from bench.records.traces import Trace
from bench.records.verification import Check, Verification

_BRIEF_LEGEND = Note(
    "GPU µs is the GPU's median time for a call in a batch of graph launches. The last column is "
    "for one call and a sync on the host. A ? means undecided.",
    "aside",
)


class SoftmaxViews(FamilyViews):
    bytes_note = "One read and one write of every element"

    def facts(self, record: CaseRecord) -> list[str]:
        return [counted(record.rows, "row")]

    def table(self, view: CaseView, details: bool) -> Block:
        if details:
            return super().table(view, details)
        variants = families()[str(view.family)].variants
        return described_table(view, {each.name: each.description for each in variants})

    def legend(self, details: bool) -> Note | None:
        return super().legend(details) if details else _BRIEF_LEGEND

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        return verify.size_faults(name, record)

    def trace_faults(self, case: CaseRecord, record: TraceRecord) -> Iterator[str]:
        return verify.trace_faults(case, record)

    def covers(self, case: CaseRecord, trace: Trace) -> bool:
        return verify.covers(case, trace)

    def verify_run(
        self, run: SavedRun, carried: Verification, record: Verification, work: Check
    ) -> None:
        verify.check_equal_work(run, carried, record, work)
        record.row_fused_resources = (
            verify.fused_resources(run.summary) or carried.row_fused_resources
        )
