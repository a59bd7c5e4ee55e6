"""Sets the steps of two profiles side by side."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from bench.errors import UsageError
from bench.explain.analysis.estimates import estimate_step
from bench.explain.analysis.explanation import Explained, Request, explain
from bench.explain.readers.timeline import Timeline
from bench.explain.results import Change, Explanation, KernelChange, NamedTime, Rung, Step
from bench.formatting import counted, listed

# With fewer kernels than this share of what it had, a step has been fused.
_FEWER = 0.9
# A persistent kernel may have a few copies or small kernels beside it.
_MOST_PERSISTENT_KERNELS = 3


def compare(
    timelines: list[tuple[str, Timeline]], request: Request
) -> tuple[Change, list[Explained]]:
    """Compare the profile before with the profile after. Each comes with its file's name."""
    sides = [explain(timeline, file, request) for file, timeline in timelines]
    for side in sides:
        if not side.found.steps:
            raise UsageError(
                f"{side.found.file} has no step to compare: none is marked, and nothing repeats. "
                "Record at least two steps, or put a range named 'step' around one."
            )
    warnings = []
    for at, (file, timeline) in enumerate(timelines):
        own, other = sides[at].found.steps[0], sides[1 - at].found.steps[0]
        turns, reason = _turns_in(own, other)
        if turns > 1:
            sides[at] = explain(timeline, file, replace(request, step_kernels=turns * own.kernels))
            warnings.append(
                f"{file} does not mark its steps. One step is taken to be {turns:,} turns of its "
                f"{counted(own.kernels, 'kernel')}, {reason}."
            )
            break
    before, after = (side.found for side in sides)
    old, new = before.steps[0], after.steps[0]
    rung = _rung_between(old, new)
    # The second profile has the profiler's cost in it, so the estimate must keep that too.
    assert sides[0].sample
    alike = estimate_step(sides[0].sample, request.costs, old.profiled_ns)
    predicted: int | None = getattr(alike, rung) if rung else None
    by_cause = {
        cause: (time, new.time_by_cause_ns[cause]) for cause, time in old.time_by_cause_ns.items()
    }
    change = Change(
        before_ns=old.profiled_ns,
        after_ns=new.profiled_ns,
        saving_ns=old.profiled_ns - new.profiled_ns,
        predicted_by=None if predicted is None else rung,
        predicted_ns=predicted,
        predicted_range_ns=getattr(alike, str(rung).replace("_ns", "_range_ns"), None),
        predicted_saving_ns=None if predicted is None else old.profiled_ns - predicted,
        by_cause_ns={cause: times for cause, times in by_cause.items() if any(times)},
        by_kernel=_by_kernel(old, new),
        warnings=[*warnings, *_differences(before, after, [each.timeline for each in sides])],
    )
    return change, sides


def _turns_in(own: Step, other: Step) -> tuple[int, str]:
    """Return how many turns of one profile's loop make a step of the other, and the reason."""
    if own.found_by not in ("repetition", "waits") or not own.kernels:
        return 1, ""
    counts = {row.name: row.count for row in other.kernel_times}
    ratios = [
        counts[row.name] / row.count
        for row in own.kernel_times
        if counts.get(row.name) and row.count
    ]
    if 2 * len(ratios) > len(own.kernel_times):
        turns = round(median(ratios))
        is_whole = 2 * ratios.count(turns) > len(ratios) and turns <= own.repeats
        return turns if is_whole else 1, "since the other profile's step launches those that often"
    turns, spare = divmod(own.repeats, other.repeats)
    is_whole = not spare and own.found_by == "repetition"
    return turns if is_whole else 1, "so that both profiles hold as many steps"


def _rung_between(old: Step, new: Step) -> Rung | None:
    has_fewer = 0 < new.kernels < _FEWER * old.kernels
    if has_fewer and new.kernels <= _MOST_PERSISTENT_KERNELS:
        return "persistent_ns"
    if has_fewer:
        return "fused_ns" if new.in_graph else "fused_without_graph_ns"
    if new.in_graph and 2 * (new.overlapping_kernels - old.overlapping_kernels) > new.kernels:
        return "pdl_ns"
    return "graph_ns" if new.in_graph and not old.in_graph else None


def _by_kernel(old: Step, new: Step) -> list[KernelChange]:
    """List each kernel's change, with the largest first."""
    before, after = ({row.name: row for row in step.kernel_times} for step in (old, new))
    absent, changes = NamedTime("", 0, 0), []
    for name in before | after:
        was, now = before.get(name, absent), after.get(name, absent)
        changes.append(KernelChange(name, was.count, now.count, was.total_ns, now.total_ns))
    return sorted(changes, key=lambda each: -abs(each.after_ns - each.before_ns))


def _differences(
    before: Explanation, after: Explanation, timelines: list[Timeline]
) -> Iterator[str]:
    gpus = [{row.name for row in each.devices if row.name} for each in (before, after)]
    if all(gpus) and gpus[0] != gpus[1]:
        yield f"The GPUs differ: {listed(sorted(gpus[0]))} before, {listed(sorted(gpus[1]))} after."
    yield from (f"{each.file}: {fault}" for each in (before, after) for fault in each.record_faults)
    if before.profiler != after.profiler:
        yield "Two different profilers made these, and each slows the host in its own way."
    elif bool(timelines[0].stack_events) != bool(timelines[1].stack_events):
        yield "Only one of the profiles has stack events, which inflate the host's time."
    if before.steps[0].found_by == after.steps[0].found_by == "repetition":
        yield "Neither profile marks its steps, so check that these two hold the same work."
