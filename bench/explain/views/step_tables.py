"""A step's ladder, its candidates for fusion, and what the estimates assume."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from bench.explain.analysis.verdict import WORTHWHILE
from bench.explain.brief_names import brief_name
from bench.explain.phrases import describe_blocker, how_often, how_to_capture, span
from bench.explain.results import Explanation, FoundBy, FusionChain, Step
from bench.formatting import MISSING, counted, duration, listed
from bench.kernel_names import clipped
from bench.publish.document import Block, Heading, Items, Note, Table, Words, table

_FOUND_BY: dict[FoundBy, str] = {
    "marks": "marked by",
    "waits": "with a wait between steps",
    "graph launches": "found by its graph launch",
    "layers": "found around its layers",
    "repetition": "found only by repetition",
    "option": "joined from shorter turns",
}
# A step with less of the first one's time gets no ladder of its own.
_MINOR_SHARE = 0.05
_BRIEF_WIDTH, _FULL_WIDTH = 62, 400
_LEAST_NAME = 14


def all_steps(steps: Sequence[Step]) -> Table:
    rows = []
    for step in steps:
        times = step.now_ns, step.graph_ns, step.pdl_ns, step.fused_ns, step.persistent_ns
        shown = (MISSING if time is None else duration(time) for time in times)
        rows.append([step.owner, f"{step.kernels:,}", f"{step.repeats:,}", *shown])
    rungs = ["now", "graph", "dependent launch", "fusion", "persistent kernel"]
    return table([Words("on"), "kernels", "repeats", *rungs], rows)


def leading_steps(steps: Sequence[Step]) -> list[Step]:
    """Leave out the minor steps, and the same step on further ranks."""
    distinct: dict[tuple[object, ...], Step] = {}
    for step in steps:
        if step.total_ns >= _MINOR_SHARE * steps[0].total_ns:
            distinct.setdefault((step.kernels, *step.first_kernels), step)
    return list(distinct.values())


def step_blocks(found: Explanation, step: Step, *, brief: bool) -> Iterator[Block]:
    yield from ("", Heading(_title(found, step), _how_found(step)))
    yield table([Words(""), "a step", "range", Words("assuming")], list(_ladder(found, step)))
    if step.fused_ns is None and found.graphs.tracing != "node-level":
        yield "To see the kernels inside a graph, record with --cuda-graph-trace=node."
    could_gain = step.graph_saving_range_ns[1] >= WORTHWHILE * step.now_ns
    could_gain &= found.graphs_would_help is not False
    if could_gain and not step.in_graph:
        yield how_to_capture(step)
    if step.blockers and step.eager_kernels and (could_gain or not brief):
        blockers = (describe_blocker(each, step.repeats) for each in step.blockers)
        yield f"One graph cannot hold it yet, because of {listed(blockers, 1 if brief else 20)}."


def fusion_blocks(step: Step, top: int, *, brief: bool) -> Iterator[Block]:
    chains = sorted([*step.fusion_chains, *step.fusion_singles], key=lambda each: -each.saving_ns)
    width = _BRIEF_WIDTH if brief else _FULL_WIDTH
    rows = [
        [_members(each, width), f"{each.count:,}", duration(each.saving_ns)]
        for each in chains[:top]
    ]
    if rows:
        some = f"{len(rows)} of {len(chains):,} " if len(rows) < len(chains) else ""
        header = Words(f"{some}fusion candidates in a step (data flow is not known)")
        yield from ("", table([header, "count", "saving"], rows))


def assumptions(found: Explanation) -> Iterator[Block]:
    costs = found.costs
    lines = [
        "Without the profiler: launching takes an assumed share of its profiled time, and a "
        "kernel's first load does not recur. --step-time replaces this guess.",
        "As a graph: the kernels last as long as they do now, with gaps of "
        f"{duration(found.steps[0].node_gap_ns)}. A replay skips the launches and their operators. "
        "Waits and the host's own work, such as a data loader, stay. The range is calibrated on "
        "public profiles.",
        "Fusion: neighbouring small kernels become one, and tiny ones go into the kernel beside "
        "them. A profile does not show data flow, so these are only candidates.",
        "Persistent kernel: after fusion, each kernel that is left loses its boundary and the "
        "start of its first load. At the high end it loses to the graph, as some have.",
    ]
    if costs.dependent_gain_ns is not None:
        lines.append(
            "Dependent launch: each kernel that follows another gains what one did in "
            f"{costs.dependent_gain_source}, {duration(costs.dependent_gain_ns)}."
        )
    yield Items(lines)
    yield Note(
        f"Costs: {duration(costs.stream_launch_ns)} a launch, {duration(costs.graph_launch_ns)} a "
        f"graph launch, {duration(costs.graph_node_ns)} a node. From {costs.source}.",
        "aside",
    )


def _title(found: Explanation, step: Step) -> str:
    what = counted(step.kernels, "kernel")
    if step.fused_ns is None:
        what = counted(step.graph_launches, "graph")
    elif step.in_graph:
        what += f" in {counted(step.graph_launches, 'graph')}"
    where = f" on {step.owner}" if len(found.devices) > 1 else ""
    kind = "warm-up step" if step.is_warm_up else "step"
    return f"A {kind} of {what} runs {how_often(step.repeats)}{where}"


def _how_found(step: Step) -> str:
    how, name = _FOUND_BY[step.found_by], clipped(step.enclosing_range or "", 30)
    if name:
        how += f" {name}" if step.found_by == "marks" else f", in {name}"
    return how


def _ladder(found: Explanation, step: Step) -> Iterator[list[str]]:
    def rung(name: str, time: int | None, ends: tuple[int, int] | None, says: str) -> list[str]:
        if time is None or ends is None:
            return [name, MISSING, MISSING, _why_not(found, step)]
        return [name, duration(time), span(*ends), says]

    if step.now_ns == found.step_time_ns:
        profiled = duration(step.profiled_ns)
        yield ["as it is", duration(step.now_ns), "", f"yours ({profiled} profiled)"]
    else:
        yield ["as it is", duration(step.now_ns), "", "as profiled"]
    if step.is_slowed_by_profiler and step.eager_kernels:
        guess = "a guess at its overhead"
        yield rung("without the profiler", step.unprofiled_ns, step.unprofiled_range_ns, guess)
    if step.eager_kernels:
        needs = "fixed or padded shapes" if step.changing_shapes else "the same kernel times"
    else:
        needs = "a replay, unprofiled"
    yield rung("as a graph", step.graph_ns, step.graph_range_ns, needs)
    gain = f"{duration(found.costs.dependent_gain_ns or 0)} less a boundary"
    yield rung("graph + dependent launch", step.pdl_ns, step.pdl_range_ns, gain)
    has_candidates = step.fusion_chains or step.fusion_singles
    fuses = "every candidate fuses" if has_candidates else "no candidate was found"
    yield rung("graph + fusion", step.fused_ns, step.fused_range_ns, fuses)
    may_lose = "fusion too; it can lose"
    yield rung("persistent kernel", step.persistent_ns, step.persistent_range_ns, may_lose)


def _why_not(found: Explanation, step: Step) -> str:
    if step.fused_ns is None:
        return "its kernels are missing"
    return "no recorded cost" if found.costs.dependent_gain_ns is None else "needs sm_90 or later"


def _members(chain: FusionChain, width: int) -> str:
    runs = [(name, len(list(run))) for name, run in groupby(map(brief_name, chain.kernels))]
    parts = [name if count == 1 else f"{name} x{count:,}" for name, count in runs]
    names = ", ".join(parts)
    if len(names) <= width:
        # The members matter more than the kernel that takes them in.
        room = min(40, width - len(names) - len(" into "))
        if chain.into and room >= _LEAST_NAME:
            names += f" into {brief_name(chain.into, room)}"
        return names
    shown, left = parts[0], len(chain.kernels) - runs[0][1]
    for part, (_, count) in zip(parts[1:], runs[1:], strict=True):
        if len(f"{shown}, {part} and {left - count:,} more") > width:
            break
        shown, left = f"{shown}, {part}", left - count
    return f"{shown} and {left:,} more"
