"""`bench.compare`, and what it returns."""

from collections.abc import Mapping, Sequence

import msgspec

from bench.comparison.options import CheckOptions
from bench.comparison.work import Function, Work, works_of
from bench.devices.selection import open_real_gpu
from bench.measure.request import settings_of
from bench.measure.suite import new_summary
from bench.publish.document import printable
from bench.publish.render.terminal import to_text
from bench.publish.result import Result
from bench.records.files import hash_bytes
from bench.records.summary import Settings


class Comparison(Result):
    """The properties are of the first callable. `result[name]` has those of another."""

    @property
    def verified(self) -> bool:
        return self._case.record.assurances[self.name].verified

    @property
    def memory_bytes(self) -> int | None:
        """The device memory that the graph holds. None if that is not known."""
        return self._view.graph_memory_bytes(self.name)

    @property
    def details(self) -> str:
        """The printed result with all that was checked, as `--details` gives it."""
        return to_text(self.blocks(details=True))

    @property
    def mismatches(self) -> dict[str, str]:
        """Of all the callables: each that is not shown to give the right outputs, and why."""
        return {name: self._view.agreements[name].detail for name in self._view.unmatched}


def compare(
    fn: Function | Mapping[str, Function],
    *,
    inputs: object = None,
    outputs: object = None,
    scratch: object = None,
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
    inputs: the arrays that get new values for each call. A graph needs those copied into its fixed
        buffers, so the copies are timed too, and the verdict counts them.
    outputs: the arrays to check, or a function that returns them. By default, what `fn` returns.
    scratch: arrays that the callables write but need not agree on, or what holds or returns them.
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
    works, settings = (
        works_of(fn, outputs, reset),
        settings_of(cold=cold, rounds=rounds, batch=batch),
    )
    options = CheckOptions(reference, rtol, atol, outputs_differ, allow_changes, inputs, scratch)
    return compare_works(works, settings, options)


def mismatch_message(result: Comparison) -> str:
    lines = (f"{name}: {why}" for name, why in result.mismatches.items())
    return printable("\n".join(["The outputs are not shown to match.", *lines]))


def compare_works(works: Sequence[Work], settings: Settings, options: CheckOptions) -> Comparison:
    gpu = open_real_gpu("auto", "compare")
    from bench.comparison.run import run_comparison

    names = [work.name for work in works]
    cases = {names[0]: hash_bytes(" ".join(names).encode())}
    begun = new_summary(gpu, msgspec.structs.replace(settings, cases=cases))
    return Comparison(begun, run_comparison(works, gpu, settings, options), names[0])
