"""What was measured from Python, and is held in memory until it is saved."""

from collections.abc import Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Self

from bench.errors import UsageError, unknown
from bench.model.modes import Series
from bench.model.plan import Array
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.run_view import body, heading
from bench.publish.decision.of_case import Decision, decide
from bench.publish.document import Block
from bench.publish.render.html import to_html_fragment
from bench.publish.render.markdown import to_markdown
from bench.publish.render.terminal import to_text
from bench.records.files import samples_file
from bench.records.folder import CaseResult, default_folder, open_run
from bench.records.samples import Samples
from bench.records.summary import METRICS, Summary, Verdict


class UnsavedRun:
    """Shows itself in a terminal, a notebook and Markdown, and can be saved as a run folder."""

    def __init__(self, begun: Summary, cases: Sequence[CaseResult]) -> None:
        self._begun, self._cases = begun, cases
        self.summary = deepcopy(begun)
        for case in cases:
            case.add_to(self.summary)

    def save(self, folder: str | PathLike[str] | None = None) -> Path:
        """Save the run in a new or empty folder. The default is results/<run_id>."""
        path = default_folder(self.summary.run_id) if folder is None else Path(folder).expanduser()
        with open_run(path, deepcopy(self._begun), resume=False) as run:
            run.add(*self._cases)
        return path

    def blocks(self, details: bool = False) -> list[Block]:
        return [heading(self.summary), *body(self.summary, details)]

    def to_markdown(self) -> str:
        """What `show --markdown` prints of the saved run."""
        return to_markdown(self.blocks())

    def __repr__(self) -> str:
        return to_text(self.blocks())

    def _repr_html_(self) -> str:
        return to_html_fragment(self.blocks())


class Result(UnsavedRun):
    """The properties are of the variant `name`. `result[other]` has those of another."""

    def __init__(self, begun: Summary, case: CaseResult, name: str) -> None:
        super().__init__(begun, [case])
        self.name, self._case = name, case

    def __getitem__(self, name: str) -> Self:
        if name not in self.names:
            raise KeyError(name)
        return type(self)(self._begun, self._case, name)

    @property
    def names(self) -> list[str]:
        return list(self._case.graph_nodes)

    @property
    def decision(self) -> Decision:
        """Which of all the variants wins, and in which mode."""
        timed = CaseView(self.summary, self._case.name) if self._case.timings else None
        if decision := timed and decide(timed):
            return decision
        why = "the run was emulated" if self.summary.emulated else "no work passed its checks"
        raise UsageError(f"Nothing wins, because {why}.")

    @property
    def speedup(self) -> float | None:
        """Stream over graph, for one call and a sync. It counts any copies into `inputs`.

        None for a callable that launches a graph of its own.
        """
        gain = self._view.graph_gain(self.name)
        return gain.median if gain else None

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the graph, or None if its outputs are unverified."""
        gain = self._view.graph_gain(self.name)
        return gain.verdict if gain else None

    @property
    def nodes(self) -> int:
        return self._case.graph_nodes[self.name]

    @property
    def payback_replays(self) -> int | None:
        """How many replays save what the graph cost to make, or None unless it is faster."""
        return self._view.payback_replays(self.name)

    @property
    def modes(self) -> list[str]:
        timed, modes = self._view.timings, self._case.record.modes
        names = [mode.name for mode in sorted(modes, key=lambda mode: mode.is_graph)]
        return [mode for mode in names if timed.has(Series(self.name, mode))]

    def samples(self, mode: str, metric: str = "host_single_us") -> Array:
        """Return the microseconds of each round, with NaN where no sample was taken."""
        for kind, asked, known in (("mode", mode, self.modes), ("metric", metric, METRICS)):
            if asked not in known:
                raise unknown(kind, asked, known, f"There are {', '.join(known)}.")
        taken = Samples.from_csv(self._case.files[samples_file(self._case.name)].decode())
        return taken.of(Series(self.name, mode), metric)

    @property
    def _view(self) -> CaseView:
        if not self._case.timings or self.name not in self.names:
            why = "the run was emulated" if self.summary.emulated else "it did not pass its checks"
            raise UsageError(f"{self.name} has no timings, because {why}.")
        return CaseView(self.summary, self._case.name)
