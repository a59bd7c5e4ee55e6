"""`bench.run`, and what it returns."""

from collections.abc import Sequence

from bench.contract.registry import select_variants
from bench.devices import selection
from bench.errors import BenchError, UsageError
from bench.families.own.case import WorkloadCase
from bench.families.own.workload import Workload
from bench.measure.case_run import run_case
from bench.measure.request import Request, settings_of
from bench.measure.suite import begin_summary, require_success
from bench.model.modes import GRAPH
from bench.publish.document import printable
from bench.publish.result import Result
from bench.records.folder import CaseResult
from bench.records.summary import Ratio, Summary, TraceSaving


class Measurement(Result):
    """The properties are of the first variant that passed. `result[name]` has those of another."""

    @property
    def names(self) -> list[str]:
        """The variants that passed, and the floors."""
        return list(self._case.record.passed)

    @property
    def failed(self) -> dict[str, str]:
        return dict(self._case.record.failed)

    @property
    def skipped(self) -> dict[str, str]:
        return dict(self._case.record.skipped)

    @property
    def gpu_us(self) -> float | None:
        """The median GPU time of one call, in a batch of graph launches."""
        return self._view.device_us(self.name)

    @property
    def passes(self) -> int | None:
        """The passes of its loop on the timed input, or None for a variant without `repeat`."""
        loop = self._case.record.loops.get(self.name)
        return loop.passes if loop else None

    @property
    def pass_us(self) -> float | None:
        """The median time of one call as a graph and a sync, divided by its passes."""
        return self._view.pass_us(self.name, GRAPH.name)

    @property
    def over_baseline(self) -> Ratio | None:
        """The baseline's GPU time over this variant's, with its interval and verdict."""
        return self._view.speed_up(self.name, over=self._view.baseline)


def measurement_of(begun: Summary, case: CaseResult) -> Measurement:
    record = case.record
    first = next(iter(record.roles if record.only_floors_passed else record.passed))
    return Measurement(begun, case, first)


def run(
    work: Workload,
    *,
    device: str | int = "auto",
    variants: str | Sequence[str] = (),
    rounds: int | None = None,
    batch: int | None = None,
    seed: int = 0,
    cold: bool = False,
    traces: TraceSaving = "small",
    keep_arrays: bool = False,
    check: bool = True,
) -> Measurement:
    """Checks each variant of a workload and, on a GPU, times it. Nothing is written until `save`.

    The options are those of the command `run`. Raises UsageError for a mistake in the workload or
    its source. Unless `check` is False, it also raises CheckError if a variant is wrong, and
    MachineError if none could run.
    """
    if not isinstance(work, Workload):
        advice = " Call the function that makes it." if callable(work) else ""
        raise UsageError(f"`run` takes a bench.Workload, not a {type(work).__name__}.{advice}")
    names = [variants] if isinstance(variants, str) else list(variants)
    case = WorkloadCase(work.name or work.default_name, work)
    case.require_variants(names)
    settings = settings_of(
        variants=sorted(set(names)),
        rounds=rounds,
        batch=batch,
        seed=seed,
        cold=cold,
        traces=traces,
        keep_arrays=keep_arrays,
    )
    opened = selection.open_device(str(device), seed)
    begun = begin_summary(Request([case], settings, None, None, []), opened)
    measured = run_case(case, select_variants(case, names), opened, begun.settings)
    record = measured.record
    result = measurement_of(begun, measured)
    try:
        if check:
            require_success(result.summary, [case])
    except BenchError as error:
        reasons = (f"{name}: {why}." for name, why in (record.failed or record.skipped).items())
        raise type(error)(printable("\n".join([str(error), *reasons]))) from None
    return result
