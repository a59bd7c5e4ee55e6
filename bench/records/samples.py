"""A case's raw timings, and the figures that the summary derives from them."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bench.model.modes import USUAL_MODES, Mode, Pair, Series, graphed_variants
from bench.model.plan import Array
from bench.records.statistics import paired_ratio, percentiles
from bench.records.summary import (
    AA_CONTROL,
    EMPTY_FLOOR,
    METRICS,
    UNROLLED,
    CaseRecord,
    CaseTimings,
    Control,
    Percentiles,
    Ratio,
)
from bench.records.ways import deciding_pairs

_COLUMNS = ["round", "position", "variant", *METRICS]
_CONTROL = Series.parse(AA_CONTROL)
_CONTROL_METRICS = ("host_single_us", "gated_us", UNROLLED)


@dataclass(frozen=True)
class Samples:
    """`names` are `empty_sync`, each `<variant>_<mode>`, and `aa_control`."""

    names: list[str]
    positions: Array  # [round, name]
    microseconds: Array  # [round, name, metric], NaN where no sample was taken
    # Variants whose ratios carry no verdict.
    unverified: Collection[str] = ()
    # Variants that have no ratio to another variant.
    unmatched: Collection[str] = ()
    modes: Sequence[Mode] = USUAL_MODES

    @classmethod
    def from_csv(cls, text: str) -> Self:
        """Raises ValueError unless every round has one line for each name."""
        header, *lines = (line.split(",") for line in text.splitlines() or [""])
        # An older run has no column for the last metric.
        if header not in (_COLUMNS, _COLUMNS[:-1]) or not lines:
            raise ValueError(f"it should have samples under the header {','.join(_COLUMNS)}")
        for number, cells in enumerate(lines, start=2):
            if len(cells) != len(header):
                raise ValueError(f"line {number} has {len(cells)} of {len(header)} cells")
        rounds, positions, named, *metrics = zip(*lines, strict=True)
        metrics += [("",) * len(lines)] * (len(_COLUMNS) - len(header))
        indices = {name: index for index, name in enumerate(dict.fromkeys(named))}
        slots = np.array(rounds, float) * len(indices) + [indices[name] for name in named]
        order = np.argsort(slots)
        if len(lines) % len(indices) or not np.array_equal(slots[order], np.arange(len(lines))):
            raise ValueError("a round lacks a variant, or has one twice")
        values = np.array([[float(cell or "nan") for cell in column] for column in metrics]).T
        if np.any(values < 0) or np.any(np.isinf(values)):
            raise ValueError("a time is negative or infinite")
        return cls(
            list(indices),
            np.array(positions, float)[order].reshape(-1, len(indices)),
            values[order].reshape(-1, len(indices), len(METRICS)),
        )

    @property
    def variants(self) -> list[str]:
        return graphed_variants(self.names)

    def of(self, series: Series | str, metric: str) -> Array:
        return self.microseconds[:, self.names.index(str(series)), METRICS.index(metric)]

    def keeping(self, names: list[str]) -> Self:
        kept = [self.names.index(name) for name in names]
        # What was dropped leaves no gap in a round's positions.
        positions = self.positions[:, kept].argsort().argsort()
        return replace(
            self, names=names, positions=positions, microseconds=self.microseconds[:, kept]
        )

    def of_case(self, record: CaseRecord) -> Self:
        """Take the case's modes, and drop the verdicts and ratios that the case has not earned."""
        return replace(
            self, unverified=record.unverified, unmatched=record.unmatched, modes=record.modes
        )

    def completion_ratios(self, *, main_only: bool = False) -> dict[str, Ratio]:
        """Set each mode of each variant against the modes that its `against` names.

        `main_only` keeps just each graph against the first of those.
        """
        pairs = (
            Pair(Series(variant, other), Series(variant, mode.name))
            for variant in self.variants
            for mode in self.modes
            if mode.is_graph or not main_only
            for other in mode.against[: 1 if main_only else None]
        )
        return self.ratios(pairs, "host_single_us")

    def against(
        self, baseline: str | None, metric: str, floors: Collection[str]
    ) -> dict[str, Ratio]:
        """Return the baseline's ratio over each other variant, in each mode."""
        others = [name for name in self.variants if name != baseline and name not in floors]
        pairs = (
            Pair(Series(baseline or "", mode.name), Series(other, mode.name))
            for other in others
            for mode in self.modes
            if mode.is_graph or mode in USUAL_MODES
        )
        return self.ratios(pairs, metric)

    def control(self, series: Series) -> Control:
        pair = Pair(series, _CONTROL)
        found = ((metric, self._ratio(pair, metric)) for metric in _CONTROL_METRICS)
        return Control(str(series), {metric: ratio for metric, ratio in found if ratio})

    def summarise(self, record: CaseRecord) -> CaseTimings:
        timings = CaseTimings(
            samples=self.positions.size,
            timing_variants={name: self.spreads_of(name) for name in self.names},
            paired_completion_ratios=self.completion_ratios(),
            rounds=len(self.positions),
        )
        timings.gated_ratios = self._gpu_ratios(record, timings, "gated_us")
        timings.unrolled_ratios = self._gpu_ratios(record, timings, UNROLLED)
        # A family that features no kernel is about what a whole call costs.
        if not record.featured:
            timings.paired_completion_ratios |= self.against(
                record.baseline, "host_single_us", record.floors
            )
        if record.twins is not None:
            for pair in deciding_pairs(record, timings):
                if not timings.ratio(pair.below, pair.above, "host_single_us"):
                    timings.paired_completion_ratios |= self.ratios([pair], "host_single_us")
        return timings

    def to_csv(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for round_number, positions in enumerate(self.positions):
            for index in np.argsort(positions):
                values = self.microseconds[round_number, index].tolist()
                cells = ["" if np.isnan(value) else value for value in values]
                writer.writerow([round_number, positions[index], self.names[index], *cells])
        return text.getvalue().encode()

    def spreads_of(self, name: str) -> dict[str, Percentiles]:
        return {
            metric: spread for metric in METRICS if (spread := percentiles(self.of(name, metric)))
        }

    def ratios(self, pairs: Iterable[Pair], metric: str) -> dict[str, Ratio]:
        return {str(pair): ratio for pair in pairs if (ratio := self._ratio(pair, metric))}

    def _gpu_ratios(
        self, record: CaseRecord, timings: CaseTimings, metric: str
    ) -> dict[str, Ratio]:
        floors = record.floors
        ratios = self.against(record.baseline, metric, floors)
        for floor in floors:
            if floor != EMPTY_FLOOR:
                ratios |= self.against(floor, metric, floors)
        # Whether the fastest really won rests on its ratio to the next.
        ranked = list(map(Series.graph, timings.ranking(metric, floors)))
        pairs = [Pair(ranked[1], ranked[0])] if len(ranked) > 1 else []
        featured = [each for each in ranked if each.variant in record.featured]
        pairs += [Pair(other, own) for own in featured for other in ranked if other != own]
        return ratios | self.ratios(pairs, metric)

    def _ratio(self, pair: Pair, metric: str) -> Ratio | None:
        # A variant may have been skipped, or exist only as a graph.
        if any(str(each) not in self.names for each in pair):
            return None
        variants = {each.variant for each in pair if each != _CONTROL}
        if len(variants) > 1 and not variants.isdisjoint(self.unmatched):
            return None
        ratio = paired_ratio(self.of(pair.above, metric), self.of(pair.below, metric))
        if ratio and not variants.isdisjoint(self.unverified):
            ratio.verdict = None
        return ratio
