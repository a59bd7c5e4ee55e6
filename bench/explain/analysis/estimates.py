"""Describes each step, and puts its estimates beside it."""

from typing import Any

import numpy as np

from bench.explain.analysis.blockers import find_blockers
from bench.explain.analysis.gaps import HOST_WORK_NS
from bench.explain.analysis.ladder import Ladder
from bench.explain.analysis.repeats import find_layers
from bench.explain.analysis.sample import Sample
from bench.explain.readers.arrays import groups
from bench.explain.readers.timeline import NONE, Kind
from bench.explain.results import CAUSES, Costs, Layers, NamedTime, Repeated, Step
from bench.model.plan import Array

_NAMES_SHOWN = 5
# A graph with this share of a step's kernels does the same work.
_SAME_WORK = 0.8
# Dependent launch came with this compute capability.
_DEPENDENT_LAUNCH_SINCE = 90


def estimate_step(sample: Sample, costs: Costs, step_time_ns: float | None = None) -> Step:
    repeats, lane, timeline = sample.repeats, sample.lane, sample.lane.timeline
    ladder, example = Ladder(sample, costs, step_time_ns), sample.work[sample.example]
    kernels = example[example.kind == Kind.KERNEL]
    # A replay that was traced as a whole, or lacks most of its records, hides what could be fused.
    hides_kernels = (example.kind == Kind.GRAPH).any() or sample.is_cut_short
    shows_kernels = len(kernels) > 0 and not hides_kernels
    is_cuda = not any(name.startswith("hip") for name in timeline.calls.names)
    is_recent = (timeline.gpus[lane.device].architecture or np.inf) >= _DEPENDENT_LAUNCH_SINCE
    fusion = ladder.with_fusion if shows_kernels else None
    saving = ladder.graph_saving
    estimates = {
        "unprofiled_ns": ladder.unprofiled,
        "graph_ns": ladder.graph,
        "graph_saving_ns": saving,
        "pdl_ns": ladder.dependent_launch if shows_kernels and is_cuda and is_recent else None,
        "fused_ns": fusion,
        "persistent_ns": ladder.persistent if shows_kernels else None,
    }
    times: dict[str, Any] = {}
    for name, estimate in estimates.items():
        times[name] = estimate and estimate.likely
        times[name.replace("_ns", "_range_ns")] = estimate and (estimate.low, estimate.high)
    fusion_saving = ladder.graph.likely - fusion.likely if fusion else 0
    chains, singles = ladder.fusion.candidates(ladder.saved_by_fusion, fusion_saving)
    # Over all repeats, the saving never exceeds the GPU's idle time in them.
    low, likely, high = (min(sample.idle_in_all_ns, x * len(repeats)) for x in saving)
    tokens = lane.tokens_in(repeats.starts, repeats.stops)
    layers = find_layers(kernels.name) if tokens < 2 else None
    has_input = sample.loading.any() or sample.own_work.max() > HOST_WORK_NS
    has_input |= (example.pageable & ~example.to_host).any()
    first, stop = repeats.places
    # A replay that was traced as a whole stands for more than the kernels around it.
    weights = sample.busy if not shows_kernels else sample.is_kernel
    return Step(
        kernels=len(kernels) + round(len(repeats.beside) / len(repeats)),
        repeats=len(repeats),
        in_graph=bool(2 * weights[sample.work.in_graph].sum() > weights.sum()),
        eager_kernels=int(np.count_nonzero(~kernels.in_graph)),
        graph_launches=int((example.in_graph & ~sample.is_later_node[sample.example]).sum()),
        overlapping_kernels=sum(
            int(np.count_nonzero(kernels.start[at[1:]] < kernels.end[at[:-1]]))
            for _, at in groups(kernels.stream)
        ),
        process=None if lane.process == NONE else lane.process,
        rank=timeline.ranks.get(lane.process),
        device=lane.device,
        first_kernels=[timeline.work.names[name] for name in kernels.name[:_NAMES_SHOWN]],
        found_by=repeats.found_by,
        enclosing_range=repeats.enclosing_range,
        layers=Layers(layers.length, len(layers.starts)) if layers else None,
        tokens=tokens,
        reads_back=bool(example.to_host.any() and sample.after_wait.any() and not has_input),
        blockers=list(find_blockers(repeats)),
        steps_a_graph=sample.turns_a_graph,
        start_ns=int(timeline.work.start[lane.ops[first[0] : stop[0]]].min()) - timeline.origin,
        end_ns=int(lane.reach[stop[-1] - 1]) - timeline.origin,
        saving_low_ns=low,
        saving_likely_ns=likely,
        saving_high_ns=high,
        now_ns=round(ladder.now_ns),
        profiled_ns=round(sample.step_ns),
        **times,
        fused_without_graph_ns=ladder.fusion_without_graph_ns if shows_kernels else None,
        fusion_chains=chains,
        fusion_singles=singles,
        node_gap_ns=round(ladder.node_gap_ns),
        time_by_cause_ns=_time_by_cause(sample),
        kernel_times=_kernel_times(sample),
    )


def graph_candidate(step: Step) -> Repeated:
    shared = {name: getattr(step, name) for name in Repeated.__struct_fields__}
    shared["kernels"] = step.eager_kernels
    return Repeated(**shared)


def is_warm_up(step: Step, steps: list[Step], captured_launches: int) -> bool:
    """Whether the program goes on to replay the same kernels as a graph."""
    names = {row.name for row in step.kernel_times}

    def takes_over(graph: Step) -> bool:
        # A replay that was traced as a whole shows no names, but its capture shows its length.
        if graph.fused_ns is None:
            return captured_launches >= _SAME_WORK * step.kernels
        shared = names.intersection(row.name for row in graph.kernel_times)
        return len(shared) >= _SAME_WORK * len(names)

    return not step.in_graph and any(
        takes_over(each)
        for each in steps
        if each.in_graph
        and (each.process, each.device) == (step.process, step.device)
        and each.start_ns >= step.end_ns
    )


def _time_by_cause(sample: Sample) -> dict[str, int]:
    kind, communicates = sample.work.kind, sample.work.operation != NONE
    parts: dict[str, Array] = {
        "kernels": sample.busy[sample.is_kernel & ~communicates],
        "communication": sample.busy[sample.is_kernel & communicates],
        "copies": sample.busy[np.isin(kind, (Kind.COPY, Kind.MEMSET))],
        "whole graphs": sample.busy[kind == Kind.GRAPH],
        "other work": sample.gap - sample.idle,
        **{str(cause): sample.idle[sample.cause == at] for at, cause in enumerate(CAUSES)},
    }
    return {name: round(sample.per_step(times)) for name, times in parts.items()}


def _kernel_times(sample: Sample) -> list[NamedTime]:
    """Each kernel's launches and time in one step, also if another thread launches it."""
    timeline, beside = sample.lane.timeline, sample.repeats.beside
    own = sample.ops[sample.is_kernel]
    kernels = timeline.work[np.append(own, beside)]
    weight = np.repeat([1 / sample.count, 1 / len(sample.repeats)], [len(own), len(beside)])
    rows = [
        NamedTime(
            timeline.work.names[name],
            round(weight[at].sum()),
            round(weight[at] @ kernels.duration[at]),
        )
        for name, at in groups(kernels.name)
    ]
    return sorted(rows, key=lambda row: -row.total_ns)
