"""The verdict on graphs, and what else is worth the reader's time."""

from collections.abc import Iterator, Sequence

import numpy as np

from bench.explain.readers.arrays import Intervals
from bench.explain.readers.nccl_names import is_collective
from bench.explain.results import Blocker, Candidate, Finding, Scope, Severity
from bench.explain.savings import LONE_KERNELS_A_GRAPH
from bench.formatting import counted, duration, listed, percent
from bench.kernel_names import base_name, clipped, short_name

# Shares of the window: the least saving worth a rewrite, and the least busy time that is GPU-bound.
WORTHWHILE, GPU_BOUND = 0.02, 0.9
SEVERITIES: dict[Severity, float] = {"high": 0.2, "medium": 0.05, "low": 0.01, "info": 0}
_MOST_CANDIDATES = 3

_CURES = {
    "sync": "move it out of the sequence, or wait on the GPU with an event",
    "copy": "keep the value on the GPU, or copy it asynchronously with pinned memory",
    "allocation": "allocate once beforehand, or use a stream-ordered pool",
    "query": "query outside the capture",
    "graph launch": "add that graph as a child node, or capture its work again",
    "grid": "pad to fixed shapes, or keep a graph for each",
    "pause": "move it out of the sequence, since a replay would skip it",
}


def verdict(scope: Scope, candidates: Sequence[Candidate]) -> tuple[bool | None, str]:
    """By the device with the most to gain: savings on several happen at once, and do not add up."""
    window, idle = scope.window_ns, scope.window_ns - sum(scope.busy_ns.values())
    best = max(scope.devices, key=lambda row: _summed(_on(row.device, candidates))[2])
    (low, likely, high), base = _summed(_on(best.device, candidates)), _base(scope, candidates)
    if high and high >= WORTHWHILE * base:
        where = f" on GPU {best.device}" if len(scope.devices) > 1 else ""
        gain = f"{_span(low, high)} of {duration(base)}{where}"
        if likely >= WORTHWHILE * base:
            much = " a little" if likely < SEVERITIES["medium"] * base else ""
            return True, (
                f"Graphs would help{much}: they would save {gain}, most likely "
                f"{duration(likely)} ({percent(likely / base)})."
            )
        return None, (
            f"Graphs might save {gain}, but the profiler's own cost could explain that much. "
            "Time the program without it."
        )
    busy = f"busy {percent(1 - idle / max(1, window))} of the time"
    late = scope.idle_ns("late")
    if idle <= (1 - GPU_BOUND) * window and late < 2.5 * WORTHWHILE * max(1, window):
        return False, f"Graphs will not help: the program is GPU-bound, with the GPU {busy}."
    if 2 * scope.idle_ns("unknown") > idle:
        return (
            None,
            f"The file cannot tell if graphs would help: the GPU is {busy}, for unknown reasons.",
        )
    if 2 * scope.graphs.busy_ns > window - idle:
        return (
            False,
            f"More graphs will not help: most work is in graphs already. The GPU is {busy}.",
        )
    reasons = {
        "the host is at other work": scope.host_work_ns,
        "the host waits in syncs or copies": scope.idle_ns("blocked"),
        "its work is already queued": scope.idle_ns("queued"),
        "the host launches work that no graph could hold": scope.launch_idle_ns,
    }
    reason = max(reasons, key=reasons.__getitem__)
    return False, f"Graphs will not help here: the GPU is {busy}, and mostly idles while {reason}."


def findings(
    scope: Scope, processes: Sequence[Scope], candidates: Sequence[Candidate]
) -> list[Finding]:
    """The most time at stake first."""
    found = [
        *_candidates(scope, candidates),
        *_storms(scope, processes),
        *_idle_time(scope),
        *_busy_time(scope),
    ]
    return sorted(found, key=lambda finding: -finding.time_at_stake_ns)


def describe_blocker(blocker: Blocker, repeats: int) -> str:
    pageable = " with pageable memory" if blocker.kind == "copy" and "Async" in blocker.name else ""
    return f"{blocker.name}{pageable} in {blocker.repeats:,} of {repeats:,} repeats"


def _on(device: int, candidates: Sequence[Candidate]) -> list[Candidate]:
    return [each for each in candidates if each.device == device]


def _base(scope: Scope, candidates: Sequence[Candidate]) -> int:
    """What savings are a share of: the time in which sequences repeat, or any GPU's busy time.

    So neither a long start-up nor a GPU that is hardly used decides the verdict.
    """
    spans = np.array([(each.start_ns, each.end_ns) for each in candidates], np.int64)
    return max(1, Intervals(*spans.reshape(-1, 2).T).total, *scope.busy_ns.values())


def _summed(candidates: Sequence[Candidate]) -> tuple[int, int, int]:
    return (
        sum(each.saving_low_ns for each in candidates),
        sum(each.saving_likely_ns for each in candidates),
        sum(each.saving_high_ns for each in candidates),
    )


def _span(low: int, high: int) -> str:
    return f"{duration(low)} to {duration(high)}" if low else f"up to {duration(high)}"


def _finding(
    scope: Scope, kind: str, stake: int, title: str, evidence: str, advice: str, base: int = 0
) -> Finding:
    share = stake / max(1, base or scope.window_ns)
    severity = next(name for name, least in SEVERITIES.items() if share >= least)
    return Finding(kind, severity, title, stake, share, evidence, advice)


def _matters(scope: Scope, stake: int, least: float = SEVERITIES["low"]) -> bool:
    return stake > 0 and stake >= least * scope.window_ns


def _candidates(scope: Scope, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    base = _base(scope, candidates)
    for each in candidates[:_MOST_CANDIDATES]:
        if each.saving_high_ns < SEVERITIES["low"] * base:
            continue
        inside = f" in {clipped(each.enclosing_range)}" if each.enclosing_range else ""
        where = f" on GPU {each.device}" if len(scope.devices) > 1 else ""
        evidence = (
            f"It starts with {short_name(each.first_kernels[0])}{inside}. The GPU waited "
            f"{duration(each.launch_idle_ns)} for these launches; graphs would save "
            f"{_span(each.saving_low_ns, each.saving_high_ns)} of that."
        )
        advice = (
            f"Capture {LONE_KERNELS_A_GRAPH} launches as one graph, or fuse them."
            if each.kernels == 1
            else "Capture it once on a stream of its own, with fixed buffers, and replay it."
        )
        for blocker in each.blockers:
            what = describe_blocker(blocker, each.repeats)
            advice += f" In the way: {what}; {_CURES[blocker.kind]}."
        title = (
            f"A sequence of {counted(each.kernels, 'kernel')} repeats {each.repeats:,} times{where}"
        )
        yield _finding(
            scope, "graph_candidate", each.saving_likely_ns, title, evidence, advice, base
        )


def _storms(scope: Scope, processes: Sequence[Scope]) -> Iterator[Finding]:
    """A process can be in a storm that the whole profile averages away."""
    for each in [scope] if scope.launches.is_storm else processes:
        launches = each.launches
        if launches.is_storm:
            rate = max(launches.per_second or 0, launches.steady_per_second or 0)
            yield _finding(
                scope,
                "launch_storm",
                each.launch_idle_ns,
                "A launch storm" + (f" in process {each.process}" if each is not scope else ""),
                f"{launches.kernels:,} kernels at {rate:,.0f} a second, with a "
                f"median of {duration(launches.median_ns or 0)}. Late launches left the GPU idle "
                f"for {duration(each.launch_idle_ns)}.",
                "Launch fewer and larger kernels: fuse or batch them, or replay them as a graph.",
            )


def _idle_time(scope: Scope) -> Iterator[Finding]:
    if _matters(scope, blocked := scope.idle_ns("blocked")):
        worst = max(scope.barriers, key=lambda row: row.idle_ns or 0)
        yield _finding(
            scope,
            "host_blocked",
            blocked,
            "The GPU idles after the host waits for it",
            f"Most of it follows {worst.name}, called {counted(worst.count, 'time')}.",
            "Sync less often, keep results on the GPU, and copy asynchronously with pinned "
            "memory. A graph cannot span such a wait.",
        )
    if _matters(scope, host_work := scope.host_work_ns):
        longest = [gap for gap in scope.longest_gaps if gap.cause == "late"][:1]
        where = "".join(
            f" The longest is {duration(gap.duration_ns)}, before {short_name(gap.next_work)}."
            for gap in longest
        )
        yield _finding(
            scope,
            "host_work",
            host_work,
            "The GPU waits while the host does other work",
            f"These gaps are each over 1 ms, which is too long for launch cost.{where}",
            "Profile the host there: it may be loading data, compiling or starting up. Overlap "
            "that with GPU work. Graphs do not remove it.",
        )
    if (
        _matters(scope, late := scope.launch_idle_ns, SEVERITIES["medium"])
        and not scope.launches.is_storm
    ):
        small = scope.launches.share_under_10_us
        waited = sum(row.total_ns for row in scope.barriers if row.kind != "launcher gap")
        lead = f" The host also waits {duration(waited)} for the GPU, and so never gets far ahead."
        yield _finding(
            scope,
            "late_launches",
            late,
            "The host launches too slowly to keep the GPU busy",
            "These gaps are each under 1 ms, and the profiler adds to them."
            + ("" if small is None else f" {percent(small)} of the kernels take under 10 µs."),
            "Fuse small kernels, cut the host's work between launches, or use graphs where a "
            "sequence repeats." + (lead if waited > late else ""),
        )
    if _matters(scope, queued := scope.idle_ns("queued"), SEVERITIES["medium"]):
        gaps = sum(row.gaps_by_cause["queued"] for row in scope.devices)
        yield _finding(
            scope,
            "queued_gaps",
            queued,
            "The GPU idles with work already queued",
            f"{counted(gaps, 'gap')} of {duration(queued / gaps)} on average.",
            "Gaps of a few µs are kernel boundaries, which fusion removes and graphs only shorten. "
            "Longer ones are waits for another stream or process, or work that was not recorded.",
        )


def _busy_time(scope: Scope) -> Iterator[Finding]:
    if _matters(scope, exposed := sum(row.total_ns - row.overlap_ns for row in scope.nccl)):
        worst = max(scope.nccl, key=lambda row: row.total_ns - row.overlap_ns)
        slowest = f" {worst.ranks[0].label} spends longest in it." if len(worst.ranks) > 1 else ""
        yield _finding(
            scope,
            "nccl_exposed",
            exposed,
            "Communication runs with no compute beside it",
            f"Most is {worst.operation}: {duration(worst.total_ns)}, of which "
            f"{percent(worst.overlap_ns / max(1, worst.total_ns))} overlaps compute.{slowest}",
            "Overlap it with compute on another stream. A collective counts as busy while it "
            "waits, so the rank that spends least in it is the one that the others wait for.",
        )
    if _matters(
        scope, copying := sum(row.copy_ns for row in scope.devices), 2 * SEVERITIES["medium"]
    ):
        yield _finding(
            scope,
            "copies",
            copying,
            "Copies take much of the GPU's time",
            f"They run for {percent(copying / scope.window_ns)} of the window.",
            "Copy less, use pinned memory, and overlap copies with kernels on another stream.",
        )
    for top in [row for row in scope.top_kernels if not is_collective(row.name)][:1]:
        # A short kernel's time is not at stake while the GPU waits for its launches.
        if _matters(scope, top.total_ns, SEVERITIES["medium"]) and not scope.launches.is_storm:
            yield _finding(
                scope,
                "top_kernel",
                top.total_ns,
                f"The most time is in {base_name(top.name)}",
                f"{short_name(top.name, 100)} has {percent(top.share)} of all kernel time, in "
                f"{counted(top.count, 'launch', 'launches')} with a "
                f"median of {duration(top.p50_ns)}.",
                "Only a faster kernel saves this. Nsight Compute shows what bounds it.",
            )
    if scope.graphs.tracing:
        share = scope.graphs.busy_ns / max(1, sum(scope.busy_ns.values()))
        kernels = f", {scope.graphs.kernels:,} kernels" if scope.graphs.kernels else ""
        parts = [counted(scope.graph_launch_calls, "graph launch", "graph launches") + kernels]
        parts.append(f"{percent(share)} of the busy time")
        yield _finding(
            scope,
            "already_graphed",
            0,
            "Some work is in graphs already",
            f"{listed(parts)}.",
            "Nothing to do: that work is left out of the sequences and the launch rate.",
        )
