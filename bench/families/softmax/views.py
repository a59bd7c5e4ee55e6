"""What the softmax families add to a run's tables and to its verification."""

from collections.abc import Iterator, Mapping

from bench.families.softmax import verify
from bench.formatting import counted
from bench.publish.family_views import FamilyViews
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, TraceRecord
from bench.records.traces import Trace
from bench.records.verification import Check, Verification


class SoftmaxViews(FamilyViews):
    bytes_note = "One read and one write of every element"

    def facts(self, record: CaseRecord) -> list[str]:
        return [counted(record.rows, "row")]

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
