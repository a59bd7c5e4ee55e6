"""Whether graphs would help. Where the evidence cannot carry an answer, what to record next."""

import numpy as np

from bench.explain.phrases import describe_blocker, span
from bench.explain.readers.arrays import Intervals
from bench.explain.readers.launch_calls import LOST_RECORDS, LaunchCalls
from bench.explain.results import Scope, Step
from bench.formatting import duration, percent

# Shares of the time: the least saving worth a rewrite, the least that is more than a little, and
# the least busy time that is GPU-bound.
WORTHWHILE, SUBSTANTIAL, GPU_BOUND = 0.02, 0.05, 0.9
# A few kernels that keep a GPU busy for less than this say nothing about a program.
_LEAST_BUSY_NS = 100_000

Verdict = tuple[bool | None, str]


def verdict(
    scope: Scope, steps: list[Step], eager: list[Step], launches: LaunchCalls, is_timed: bool
) -> Verdict:
    """Say whether graphs would help the `eager` steps. `is_timed` is true under --step-time."""
    return (
        _without_evidence(scope, launches)
        or _with_a_saving(scope, eager, is_timed)
        or _without_a_saving(scope, steps)
    )


def repeating_time(scope: Scope, eager: list[Step]) -> int:
    """Savings are a share of the time in which steps repeat, or of any GPU's busy time.

    So neither a long start-up nor a GPU that is hardly used decides the verdict. Nor does a stall
    among the steps, since only their typical time counts.
    """
    spans = np.array([(step.start_ns, step.end_ns) for step in eager], np.int64)
    typical = sum(step.unprofiled_ns * step.repeats for step in eager)
    repeating = min(typical, Intervals(*spans.reshape(-1, 2).T).total)
    return max(1, repeating, *scope.busy_ns.values())


def _cannot_tell(reason: str) -> Verdict:
    return None, f"The profile cannot tell if graphs would help: {reason}"


def _without_evidence(scope: Scope, launches: LaunchCalls) -> Verdict | None:
    of_all = f"of its {launches.made:,} launches"
    if 2 * launches.captured > launches.made and not scope.graphs.tracing:
        return _cannot_tell(
            f"{launches.captured:,} {of_all} were captured into a graph, and ran nothing. "
            "Record some replays of that graph too."
        )
    if 2 * len(launches.lost) > launches.made:
        return _cannot_tell(
            f"it lacks the GPU's work for {len(launches.lost):,} {of_all}. {LOST_RECORDS}"
        )
    busy_ns = sum(scope.busy_ns.values())
    if launches.cut_short.total > busy_ns:
        return _cannot_tell(f"most of its replays' records are missing. {LOST_RECORDS}")
    if (
        busy_ns < GPU_BOUND * scope.window_ns
        and 2 * scope.idle_ns("unknown") > scope.window_ns - busy_ns
    ):
        return _cannot_tell(
            f"the GPU is busy {percent(busy_ns / scope.window_ns)} of the time, and the records "
            "that would explain its gaps are missing. Record the host's CUDA calls too, from "
            "before the work is launched, and sync before the profile ends."
        )
    return None


def _with_a_saving(scope: Scope, eager: list[Step], is_timed: bool) -> Verdict | None:
    """Judge the device with the most to gain, since savings on several do not add up."""
    by_device = [[step for step in eager if step.device == row.device] for row in scope.devices]
    own = max(by_device, key=lambda steps: sum(step.saving_high_ns for step in steps))
    base = repeating_time(scope, eager)
    likely = sum(step.saving_likely_ns for step in own)
    high = sum(step.saving_high_ns for step in own)
    if high < WORTHWHILE * base:
        return None
    step = max(own, key=lambda step: (step.saving_likely_ns, step.saving_high_ns))
    where = f" on {step.owner}" if len(scope.devices) > 1 else ""
    gain = f"{span(*step.graph_saving_range_ns)} a step{where}"
    if likely < WORTHWHILE * base:
        reason = (
            "which is within the error of this estimate. Measure it with `compare`."
            if is_timed
            else "but the profiler's own cost could explain that much. Time a step without the "
            "profiler, and give that time as --step-time."
        )
        return _cannot_tell(f"they might save {gain}, {reason}")
    outcome = f"a step{where} would take {duration(step.graph_ns)}, {_against_now(step, is_timed)}"
    if changing := step.changing_shapes:
        return None, (
            f"Graphs would help only with fixed or padded shapes, or with an update before each "
            f"replay, since the step has {describe_blocker(changing, step.repeats)}. Then {outcome}"
        )
    is_little = likely < SUBSTANTIAL * base and high < 2 * SUBSTANTIAL * base
    return True, f"Graphs would help{' a little' if is_little else ''}: {outcome}"


def _against_now(step: Step, is_timed: bool) -> str:
    now = duration(step.now_ns) + (" now" if is_timed else " as profiled")
    likely = percent(step.graph_saving_ns / max(1, step.unprofiled_ns))
    who = "Without the profiler they" if step.is_slowed_by_profiler else "They"
    saving = f"{who} would save {span(*step.graph_saving_range_ns)}, most likely {likely}."
    narrowing = " Give --step-time to narrow that." if step.is_slowed_by_profiler else ""
    return f"against {now}. {saving}{narrowing}"


def _without_a_saving(scope: Scope, steps: list[Step]) -> Verdict:
    window, busy_ns = max(1, scope.window_ns), sum(scope.busy_ns.values())
    idle, busy = scope.window_ns - busy_ns, f"busy {percent(busy_ns / window)} of the time"
    mark_a_step = "Record more of the program, with a range named 'step' around each step."
    if not steps and busy_ns < _LEAST_BUSY_NS:
        return _cannot_tell(f"it holds only {duration(busy_ns)} of GPU work. {mark_a_step}")
    launching = scope.launch_idle_ns + scope.boundary_ns
    in_steps = sum(
        (step.time_by_cause_ns["late"] + step.time_by_cause_ns["queued"]) * step.repeats
        for step in steps
    )
    is_replayed = 2 * scope.graphs.busy_ns > busy_ns or any(step.is_warm_up for step in steps)
    if launching >= SUBSTANTIAL * window and 2 * in_steps < launching and not is_replayed:
        return _cannot_tell(
            f"the GPU is {busy}, and waits {duration(launching)} for launches that do not repeat "
            f"and are in no marked step. {mark_a_step}"
        )
    if busy_ns >= GPU_BOUND * window and scope.idle_ns("late") < SUBSTANTIAL * window:
        return False, f"Graphs will not help: the program is GPU-bound, with the GPU {busy}."
    if is_replayed:
        once = 2 * scope.idle_ns("capture") > idle
        return False, (
            f"More graphs will not help: the main work is in graphs already. The GPU is {busy}"
            + (", and mostly idles while the host captures and instantiates." if once else ".")
        )
    reasons = {
        "the host is at other work": scope.host_work_ns,
        "the host waits in syncs or copies": scope.idle_ns("blocked"),
        "the host captures and instantiates graphs": scope.idle_ns("capture"),
        "the host loads kernels for their first launch": scope.idle_ns("first load"),
        "its queued work waits for something else": scope.long_queued_ns,
        "the host works between launches that no one graph could hold": launching,
    }
    reason = max(reasons, key=reasons.__getitem__)
    return False, f"Graphs will not help here: the GPU is {busy}, and mostly idles while {reason}."
