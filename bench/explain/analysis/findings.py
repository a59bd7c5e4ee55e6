"""What is worth the reader's time, ranked by the time at stake."""

from collections.abc import Iterator, Sequence

from bench.explain.analysis.capture_advice import cure_for, describe_blocker, how_to_capture
from bench.explain.analysis.fusion import TINY_NS
from bench.explain.analysis.verdict import Capturable, repeating_time
from bench.explain.brief_names import brief_name
from bench.explain.phrases import how_often, span
from bench.explain.readers.collective_names import is_collective
from bench.explain.results import Finding, Scope, Severity, Step
from bench.formatting import counted, duration, listed, percent
from bench.kernel_names import clipped

SEVERITIES: dict[Severity, float] = {"high": 0.2, "medium": 0.05, "low": 0.01, "info": 0}
_MOST_CANDIDATES = 3
# A tiny kernel that is launched this often is a matter of launches.
_MANY_LAUNCHES = 50
# Fewer launches than this do not show the host's pace, since the first of each kernel is slow.
_LEAST_LAUNCHES = 10


def findings(
    scope: Scope,
    processes: Sequence[Scope],
    steps: Sequence[Step],
    capturable: Sequence[Capturable],
    stack_events: int,
) -> list[Finding]:
    found = [
        *_candidates(scope, capturable),
        *_slow_launches(scope, processes, stack_events),
        *_host_elsewhere(scope),
        *_queued(scope),
        *_communication_and_copies(scope),
        *_top_kernel(scope),
        *_graphs(scope, steps),
    ]
    return sorted(found, key=lambda finding: -finding.time_at_stake_ns)


def _finding(
    scope: Scope, kind: str, stake: int, title: str, evidence: str, advice: str, base: int = 0
) -> Finding:
    share = stake / max(1, base or scope.window_ns)
    severity = next(name for name, least in SEVERITIES.items() if share >= least)
    return Finding(kind, severity, title, stake, share, evidence, advice)


def _matters(scope: Scope, stake: int, least: float = SEVERITIES["low"]) -> bool:
    return stake > 0 and stake >= least * scope.window_ns


def _candidates(scope: Scope, capturable: Sequence[Capturable]) -> Iterator[Finding]:
    base = repeating_time(scope, capturable)
    for step, each in capturable[:_MOST_CANDIDATES]:
        if each.saving_high_ns < SEVERITIES["low"] * base:
            continue
        inside = f" in {clipped(each.enclosing_range)}" if each.enclosing_range else ""
        where = f" on {step.owner}" if len(scope.devices) > 1 else ""
        evidence = (
            f"It starts with {brief_name(each.first_kernels[0], 60)}{inside}. Graphs would save "
            f"{span(each.saving_low_ns, each.saving_high_ns)} in all."
        )
        advice = how_to_capture(step)
        for blocker in each.blockers:
            advice += (
                f" In the way: {describe_blocker(blocker, each.repeats)}; {cure_for(blocker)}."
            )
        title = f"A step of {counted(step.kernels, 'kernel')} runs {how_often(each.repeats)}{where}"
        yield _finding(
            scope, "graph_candidate", each.saving_likely_ns, title, evidence, advice, base
        )


def _slow_launches(
    scope: Scope, processes: Sequence[Scope], stack_events: int
) -> Iterator[Finding]:
    """A storm is one way of launching too slowly, so a profile gets one finding or the other."""
    inflated = "The profiler adds to that."
    cures = "Fuse small kernels, cut the host's work between launches, or replay a graph."
    if stack_events:
        inflated = f"The profile's {counted(stack_events, 'stack event')} inflate the host's time."
        cures = f"Profile again without with_stack. {cures}"
    # A process can be in a storm that the whole profile averages away.
    storms = [scope] if scope.launches.is_storm else [p for p in processes if p.launches.is_storm]
    for each in storms:
        launches = each.launches
        rate = max(launches.per_second or 0, launches.steady_per_second or 0)
        late = each.launch_idle_ns
        yield _finding(
            scope,
            "launch_storm",
            late,
            "A launch storm" + (f" in process {each.process}" if each is not scope else ""),
            f"{launches.kernels:,} kernels at {rate:,.0f} a second, with a median of "
            f"{duration(launches.median_ns or 0)}. "
            + (
                f"Late launches left the GPU idle for {duration(late)}. {inflated}"
                if late
                else "The host keeps up."
            ),
            cures,
        )
    shows_pace = scope.launches.kernels + scope.graph_launch_calls >= _LEAST_LAUNCHES
    late = scope.launch_idle_ns
    if shows_pace and not storms and _matters(scope, late, SEVERITIES["medium"]):
        evidence = f"The GPU waited {duration(late)} for launches. {inflated}"
        if slow := scope.slow_operators:
            gaps, time = sum(row.count for row in slow), sum(row.total_ns for row in slow)
            evidence += (
                f" {counted(gaps, 'gap')} of over 1 ms, {duration(time)} in all, "
                f"{'lie' if gaps > 1 else 'lies'} inside the program's own operators "
                f"({listed((clipped(row.name, 40) for row in slow), 2)}), which a replay skips."
            )
        waited = sum(row.total_ns for row in scope.barriers if row.kind != "launcher gap")
        lead = f" The host also waits {duration(waited)} for the GPU, and so never gets far ahead."
        title = "The host launches too slowly to keep the GPU busy"
        yield _finding(
            scope, "late_launches", late, title, evidence, cures + lead * (waited > late)
        )


def _host_elsewhere(scope: Scope) -> Iterator[Finding]:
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
        evidence = "These gaps are each over 1 ms, which is too long for launch cost."
        advice = "Overlap that work with the GPU's. Graphs do not remove it."
        covers = [
            f"'{clipped(row.name, 40)}' {'ranges cover' if row.count > 1 else 'range covers'} "
            f"{duration(row.total_ns)}"
            for row in scope.host_work_ranges
        ]
        if covers:
            evidence += f" Of their {duration(host_work)}, the program's {listed(covers, 2)}."
        if 2 * sum(row.total_ns for row in scope.host_work_ranges) < host_work:
            advice = f"The profile does not show what the host does: put ranges there. {advice}"
        title = "The GPU waits while the host does other work"
        yield _finding(scope, "host_work", host_work, title, evidence, advice)
    if _matters(scope, capture := scope.idle_ns("capture")):
        gaps = sum(row.gaps_by_cause["capture"] for row in scope.devices)
        yield _finding(
            scope,
            "capture",
            capture,
            "The GPU waits while the host builds a graph",
            f"The GPU runs dry {how_often(gaps)} during a capture or an instantiation.",
            "That cost is paid once for each graph. If it recurs, keep the graph and update it.",
        )


def _queued(scope: Scope) -> Iterator[Finding]:
    lengths, idle = scope.gap_lengths, scope.window_ns - sum(scope.busy_ns.values())
    median = f"The median of all {counted(lengths.count, 'gap')} is {duration(lengths.median_ns)}"
    if _matters(scope, scope.long_queued_ns, SEVERITIES["medium"]):
        long = (
            f", and the {lengths.over_1_ms:,} of over 1 ms hold {duration(lengths.over_1_ms_ns)} "
            f"of the {duration(idle)} of idle time"
        )
        yield _finding(
            scope,
            "queued_waits",
            scope.long_queued_ns,
            "Queued work waits for something that the profile does not show",
            f"{median}{long * (lengths.over_1_ms > 0)}.",
            "Such gaps are waits for another stream, process or rank, or work that was not "
            "recorded. Record every process on this GPU with Nsight Systems.",
        )
    if _matters(scope, scope.boundary_ns, SEVERITIES["medium"]):
        in_graphs = 2 * scope.graphs.busy_ns > sum(scope.busy_ns.values())
        yield _finding(
            scope,
            "queued_gaps",
            scope.boundary_ns,
            "The GPU idles before kernels that are already queued",
            f"{median}.",
            "Each kernel takes time to start. Fusion removes that time, and "
            f"{'dependent launch shortens' if in_graphs else 'graphs shorten'} it.",
        )


def _communication_and_copies(scope: Scope) -> Iterator[Finding]:
    if _matters(scope, exposed := sum(row.total_ns - row.overlap_ns for row in scope.nccl)):
        worst = max(scope.nccl, key=lambda row: row.total_ns - row.overlap_ns)
        slowest = f" {worst.ranks[0].label} spends longest in it." if len(worst.ranks) > 1 else ""
        share = sum(row.total_ns for row in scope.nccl) / max(1, scope.total_kernel_ns)
        yield _finding(
            scope,
            "nccl_exposed",
            exposed,
            "Communication runs with no compute beside it",
            f"It is {percent(share)} of the kernel time. Most is {worst.operation}: "
            f"{duration(worst.total_ns)}, of which "
            f"{percent(worst.overlap_ns / max(1, worst.total_ns))} overlaps compute.{slowest}",
            "Overlap it with compute on another stream. A collective counts as busy while it "
            "waits, so the rank that spends least in it is the one that the others wait for.",
        )
    copying = sum(row.copy_ns for row in scope.devices)
    if _matters(scope, copying, 2 * SEVERITIES["medium"]):
        yield _finding(
            scope,
            "copies",
            copying,
            "Copies take much of the GPU's time",
            f"They run for {percent(copying / scope.window_ns)} of the window.",
            "Copy less, use pinned memory, and overlap copies with kernels on another stream.",
        )


def _top_kernel(scope: Scope) -> Iterator[Finding]:
    for top in [row for row in scope.top_kernels if not is_collective(row.name)][:1]:
        if not _matters(scope, top.total_ns, SEVERITIES["medium"]):
            continue
        advice = "Only a faster kernel saves this. Nsight Compute shows what bounds it."
        if top.p50_ns <= TINY_NS and top.total_ns <= 2 * TINY_NS * top.count:
            if top.count < _MANY_LAUNCHES:
                continue
            advice = (
                "Much of so short a kernel's time is the cost of starting it. Fuse it with its "
                "neighbours, or give each launch more work."
            )
        yield _finding(
            scope,
            "top_kernel",
            top.total_ns,
            f"The most time is in {brief_name(top.name, 36)}",
            f"It has {percent(top.share)} of all kernel time, in "
            f"{counted(top.count, 'launch', 'launches')} with a median of {duration(top.p50_ns)}.",
            advice,
        )


def _graphs(scope: Scope, steps: Sequence[Step]) -> Iterator[Finding]:
    if scope.graphs.tracing:
        share = scope.graphs.busy_ns / max(1, sum(scope.busy_ns.values()))
        kernels = f", {scope.graphs.kernels:,} kernels" if scope.graphs.kernels else ""
        parts = [counted(scope.graph_launch_calls, "graph launch", "graph launches") + kernels]
        parts.append(f"{percent(share)} of the busy time")
        advice = "What is left to gain there lies in fusion, dependent launch and faster kernels."
        if any(step.fused_ns is None for step in steps):
            advice += " To estimate that, record with --cuda-graph-trace=node."
        title = "Some work is in graphs already"
        yield _finding(scope, "already_graphed", 0, title, f"{listed(parts)}.", advice)
