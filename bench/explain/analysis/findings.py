"""What is worth the reader's time, ranked by the time at stake."""

from bench.explain.analysis.fusion import TINY_NS
from bench.explain.analysis.verdict import repeating_time
from bench.explain.brief_names import brief_name
from bench.explain.phrases import describe_blocker, how_often, how_to_capture, span
from bench.explain.results import BlockerKind, Finding, Scope, Severity, Step
from bench.formatting import counted, duration, listed, percent
from bench.kernel_names import clipped

LOW, MEDIUM = 0.01, 0.05
SEVERITIES: dict[Severity, float] = {"high": 0.2, "medium": MEDIUM, "low": LOW, "info": 0}
_MOST_CANDIDATES = 3
# A tiny kernel that is launched this often is a matter of launches.
_MANY_LAUNCHES = 50
# Fewer launches than this do not show the host's pace, since the first of each kernel is slow.
_LEAST_LAUNCHES = 10
_CURES: dict[BlockerKind, str] = {
    "sync": "move it out of the step, or wait on the GPU with an event",
    "copy": "keep the value on the GPU, or copy it asynchronously with pinned memory",
    "allocation": "allocate once beforehand, or use a stream-ordered pool",
    "query": "query outside the capture",
    "graph launch": "add that graph as a child node, or capture its work again",
    "capture": "capture once, and update the graph afterwards",
    "grid": "pad to fixed shapes, keep a graph for each shape, or update the graph",
    "kernels": "pad to fixed shapes, or keep a graph for each choice of kernels",
    "pause": "move it out of the step, since a replay would skip it",
}


class Findings:
    """No finding recommends a graph where the verdict rules graphs out."""

    def __init__(self, scope: Scope, graphs_would_help: bool | None) -> None:
        self._scope, self._offers_graphs = scope, graphs_would_help is not False
        self._found: list[Finding] = []

    def ranked(
        self, processes: list[Scope], steps: list[Step], eager: list[Step], stack_events: int
    ) -> list[Finding]:
        self._candidates(eager if self._offers_graphs else [])
        self._slow_launches(processes, stack_events)
        self._waits(steps)
        self._host_work()
        self._queued()
        self._communication_and_copies()
        self._top_kernel()
        self._graphs(steps)
        return sorted(self._found, key=lambda finding: -finding.time_at_stake_ns)

    def _add(
        self, kind: str, stake: int, *words: str, least: float = LOW, base: int | None = None
    ) -> None:
        """Keep a finding that has the `least` share at stake. Its words are as in a Finding."""
        title, evidence, advice = words
        if (share := stake / max(1, base or self._scope.window_ns)) >= least:
            severity = next(name for name, bound in SEVERITIES.items() if share >= bound)
            self._found.append(Finding(kind, severity, title, stake, share, evidence, advice))

    def _candidates(self, eager: list[Step]) -> None:
        base = repeating_time(self._scope, eager)
        for step in eager[:_MOST_CANDIDATES]:
            inside = f" in {clipped(step.enclosing_range)}" if step.enclosing_range else ""
            where = f" on {step.owner}" if len(self._scope.devices) > 1 else ""
            what = counted(step.kernels, "kernel")
            title = f"A step of {what} runs {how_often(step.repeats)}{where}"
            evidence = (
                f"It starts with {brief_name(step.first_kernels[0], 60)}{inside}. Graphs would "
                f"save {span(step.saving_low_ns, step.saving_high_ns)} in all."
            )
            advice = how_to_capture(step)
            for one in step.blockers:
                advice += f" In the way: {describe_blocker(one, step.repeats)}; {_CURES[one.kind]}."
            if step.saving_high_ns >= LOW * base:
                stake = step.saving_likely_ns
                self._add("graph_candidate", stake, title, evidence, advice, least=0, base=base)

    def _slow_launches(self, processes: list[Scope], stack_events: int) -> None:
        """A storm is one way of launching too slowly, so a profile gets only one of the two."""
        scope, inflated = self._scope, "The profiler adds to that."
        first = "Replay a graph, fuse" if self._offers_graphs else "Fuse"
        advice = f"{first} small kernels, or cut the host's work between launches."
        if stack_events:
            inflated = f"The profile's {stack_events:,} stack events inflate the host's time."
            advice = f"Profile again without with_stack. {advice}"
        # A process can be in a storm that the whole profile averages away.
        storms = [each for each in (scope, *processes) if each.launches.is_storm]
        for each in [scope] if scope.launches.is_storm else storms:
            launches, late = each.launches, each.launch_idle_ns
            rate = max(launches.per_second or 0, launches.steady_per_second or 0)
            title = "A launch storm" + (f" in process {each.process}" if each is not scope else "")
            idle = f"Late launches left the GPU idle for {duration(late)}. {inflated}"
            evidence = (
                f"{launches.kernels:,} kernels at {rate:,.0f} a second, with a median of "
                f"{duration(launches.median_ns or 0)}. {idle if late else 'The host keeps up.'}"
            )
            self._add("launch_storm", late, title, evidence, advice, least=0)
        if storms or scope.launches.kernels + scope.graph_launch_calls < _LEAST_LAUNCHES:
            return
        title, late = "The host launches too slowly to keep the GPU busy", scope.launch_idle_ns
        evidence = f"The GPU waited {duration(late)} for launches. {inflated}"
        if slow := scope.slow_operators:
            names, time = (clipped(row.name, 40) for row in slow), sum(r.total_ns for r in slow)
            evidence += f" Gaps of over 1 ms inside {listed(names, 2)} hold {duration(time)}."
        waited = sum(row.total_ns for row in scope.barriers if row.kind != "launcher gap")
        if waited > late:
            advice += f" The host also waits {duration(waited)} for the GPU, so it gets no lead."
        self._add("late_launches", late, title, evidence, advice, least=MEDIUM)

    def _waits(self, steps: list[Step]) -> None:
        scope = self._scope
        if steps and (step := steps[0]).reads_back and step.repeats > 1:
            idle = step.time_by_cause_ns["late"] + step.time_by_cause_ns["blocked"]
            idle = max(0, idle - (step.profiled_ns - step.graph_ns))
            title = "The loop reads a value back at each turn"
            evidence = f"A plain replay keeps the wait, in which the GPU idles {duration(idle)}."
            advice = "If the value only decides whether to go on, a WHILE node can decide on the "
            advice += "GPU. `run --case loop` measures what that buys."
            stake = min(idle * step.repeats, scope.window_ns)
            self._add("read_back", stake, title, evidence, advice, least=MEDIUM)
        if worst := max(scope.barriers, key=lambda row: row.idle_ns or 0, default=None):
            title = "The GPU idles after the host waits for it"
            evidence = f"Most of it follows {worst.name}, called {counted(worst.count, 'time')}."
            advice = "Sync less often, keep results on the GPU, and copy asynchronously with "
            advice += "pinned memory. A graph cannot span such a wait."
            self._add("host_blocked", scope.idle_ns("blocked"), title, evidence, advice)

    def _host_work(self) -> None:
        scope, title = self._scope, "The GPU waits while the host does other work"
        evidence = "Each of these gaps lasts over 1 ms, follows a wait or lies in a data loader."
        advice = "Overlap that work with the GPU's. Graphs do not remove it."
        if rows := scope.host_work_ranges:
            covers = (f"'{clipped(row.name, 40)}' for {duration(row.total_ns)}" for row in rows)
            evidence += f" The host is in {listed(covers, 2)} of them."
        if 2 * sum(row.total_ns for row in rows) < scope.host_work_ns:
            advice = f"The profile does not show what the host does: put ranges there. {advice}"
        self._add("host_work", scope.host_work_ns, title, evidence, advice)

        title = "The GPU waits while a kernel is loaded"
        evidence = "CUDA loads a kernel at its first launch, which does not recur."
        advice = "Warm the program up before you profile it."
        self._add("first_load", scope.idle_ns("first load"), title, evidence, advice)

        title = "The GPU waits while the host builds a graph"
        evidence = "The GPU runs dry during a capture or an instantiation."
        advice = "That cost is paid once for each graph. If it recurs, update the graph instead."
        self._add("capture", scope.idle_ns("capture"), title, evidence, advice)

    def _queued(self) -> None:
        scope, gaps = self._scope, self._scope.gap_lengths
        evidence = f"The median of all {counted(gaps.count, 'gap')} is {duration(gaps.median_ns)}."
        title = "The GPU idles before kernels that are already queued"
        shortens = "graphs shorten" if self._offers_graphs else "dependent launch shortens"
        advice = f"Each kernel takes time to start. Fusion removes that time, and {shortens} it."
        self._add("queued_gaps", scope.boundary_ns, title, evidence, advice, least=MEDIUM)

        title = "Queued work waits for something that the profile does not show"
        if gaps.over_1_ms:
            evidence += f" The {gaps.over_1_ms:,} of over 1 ms hold {duration(gaps.over_1_ms_ns)}."
        advice = "Such gaps are waits for another stream, process or rank, or work that was not "
        advice += "recorded. Record every process on this GPU with Nsight Systems."
        self._add("queued_waits", scope.long_queued_ns, title, evidence, advice, least=MEDIUM)

    def _communication_and_copies(self) -> None:
        scope = self._scope
        if worst := max(scope.nccl, key=lambda row: row.total_ns - row.overlap_ns, default=None):
            title = "Communication runs with no compute beside it"
            share = sum(row.total_ns for row in scope.nccl) / max(1, scope.total_kernel_ns)
            evidence = (
                f"It is {percent(share)} of the kernel time. Most is {worst.operation}: "
                f"{duration(worst.total_ns)}, of which "
                f"{percent(worst.overlap_ns / max(1, worst.total_ns))} overlaps compute."
            )
            if len(worst.ranks) > 1:
                evidence += f" {worst.ranks[0].label} spends longest in it."
            advice = "Overlap it with compute on another stream. A collective counts as busy while "
            advice += "it waits, so the others wait for the rank that spends least in it."
            self._add("nccl_exposed", scope.exposed_communication_ns, title, evidence, advice)

        copying = sum(row.copy_ns for row in scope.devices)
        title = "Copies take much of the GPU's time"
        evidence = f"They run for {percent(copying / max(1, scope.window_ns))} of the window."
        advice = "Copy less, use pinned memory, and overlap copies with kernels on another stream."
        self._add("copies", copying, title, evidence, advice, least=2 * MEDIUM)

    def _top_kernel(self) -> None:
        if top := self._scope.top_kernel:
            title = f"The most time is in {brief_name(top.name, 36)}"
            evidence = (
                f"It has {percent(top.share)} of all kernel time, in "
                f"{counted(top.count, 'launch', 'launches')} with a median of "
                f"{duration(top.p50_ns)}."
            )
            advice = "Only a faster kernel saves this. Nsight Compute shows what bounds it."
            if is_tiny := top.p50_ns <= TINY_NS and top.total_ns <= 2 * TINY_NS * top.count:
                advice = "Much of so short a kernel's time is the cost of starting it. Fuse it "
                advice += "with other kernels, or give each launch more work."
            # A kernel that mostly runs beside others, as communication does, may hold up nothing.
            alone = top.total_ns - self._scope.top_kernel_overlap_ns
            if 2 * alone >= top.total_ns and not (is_tiny and top.count < _MANY_LAUNCHES):
                self._add("top_kernel", alone, title, evidence, advice, least=MEDIUM)

    def _graphs(self, steps: list[Step]) -> None:
        scope, title = self._scope, "Some work is in graphs already"
        share = scope.graphs.busy_ns / max(1, sum(scope.busy_ns.values()))
        launches = counted(scope.graph_launch_calls, "graph launch", "graph launches")
        evidence = f"{percent(share)} of the busy time is in {launches}."
        advice = "What is left to gain there lies in fusion, dependent launch and faster kernels."
        if scope.graphs.tracing != "node-level" and any(step.fused_ns is None for step in steps):
            advice += " To estimate that, record with --cuda-graph-trace=node."
        if scope.graphs.tracing:
            self._add("already_graphed", 0, title, evidence, advice, least=0)
