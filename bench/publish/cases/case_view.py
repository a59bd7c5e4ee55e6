"""One timed case of a summary, with the figures that follow from its stored ones."""

from collections.abc import Iterable
from functools import cached_property
from math import ceil

from bench.contract.registry import families
from bench.model.modes import COPYING, MODES, Series
from bench.publish.decision.leads import Leads
from bench.records.summary import EMPTY_FLOOR, FLOORS, UNROLLED, CaseRecord, Ratio, Summary
from bench.records.ways import judged_mode


def case_record(summary: Summary, name: str) -> CaseRecord | None:
    """The study's record has no `cases`, but its names say what they are."""
    from_name = (family.record_from_name(name) for family in families().values())
    return summary.cases.get(name) or next(filter(None, from_name), None)


def in_order(record: CaseRecord | None, variants: Iterable[str]) -> list[str]:
    """Sort variants into the family's order, whatever a summary's own. The floors come last."""
    known, floors = (list(record.roles), record.floors) if record else ([], FLOORS)
    places = {variant: place for place, variant in enumerate(known)}
    return sorted(variants, key=lambda each: (each in floors, places.get(each, len(places))))


class CaseView:
    def __init__(self, summary: Summary, name: str) -> None:
        self.name = name
        self.timings = summary.timing_cases[name]
        self.record = record = case_record(summary, name)
        self.bytes_moved = record.bytes_moved if record else None
        self.family = record.family if record else None
        self.baseline = record.baseline if record else None
        self.floors = record.floors if record else list(FLOORS)
        # The floor that moves the case's bytes.
        self.yardstick = next((each for each in self.floors if each != EMPTY_FLOOR), None)
        self.twins = record.variants_of_twins if record else {}
        loops = record.loops if record else {}
        self.host_loops = [variant for variant, loop in loops.items() if loop.host_launches]
        self.nodes = summary.graph_nodes.get(name, {})
        self.through_python = record.through_python if record else []
        self.unverified = record.unverified if record else []
        self.agreements = record.agreements if record else {}
        self.unmatched = record.unmatched if record else []
        is_gated = any("gated_us" in metrics for metrics in self.timings.timing_variants.values())
        self.device_metric = "gated_us" if is_gated else "event_interval_us"

    @cached_property
    def alike_twins(self) -> list[str]:
        """The twins that differ from their variants neither in a call's time nor in GPU time."""
        return [
            each for each in self.timings.variants if each in self.twins and self._is_alike(each)
        ]

    @property
    def shown_variants(self) -> list[str]:
        return [each for each in self.timings.variants if each not in self.alike_twins]

    def _is_alike(self, twin: str) -> bool:
        timings = self.timings
        tables = Leads(timings.paired_completion_ratios), Leads(timings.gated_ratios)
        for mode in MODES:
            derived, own = Series(twin, mode), Series(self.twins[twin], mode)
            if not timings.has(derived):
                continue
            leads = filter(None, (each.of(derived, over=own) for each in tables))
            # With too few rounds for an interval, even a large difference is undecided.
            if not timings.has(own) or any(
                lead.verdict in ("faster", "slower") or lead.low is None for lead in leads
            ):
                return False
        return True

    def starred(self, variant: str) -> str:
        """A star marks a variant whose stream mode is submitted by Python."""
        return f"{variant}*" if variant in self.through_python else variant

    def ranking(self) -> dict[str, float]:
        """Return the GPU times, fastest first, without floors and rivals whose work is in doubt."""
        in_doubt = [*self.unmatched, *self.unverified] if len(self.timings.variants) > 1 else []
        return self.timings.ranking(self.device_metric, [*self.floors, *in_doubt])

    def payback_replays(self, variant: str) -> int | None:
        """Return how many launches of a graph, the first included, save what it cost to make."""
        gain, setup = self.graph_gain(variant), self.timings.setup.get(variant)
        stream, graph = self.completion_us(variant, "stream"), self.graph_us(variant)
        if (
            not (gain and gain.verdict == "faster" and setup and stream and graph)
            or graph >= stream
        ):
            return None
        cost = setup.capture_us + setup.instantiate_us + max(0, setup.first_launch_us - graph)
        return max(1, ceil(cost / (stream - graph)))

    def device_us(self, variant: str) -> float | None:
        return self.timings.median(Series.graph(variant), self.device_metric)

    def unrolled_us(self, variant: str) -> float | None:
        return self.timings.median(Series.graph(variant), UNROLLED)

    def over_baseline(self, variant: str, mode: str, metric: str) -> Ratio | None:
        """Return the paired ratio of the baseline to this variant, both in this mode."""
        return self.timings.ratio(Series(self.baseline or "", mode), Series(variant, mode), metric)

    def completion_us(self, variant: str, mode: str) -> float | None:
        return self.timings.median(Series(variant, mode), "host_single_us")

    def pass_us(self, variant: str, mode: str) -> float | None:
        """One call and a sync, divided by the passes of the variant's loop."""
        loop = self.record.loops.get(variant) if self.record else None
        time = self.completion_us(variant, mode)
        return time / loop.passes if time and loop else None

    def is_graph_already(self, variant: str) -> bool:
        return bool(self.record and self.record.is_graph_already(variant))

    def copies_inputs(self, variant: str) -> bool:
        return self.judged_mode(variant) == COPYING.name

    def judged_mode(self, variant: str) -> str:
        return judged_mode(self.timings, variant)

    def graph_us(self, variant: str) -> float | None:
        return self.completion_us(variant, self.judged_mode(variant))

    def graph_gain(self, variant: str) -> Ratio | None:
        if self.is_graph_already(variant):
            return None
        graph = Series(variant, self.judged_mode(variant))
        return self.timings.ratio(Series.stream(variant), graph, "host_single_us")

    def graph_memory_bytes(self, variant: str) -> int | None:
        cost = self.record.graph_costs.get(variant) if self.record else None
        return cost.memory_bytes if cost else None

    def speed_up(self, variant: str, over: str | None) -> Ratio | None:
        """Return the paired ratio or, if the summary has none, the ratio of the medians."""
        if paired := self.timings.ratio(
            Series.graph(over or ""), Series.graph(variant), "gated_us"
        ):
            return paired
        above, below = self.device_us(over) if over else None, self.device_us(variant)
        if variant == over or not above or not below or {variant, over} & set(self.unmatched):
            return None
        return Ratio(above / below, above / below, above / below)

    def gigabytes_per_second(self, variant: str) -> float | None:
        return self.bandwidth_at(self.device_us(variant))

    def bandwidth_at(self, microseconds: float | None) -> float | None:
        if not (self.record and self.bytes_moved and microseconds):
            return None
        return self.record.iterations * self.bytes_moved / microseconds / 1000

    def share_of_floor(self, variant: str) -> float | None:
        ratio = self.speed_up(variant, over=self.yardstick)
        return ratio.median if ratio else None
