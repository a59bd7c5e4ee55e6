"""One timed case of a summary, with the figures that follow from its stored ones."""

from math import ceil

from bench.families.softmax.cases import Case, case_from_name
from bench.records.summary import BASELINES, COPY_FLOOR, FLOORS, CaseRecord, Ratio, Summary


def case_shape(summary: Summary, name: str) -> CaseRecord | Case | None:
    """The study's record has no `cases`, but its names say what they are."""
    return summary.cases.get(name) or case_from_name(name)


class CaseView:
    def __init__(self, summary: Summary, name: str) -> None:
        self.name = name
        self.timings = summary.timing_cases[name]
        shape = case_shape(summary, name)
        self.bytes_moved = shape.bytes_moved if shape else None
        self.family = shape.family if shape else None
        self.is_users = self.family == "user"
        first = next(iter(self.timings.variants), None)
        self.baseline = first if self.is_users else BASELINES.get(self.family or "")
        self.nodes = summary.graph_nodes.get(name, {})
        record = summary.cases.get(name)
        self.through_python = record.through_python if record else []
        self.unverified = record.unverified if record else []
        self.agreements = record.agreements if record else {}
        self.unmatched = record.unmatched if record else []
        is_gated = any("gated_us" in metrics for metrics in self.timings.timing_variants.values())
        self.device_metric = "gated_us" if is_gated else "event_interval_us"

    def ranking(self) -> dict[str, float]:
        """A user's callable may have a floor's name. It is left out if its work is in doubt."""
        if not self.is_users:
            return self.timings.ranking(self.device_metric, FLOORS)
        in_doubt = [*self.unmatched, *self.unverified] if len(self.timings.variants) > 1 else []
        return self.timings.ranking(self.device_metric, in_doubt)

    def payback_replays(self, variant: str) -> int | None:
        """How many launches of a graph, the first included, save what it cost to make."""
        gain, setup = self.graph_gain(variant), self.timings.setup.get(variant)
        stream, graph = (self.completion_us(variant, mode) for mode in ("stream", "graph"))
        if (
            not (gain and gain.verdict == "faster" and setup and stream and graph)
            or graph >= stream
        ):
            return None
        cost = setup.capture_us + setup.instantiate_us + max(0, setup.first_launch_us - graph)
        return max(1, ceil(cost / (stream - graph)))

    def device_us(self, variant: str) -> float | None:
        return self.timings.median(f"{variant}_graph", self.device_metric)

    def completion_us(self, variant: str, mode: str) -> float | None:
        return self.timings.median(f"{variant}_{mode}", "host_single_us")

    def graph_gain(self, variant: str) -> Ratio | None:
        return self.timings.paired_completion_ratios.get(f"{variant}_stream/{variant}_graph")

    def speed_up(self, variant: str, over: str | None) -> Ratio | None:
        """The paired ratio or, where the summary has none, the plain ratio of the medians."""
        if paired := self.timings.gated_ratios.get(f"{over}_graph/{variant}_graph"):
            return paired
        above, below = self.device_us(over) if over else None, self.device_us(variant)
        if variant == over or not above or not below or {variant, over} & set(self.unmatched):
            return None
        return Ratio(above / below, above / below, above / below)

    def gigabytes_per_second(self, variant: str) -> float | None:
        return self.bandwidth_at(self.device_us(variant))

    def bandwidth_at(self, microseconds: float | None) -> float | None:
        return self.bytes_moved / microseconds / 1000 if self.bytes_moved and microseconds else None

    def share_of_copy(self, variant: str) -> float | None:
        ratio = self.speed_up(variant, over=COPY_FLOOR)
        return ratio.median if ratio else None
