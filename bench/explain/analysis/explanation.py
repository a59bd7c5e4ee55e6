"""From a timeline to its explanation."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict, replace

from bench.errors import UsageError
from bench.explain.analysis.caveats import definitions, lacks, record_faults
from bench.explain.analysis.collectives import nvlink_rows
from bench.explain.analysis.estimates import estimate_step, graph_candidate, is_warm_up
from bench.explain.analysis.findings import Findings
from bench.explain.analysis.gaps import Gaps
from bench.explain.analysis.sample import Sample
from bench.explain.analysis.scope import measure_scope
from bench.explain.analysis.selection import named_ranges, within_ranges, without_first
from bench.explain.analysis.step_runs import Repeats
from bench.explain.analysis.steps import find_steps
from bench.explain.analysis.verdict import verdict
from bench.explain.readers.timeline import NONE, Timeline
from bench.explain.results import Costs, Explanation, Scope, Step
from bench.formatting import counted, duration

# A profiler makes no step this much faster, and no kernel this much slower.
_MOST_SPEED_UP, _MOST_SLOW_DOWN = 1.5, 1.5

_Estimated = tuple[Step, Sample]


@dataclass(frozen=True)
class Request:
    """The command's options."""

    costs: Costs
    top: int
    range_name: str | None = None
    skip_first: int = 0
    step_kernels: int | None = None
    step_time_ns: int | None = None


@dataclass(frozen=True)
class Explained:
    """An explanation, and what its picture is drawn from."""

    found: Explanation
    timeline: Timeline
    gaps: Gaps
    # The typical repeats of the main step.
    sample: Sample | None


def explain(timeline: Timeline, file: str, request: Request) -> Explained:
    timeline, repeated = _selected(timeline, request)
    gaps = Gaps(timeline)
    whole, launches = measure_scope(timeline, gaps, request.top), gaps.launches
    processes = _of_each_process(timeline, whole, request.top)
    estimated = _estimated(repeated, gaps, request)
    steps = [step for step, _ in estimated]
    eager = [step for step in steps if step.eager_kernels and not step.is_warm_up]
    eager.sort(key=lambda step: (-step.saving_high_ns, -step.eager_kernels * step.repeats))
    nvlink = nvlink_rows(timeline)
    judged = _without_start_up(timeline, whole, estimated) or whole
    would_help, said = verdict(judged, steps, eager, launches, request.step_time_ns is not None)
    if judged is not whole:
        said += " That leaves out the start-up, which holds most of the GPU's busy time."
    faults, findings = list(record_faults(timeline, launches)), Findings(judged, would_help)
    found = Explanation(
        **asdict(whole),
        file=file,
        profiler=timeline.profiler,
        selection=_selection(timeline, request),
        step_time_ns=request.step_time_ns,
        verdict=said,
        graphs_would_help=would_help,
        findings=findings.ranked(processes, steps, eager, timeline.stack_events),
        steps=steps,
        graph_candidates=[graph_candidate(step) for step in eager[: request.top]],
        costs=request.costs,
        nvlink=nvlink,
        processes=processes,
        record_faults=faults,
        lacks=[*faults, *lacks(timeline, whole, nvlink)],
        definitions=definitions(timeline),
    )
    return Explained(found, timeline, gaps, estimated[0][1] if estimated else None)


def _of_each_process(timeline: Timeline, whole: Scope, top: int) -> list[Scope]:
    scopes = {int(timeline.work.process[0]): whole}
    if np.ptp(timeline.work.process):
        scopes = {at: measure_scope(own, Gaps(own), top) for at, own in timeline.by_process()}
    return [replace(each, process=None if at == NONE else at) for at, each in scopes.items()]


def _without_start_up(timeline: Timeline, whole: Scope, found: list[_Estimated]) -> Scope | None:
    """Measure the profile from its second step on, if what comes before would decide the verdict.

    That is start-up if the program marks its steps, or if it is a collective's wait for a rank.
    """
    busy = sum(whole.busy_ns.values())
    if not found or busy < 2 * sum(step.total_ns for step, _ in found):
        return None
    main = found[0][0]
    if main.found_by != "marks" and 2 * whole.exposed_communication_ns < busy:
        return None
    steps = [sample.repeats for step, sample in found if step.kernels == main.kernels]
    rest = without_first(timeline, steps, min(2, *map(len, steps)) - 1)
    scope = measure_scope(rest, Gaps(rest), top=1)
    return scope if 2 * sum(scope.busy_ns.values()) < busy else None


def _selected(timeline: Timeline, request: Request) -> tuple[Timeline, list[Repeats]]:
    chosen = None
    if request.range_name is not None:
        chosen = named_ranges(timeline, request.range_name)
        timeline = within_ranges(timeline, chosen, request.range_name)
    steps = _of_length(find_steps(timeline, chosen), request.step_kernels)
    if request.skip_first:
        timeline = without_first(timeline, steps, request.skip_first)
        steps = _of_length(find_steps(timeline, chosen), request.step_kernels)
    return timeline, steps


def _of_length(found: list[Repeats], kernels: int | None) -> list[Repeats]:
    """Join the turns of the longest loop, and of its like on other GPUs, into such steps."""
    if kernels is None:
        return found
    if not found:
        raise UsageError("--step-kernels has nothing to join: no step is marked, and none repeats.")
    main = max(found, key=lambda each: each.kernels * len(each))
    turns, spare = divmod(kernels, max(1, main.kernels))
    if spare or not main.kernels or not len(main.joined(turns)):
        raise UsageError(
            f"No step of {counted(kernels, 'kernel')} can be made of what repeats, which is "
            f"{counted(main.kernels, 'kernel')}, {counted(len(main), 'time')}."
        )
    joined = [each.joined(turns) if each.kernels == main.kernels else each for each in found]
    return [each for each in joined if len(each)]


def _estimated(repeated: list[Repeats], gaps: Gaps, request: Request) -> list[_Estimated]:
    """Estimate each step. The one with the most time comes first, and any warm-up last."""
    samples = [Sample(repeats, gaps) for repeats in repeated]
    steps = [estimate_step(sample, request.costs) for sample in samples]
    for step in steps:
        step.is_warm_up = is_warm_up(step, steps, gaps.launches.captured)
    found = list(zip(steps, samples, strict=True))
    found.sort(key=lambda pair: (pair[0].is_warm_up, -pair[0].total_ns))
    if (given := request.step_time_ns) is None:
        return found
    if not found:
        raise UsageError("--step-time needs a step, but none is marked and nothing repeats.")
    first = found[0][0]
    _require_possible(given, first)
    # The user's time is that of the first step, and of the same step on the other ranks.
    return [
        (estimate_step(sample, request.costs, given), sample)
        if step.kernels == first.kernels and not step.is_warm_up
        else (step, sample)
        for step, sample in found
    ]


def _require_possible(given: int, step: Step) -> None:
    # A collective also lasts while it waits for a rank that the profiler has slowed.
    busy = sum(step.time_by_cause_ns[each] for each in ("kernels", "copies", "whole graphs"))
    if not busy / _MOST_SLOW_DOWN <= given <= _MOST_SPEED_UP * step.profiled_ns:
        raise UsageError(
            f"{duration(given)} cannot be the time of this step of "
            f"{counted(step.kernels, 'kernel')}. It keeps the GPU busy for {duration(busy)}, and "
            f"takes {duration(step.profiled_ns)} under the profiler. If your step is another, name "
            "it with --range or give its length with --step-kernels."
        )


def _selection(timeline: Timeline, request: Request) -> str | None:
    files = len({gpu.file for gpu in timeline.gpus.values()})
    parts = [f"from {files:,} files taken as the ranks of one run"] if files > 1 else []
    if request.range_name is not None:
        parts.append(f"within the range {request.range_name}")
    if request.skip_first:
        parts.append(f"after the first {counted(request.skip_first, 'step')}")
    return ", ".join(parts) or None
