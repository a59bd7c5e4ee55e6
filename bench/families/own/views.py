"""What a user's workload adds to a run's tables and to its verification."""

from collections.abc import Iterator

from bench.families.own.family import FAMILY
from bench.formatting import counted
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import timing_table, twins_note
from bench.publish.document import Block
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord
from bench.records.verification import Check, Verification


class WorkloadViews(FamilyViews):
    bytes_note = "The bytes of the inputs and the outputs, or those that the workload states"

    def facts(self, record: CaseRecord) -> list[str]:
        return [counted(len(record.arrays), "array")]

    def has_decision(self, view: CaseView) -> bool:
        return True

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        yield timing_table(view)
        yield from twins_note([view])

    def verify_run(
        self, run: SavedRun, carried: Verification, record: Verification, work: Check
    ) -> None:
        for name, case in run.summary.cases.items():
            if case.family == FAMILY and case.only_floors_passed and not case.failed:
                work.faults.append(f"No variant of {name} could be run, so no output was checked.")
