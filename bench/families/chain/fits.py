"""The fixed cost, the cost a node and the crossover that a run's chains show."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from bench.model.modes import MODES, Series
from bench.records.family_keys import ChainFit, Line
from bench.records.summary import FLOORS, CaseTimings, Summary

FITTED_METRIC = "host_single_us"


def fit_chains(summary: Summary) -> list[ChainFit]:
    series: dict[tuple[int, int, str], dict[int, str]] = {}
    for case, timings in summary.timing_cases.items():
        if shape := case in summary.cases and summary.cases[case].chain:
            for variant in timings.variants:
                if variant not in FLOORS and all(_medians(timings, variant)):
                    key = shape.streams, shape.spin_ns, variant
                    series.setdefault(key, {})[shape.nodes] = case
    return [
        _fit(summary, variant, spin_ns, streams, dict(sorted(cases.items())))
        for (streams, spin_ns, variant), cases in series.items()
        if len(cases) > 1
    ]


def _fit(
    summary: Summary, variant: str, spin_ns: int, streams: int, cases: dict[int, str]
) -> ChainFit:
    timed = {nodes: summary.timing_cases[case] for nodes, case in cases.items()}
    by_mode = np.array([_medians(timings, variant) for timings in timed.values()]).T
    stream, graph = (fit_line(list(cases), medians) for medians in by_mode)

    def is_faster(nodes: int) -> bool:
        gain = timed[nodes].ratio(Series.stream(variant), Series.graph(variant), FITTED_METRIC)
        return gain is not None and gain.verdict == "faster"

    faster_from = min(takewhile(is_faster, reversed(cases)), default=None)
    names, nodes = list(cases.values()), list(cases)
    crossover = _crossover(stream, graph, nodes[0], nodes[-1])
    return ChainFit(variant, spin_ns, streams, names, nodes, stream, graph, crossover, faster_from)


def _medians(timings: CaseTimings, variant: str) -> list[float]:
    return [timings.median(Series(variant, mode), FITTED_METRIC) or 0 for mode in MODES]


def fit_line(nodes: Sequence[int], medians: Sequence[float]) -> Line:
    """Minimise the relative error. Otherwise the longest chain alone would set the fixed cost."""
    per_node, fixed = np.polyfit(nodes, medians, 1, w=np.reciprocal(medians))
    miss = np.abs(np.polyval([per_node, fixed], nodes) / medians - 1).max()
    # Rounded, so that another linear algebra library's last bits change nothing.
    return Line(*(round(float(each), 6) for each in (fixed, per_node, miss)))


def _crossover(stream: Line, graph: Line, shortest: int, longest: int) -> float | None:
    """Return the length from which the graph's line is lower, within those that were measured."""
    handicap, gain_a_node = graph.fixed_us - stream.fixed_us, stream.per_node_us - graph.per_node_us
    if gain_a_node * longest <= handicap:
        return None
    return shortest if gain_a_node * shortest >= handicap else round(handicap / gain_a_node, 6)
