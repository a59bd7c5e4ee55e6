"""A stored record of counters, and what `figures`, `verify` and `report` make of it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from bench.counters.readers.reading import explained
from bench.counters.record import Record, decode_record
from bench.counters.views.tables import counter_blocks, counter_findings, counter_origin
from bench.counters.views.verify import check_counters
from bench.errors import UsageError
from bench.formatting import counted
from bench.publish.cases.disturbances import Disturbance
from bench.publish.diff.conditions import environment_conditions
from bench.publish.document import Block, Items
from bench.publish.publication import FigureSet, Publication
from bench.publish.verify.audit import begin_verification
from bench.records.files import RECORD_FILE
from bench.records.saved_files import SavedFiles
from bench.records.summary import Environment, Summary
from bench.records.verification import Verification


class CounterPublication(Publication):
    def __init__(self, path: Path, text: str) -> None:
        self._record = record = decode_record(text, path)
        run_id = record.run_id or record.generated_at or record.source or "unknown"
        self.files = SavedFiles(path, run_id, RECORD_FILE, [RECORD_FILE])
        found = (job.environment for job in record.jobs)
        self._environment = next(filter(None, found), Environment())

    def origin(self) -> str:
        return counter_origin(self._record)

    def conditions(self) -> dict[str, str]:
        return environment_conditions(self._environment)

    def disturbances(self) -> list[str]:
        counts = [job.other_processes for job in self._record.jobs if job.other_processes]
        sharing = Disturbance(other_processes=max(counts, default=0)).sharing
        return [sharing(f" during {counted(len(counts), 'job')}")] if counts else []

    def verification(self) -> Verification:
        # The record of a verification always has the keys of a summary.
        about = Summary(run_id=self.files.run_id, environment=self._environment, timing_cases={})
        sources = {source for job in self._record.jobs for source in job.sources}
        verification = begin_verification(about, sources)
        checks = check_counters(self.files, self._record, self._explained)
        checks[-1].warnings += self.disturbances()
        verification.add(checks)
        return verification

    def figures(self, cases: Sequence[str] = (), mode: str = "graph") -> FigureSet:
        from bench.counters.views.figures import counter_figures
        from bench.publish.figures.page_layout import Source

        if cases:
            raise UsageError("A record of counters is drawn whole. Leave out --case.")
        return counter_figures(self._explained, Source(self.origin(), self.disturbances()))

    def findings(self) -> Iterator[Block]:
        yield Items(list(counter_findings(self._explained)))

    def tables(self) -> Iterator[Block]:
        return counter_blocks(self._explained, level=4)

    @cached_property
    def _explained(self) -> Record:
        """The record, with all that follows from its metrics worked out again."""
        return explained(self._record, self.files.summary_path)
