"""What a binding names, and the value that a summary has for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Self, get_args

from bench.errors import UsageError, unknown
from bench.formatting import listed
from bench.model.modes import MODES, Series
from bench.publish.article.units import Kind
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import all_views, views_of
from bench.records.summary import LIFE, METRICS, UNROLLED, Durations, Percentiles, Setup, Summary
from bench.records.verification import Statistic

BANDWIDTH, GRAPH_NODES = "bandwidth", "graph_nodes"
_OF_FAMILIES = [metric for views in all_views() for metric in views.bound_metrics]
KNOWN_METRICS = (*METRICS, BANDWIDTH, GRAPH_NODES, *Setup.__struct_fields__, *_OF_FAMILIES)
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
SYNTAX = "<!-- [RUN:]CASE VARIANT[/VARIANT] METRIC [STAT] -->"
_MIRRORED: dict[Statistic, Statistic] = {"p10": "p90", "median": "median", "p90": "p10"}


@dataclass(frozen=True)
class Binding:
    case: str
    variant: str
    metric: str
    stat: Statistic = "median"
    run: str | None = None

    @classmethod
    def parse(cls, words: tuple[str, ...]) -> Self:
        if len(words) not in (3, 4):
            raise UsageError(f"The comment should read {SYNTAX}, with no other words.")
        run, _, case = words[0].rpartition(":")
        stat = words[3] if len(words) == 4 else "median"
        if stat not in STATISTICS:
            raise unknown("statistic", stat, STATISTICS, f"There are {listed(STATISTICS)}.")
        return cls(case, words[1], words[2], stat, run or None)

    def __str__(self) -> str:
        case = f"{self.run}:{self.case}" if self.run else self.case
        return f"{case} {self.variant} {self.metric} {self.stat}".removesuffix(" median")

    @property
    def is_pair(self) -> bool:
        return "/" in self.variant

    @property
    def sides(self) -> tuple[str, str]:
        first, _, second = self.variant.partition("/")
        return first, second

    @property
    def swapped(self) -> Self:
        return replace(self, variant="/".join(reversed(self.sides)), stat=_MIRRORED[self.stat])

    @property
    def kind(self) -> Kind:
        return "ratio" if self.is_pair else self.metric_kind

    @property
    def metric_kind(self) -> Kind:
        kinds: dict[str, Kind] = {BANDWIDTH: "bandwidth", GRAPH_NODES: "count"}
        return kinds.get(self.metric, "time")


class Measurements:
    """Reads the summary alone, so that a folder and its summary give an article the same values."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def value(self, binding: Binding) -> float:
        """Raises UsageError, with the reason, if the run has none."""
        case, metric, stat = binding.case, binding.metric, binding.stat
        if binding.variant == LIFE and (life := self._view(case).timings.life):
            if metric not in life:
                raise unknown("stage", metric, life, f"There are {listed(life, 20)}.")
            return _pick(life[metric], stat)
        if metric not in KNOWN_METRICS:
            raise unknown(
                "metric", metric, KNOWN_METRICS, f"There are {listed(KNOWN_METRICS, 20)}."
            )
        above, is_ratio, below = binding.variant.partition("/")
        if not is_ratio:
            return self._single(case, above, metric, stat)
        if metric == BANDWIDTH:
            view = self._view(case)
            swapped = f"{_with_mode(below)}/{_with_mode(above)}"
            return self.value(Binding(case, swapped, view.device_metric, stat))
        numerator, denominator = (self._single(case, each, metric) for each in (above, below))
        stored = self._view(case).timings.ratios(metric) if metric in METRICS else {}
        if paired := stored.get(f"{above}/{below}"):
            return _pick(paired, stat)
        if paired := stored.get(f"{below}/{above}"):
            return 1 / _pick(paired, _MIRRORED[stat])
        if stat != "median" or not denominator:
            raise UsageError(f"The run has no paired ratio of these two, and so no {stat} of it.")
        return numerator / denominator

    def bindings(self) -> Iterator[Binding]:
        """Those that a writer is likely to quote."""
        for case, view in self._views.items():
            timings = view.timings
            for name, metrics in timings.timing_variants.items():
                known = (metric for metric in metrics if metric in METRICS)
                yield from (Binding(case, name, each, s) for each in known for s in STATISTICS)
            unrolled = [UNROLLED] if timings.unrolled else []
            for metric in ("host_single_us", view.device_metric, *unrolled):
                stored = timings.ratios(metric)
                yield from (Binding(case, pair, metric, s) for pair in stored for s in STATISTICS)
                graphs = [str(Series.graph(variant)) for variant in timings.variants]
                pairs = map("/".join, permutations(graphs, 2))
                yield from (Binding(case, pair, metric) for pair in pairs if pair not in stored)
            for variant in timings.variants:
                yield Binding(case, str(Series.graph(variant)), BANDWIDTH)
                if variant in timings.setup:
                    yield from (Binding(case, variant, each) for each in Setup.__struct_fields__)

    @cached_property
    def _views(self) -> dict[str, CaseView]:
        return {case: CaseView(self._summary, case) for case in self._summary.timing_cases}

    def _view(self, case: str) -> CaseView:
        if self._summary.emulated:
            raise UsageError("The run was emulated, so it has no timings.")
        if case not in self._views:
            raise unknown("case", case, self._views, "The run has no timings for it.")
        return self._views[case]

    def _single(self, case: str, name: str, metric: str, stat: Statistic = "median") -> float:
        if metric in METRICS:
            return _pick(self._spread(case, name, metric), stat)
        if metric == BANDWIDTH:
            view = self._view(case)
            spread = self._spread(case, _with_mode(name), view.device_metric)
            if rate := view.bandwidth_at(_pick(spread, _MIRRORED[stat])):
                return rate
            raise UsageError(f"The run does not say how many bytes {case} moves.")
        variant = name.removesuffix("_graph")
        if stat != "median":
            raise UsageError(f"{metric} is one figure, and has no {stat}.")
        if metric in _OF_FAMILIES:
            return views_of(self._view(case).family).bound_value(
                self._summary, case, Series.parse(name), metric
            )
        if metric == GRAPH_NODES and variant in self._summary.graph_nodes.get(case, {}):
            return self._summary.graph_nodes[case][variant]
        if metric != GRAPH_NODES and (setup := self._view(case).timings.setup.get(variant)):
            return float(getattr(setup, metric))
        raise UsageError(f"The run has no {metric} for {name} on {case}.")

    def _spread(self, case: str, name: str, metric: str) -> Percentiles:
        variants = self._view(case).timings.timing_variants
        if name not in variants:
            raise unknown("variant", name, variants, f"{case} has no timings for it.")
        if metric not in variants[name]:
            raise UsageError(f"The run has no {metric} for {name} on {case}.")
        return variants[name][metric]


def _with_mode(name: str) -> str:
    """Bandwidth is that of graph mode, as in the tables, unless the name says otherwise."""
    return name if Series.parse(name).mode in MODES else str(Series.graph(name))


def _pick(spread: Percentiles | Durations, stat: Statistic) -> float:
    return float(getattr(spread, stat))
