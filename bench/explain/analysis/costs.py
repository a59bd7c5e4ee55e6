"""What a launch and a graph cost without a profiler, from a measured run."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from bench.contract.registry import families
from bench.errors import UsageError
from bench.explain.results import Costs
from bench.model.modes import Series
from bench.paths import RESULTS
from bench.records.saved_run import SavedRun
from bench.records.summary import Summary

_FAMILY = next(family for family in families().values() if family.launch_cost_cases)
_EMPTY_GRAPHS = _FAMILY.launch_cost_cases or ""
# A longer stream batch fills the driver's queue, and enqueuing then times the GPU.
_MOST_NODES = 64
# Longer kernels would pass their own work off as a graph's cost.
_MOST_US_A_NODE = 3
_RECORDED = f"h[12]00-{_FAMILY.name}", "h[12]00"


class _Graph(NamedTuple):
    nodes: int
    device_us: float
    stream_enqueue_us: float
    graph_enqueue_us: float
    case: str
    variant: str
    # These may be missing from a run.
    stream_device_us: float | None
    single_us: float | None


def load_costs(given: Path | None) -> Costs:
    """Read the given run, or else a recorded one. Of those, one of empty kernels comes first."""
    recorded = [path for form in _RECORDED for path in sorted(RESULTS.glob(form))]
    run = SavedRun(given or recorded[0])
    run.require_unchanged_summary()
    if run.summary.settings.cold:
        raise UsageError(f"{run.summary_path} is a cold run, which has no batches to give costs.")
    graphs = _doing_least_work(list(_native_graphs(run.summary)))
    if len({graph.nodes for graph in graphs}) < 2:
        raise UsageError(
            f"{run.summary_path} gives no launch costs: it needs timings of tiny graphs of two "
            f"lengths. Give a run of `--case '{_EMPTY_GRAPHS}'` on a GPU."
        )
    short, long = min(graphs), max(graphs)
    name = f"run {run.name}" if given else f"results/{run.name}"
    where = name if given else f"{name}, not this GPU"
    is_empty = fnmatchcase(long.case, _EMPTY_GRAPHS)
    how = "measured by" if is_empty else f"derived from {long.variant} on"

    def a_node_ns(short_us: float | None, long_us: float | None) -> float:
        added_us = 0 if short_us is None or long_us is None else max(0, long_us - short_us)
        return 1000 * added_us / (long.nodes - short.nodes)

    graph_node_ns = a_node_ns(short.device_us, long.device_us)
    stream_node_ns = a_node_ns(short.stream_device_us, long.stream_device_us)
    waited_us = (short.single_us or 0) - short.graph_enqueue_us - short.nodes * graph_node_ns / 1000
    gain_ns, gain_source = _dependent_gain(run.summary, long.case) or (None, None)
    return Costs(
        run=name,
        source=f"{where}: {how} {long.case}, {run.summary.environment.gpu or 'GPU not recorded'}",
        stream_launch_ns=1000 * long.stream_enqueue_us / long.nodes,
        graph_launch_ns=1000 * long.graph_enqueue_us,
        graph_node_ns=graph_node_ns,
        stream_node_ns=max(graph_node_ns, stream_node_ns),
        dependent_gain_ns=gain_ns,
        dependent_gain_source=gain_source,
        round_trip_ns=1000 * max(0, waited_us),
    )


def _dependent_gain(summary: Summary, preferred: str) -> tuple[float, str] | None:
    """Find what dependent launch saves a boundary in this case, or else in the shortest case."""
    gains = []
    for case, timings in summary.timing_cases.items():
        for variant, nodes in summary.graph_nodes.get(case, {}).items():
            plain, dependent = (
                timings.median(Series.graph(variant + how), "gated_us") for how in ("", "_pdl")
            )
            if plain and dependent and nodes > 1:
                gain = 1000 * max(0, plain - dependent) / (nodes - 1)
                gains.append((case != preferred, plain / nodes, gain, f"{variant} on {case}"))
    return min(gains)[2:] if gains else None


def _native_graphs(summary: Summary) -> Iterator[_Graph]:
    """Yield the graphs of ordinary launches, which are native, not dependent, and do some work."""
    for case, timings in summary.timing_cases.items():
        through_python = summary.cases[case].through_python if case in summary.cases else []
        for variant, nodes in summary.graph_nodes.get(case, {}).items():
            if variant in (*through_python, "empty") or variant.endswith("_pdl"):
                continue
            graph, stream = Series.graph(variant), Series.stream(variant)
            device = timings.median(graph, "gated_us") or timings.median(graph, "event_interval_us")
            launches, replay = (timings.median(each, "host_enqueue_us") for each in (stream, graph))
            if device and launches and replay and 0 < nodes <= _MOST_NODES:
                yield _Graph(
                    *(nodes, device, launches, replay, case, variant),
                    stream_device_us=timings.median(stream, "gated_us"),
                    single_us=timings.median(graph, "host_single_us"),
                )


def _doing_least_work(graphs: list[_Graph]) -> list[_Graph]:
    """Choose the graphs of empty kernels, or else the case whose kernels are shortest."""
    if empty := [graph for graph in graphs if fnmatchcase(graph.case, _EMPTY_GRAPHS)]:
        return empty
    by_node = [(graph.device_us / graph.nodes, graph.case) for graph in graphs if graph.nodes > 1]
    least_us, case = min(by_node, default=(0, None))
    return [graph for graph in graphs if graph.case == case and least_us <= _MOST_US_A_NODE]
