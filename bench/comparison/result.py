"""`bench.compare`, and what it returns."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path

import msgspec

from bench.comparison.options import CheckOptions
from bench.comparison.work import Function, Work, works_of
from bench.devices.selection import open_real_gpu
from bench.errors import UsageError, unknown
from bench.measure.request import require_one_call_if_cold
from bench.measure.suite import new_summary
from bench.model.plan import Array
from bench.publish.case_view import CaseView
from bench.publish.document import Block, printable
from bench.publish.render.html import to_html_fragment
from bench.publish.render.terminal import to_text
from bench.publish.run_view import body, heading
from bench.records.files import hash_bytes, samples_file
from bench.records.folder import CaseResult, open_run
from bench.records.run_paths import default_folder
from bench.records.samples import Samples
from bench.records.summary import METRICS, Settings, Summary, Verdict


class Comparison:
    """The properties are of the first callable. `result[name]` has those of another."""

    def __init__(self, begun: Summary, case: CaseResult, name: str) -> None:
        self.name = name
        self._begun, self._case = begun, case
        self.summary = deepcopy(begun)
        case.add_to(self.summary)
        self._view = CaseView(self.summary, case.name)

    def __getitem__(self, name: str) -> "Comparison":
        if name not in self.names:
            raise KeyError(name)
        return Comparison(self._begun, self._case, name)

    @property
    def names(self) -> list[str]:
        return self._view.timings.variants

    @property
    def verified(self) -> bool:
        return self._case.record.assurances[self.name].verified

    @property
    def mismatches(self) -> dict[str, str]:
        """Of all the callables: each that is not shown to give the right outputs, and why."""
        return {name: self._view.agreements[name].detail for name in self._view.unmatched}

    @property
    def speedup(self) -> float:
        """Stream over graph, for one call and a sync."""
        ratios = self._view.timings.paired_completion_ratios
        return ratios[f"{self.name}_stream/{self.name}_graph"].median

    @property
    def verdict(self) -> Verdict | None:
        """On the graph. None if its outputs are unverified."""
        gain = self._view.graph_gain(self.name)
        return gain.verdict if gain else None

    @property
    def nodes(self) -> int:
        return self._case.graph_nodes[self.name]

    @property
    def payback_replays(self) -> int | None:
        """None unless the graph is faster."""
        return self._view.payback_replays(self.name)

    @property
    def modes(self) -> list[str]:
        timed = self._view.timings.timing_variants
        return [mode for mode in ("stream", "native", "graph") if f"{self.name}_{mode}" in timed]

    def samples(self, mode: str, metric: str = "host_single_us") -> Array:
        """Microseconds, one for each round. NaN where none was taken."""
        for kind, asked, known in (("mode", mode, self.modes), ("metric", metric, METRICS)):
            if asked not in known:
                raise unknown(kind, asked, known, f"There are {', '.join(known)}.")
        taken = Samples.from_csv(self._case.files[samples_file(self._case.name)].decode())
        return taken.of(f"{self.name}_{mode}", metric)

    def save(self, folder: str | PathLike[str] | None = None) -> Path:
        """As a run, in a new or empty folder. The default is results/<run_id>."""
        path = default_folder(self.summary.run_id) if folder is None else Path(folder).expanduser()
        with open_run(path, deepcopy(self._begun), resume=False) as run:
            run.add(self._case)
        return path

    def blocks(self) -> list[Block]:
        return [heading(self.summary), *body(self.summary)]

    def __repr__(self) -> str:
        return to_text(self.blocks())

    def _repr_html_(self) -> str:
        return to_html_fragment(self.blocks())


def compare(
    fn: Function | Mapping[str, Function],
    *,
    outputs: object = None,
    reset: Function | None = None,
    allow_changes: bool = False,
    reference: object = None,
    rtol: float | None = None,
    atol: float | None = None,
    outputs_differ: bool = False,
    cold: bool = False,
    rounds: int | None = None,
    batch: int | None = None,
) -> Comparison:
    """Times GPU work as stream launches and as a CUDA graph, once the graph is proven to do it.

    fn: launches CuPy, PyTorch, Triton or Numba work on the current GPU. It takes no argument, or
        `stream`. A dict of several sets them against the first.
    outputs: the arrays to check, or a function that returns them. By default, what `fn` returns.
    reset: restores state that cannot be saved and put back otherwise. It is never timed.
    allow_changes: calls `fn` even if it reaches such state, and there is no `reset`.
    reference: the right outputs, or a function that returns them. By default, several callables
        are held to the outputs of the first. `mismatches` in the result names those that fail.
    rtol, atol: replace the tolerance between callables, which by default follows the types.
    outputs_differ: says that the callables are meant to give different outputs.
    cold: times single calls, each after an L2 flush.
    rounds, batch: fix these, instead of choosing them by measuring.

    Everything that `fn` reaches ends as it began. Raises CheckError, with the cause, if that is
    impossible or no graph can stand for `fn`; MachineError without a GPU; and whatever `fn` raises.
    """
    works, settings = works_of(fn, outputs, reset), settings_for(cold, rounds, batch)
    options = CheckOptions(reference, rtol, atol, outputs_differ, allow_changes)
    return compare_works(works, settings, options)


def mismatch_message(result: Comparison) -> str:
    lines = (f"{name}: {why}" for name, why in result.mismatches.items())
    return printable("\n".join(["The outputs are not shown to match.", *lines]))


def settings_for(cold: bool, rounds: int | None, batch: int | None) -> Settings:
    try:
        settings = msgspec.convert({"cold": cold, "rounds": rounds, "batch": batch}, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"Cannot compare: {error}.".replace("`$.", "`")) from None
    require_one_call_if_cold(settings)
    return settings


def compare_works(works: Sequence[Work], settings: Settings, options: CheckOptions) -> Comparison:
    gpu = open_real_gpu("auto", "compare")
    from bench.comparison.run import run_comparison

    names = [work.name for work in works]
    cases = {names[0]: hash_bytes(" ".join(names).encode())}
    begun = new_summary(gpu, msgspec.structs.replace(settings, cases=cases))
    return Comparison(begun, run_comparison(works, gpu, settings, options), names[0])
