"""A case's raw timings, and the figures that the summary derives from them."""

import csv
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bench.model.modes import MODES
from bench.model.plan import Array
from bench.records.statistics import paired_ratio, percentiles
from bench.records.summary import (
    AA_CONTROL,
    COPY_FLOOR,
    FLOORS,
    METRICS,
    NATIVE,
    OURS,
    CaseTimings,
    Control,
    Percentiles,
    Ratio,
)

_COLUMNS = ["round", "position", "variant", *METRICS]
_CONTROL_METRICS = ("host_single_us", "gated_us")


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

    @classmethod
    def from_csv(cls, text: str) -> Self:
        """Raises ValueError unless every round has one line for each name."""
        header, *lines = (line.split(",") for line in text.splitlines() or [""])
        if header != _COLUMNS or not lines:
            raise ValueError(f"it should have samples under the header {','.join(_COLUMNS)}")
        for number, cells in enumerate(lines, start=2):
            if len(cells) != len(_COLUMNS):
                raise ValueError(f"line {number} has {len(cells)} of {len(_COLUMNS)} cells")
        rounds, positions, named, *metrics = zip(*lines, strict=True)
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
        return [name.removesuffix("_graph") for name in self.names if name.endswith("_graph")]

    def of(self, name: str, metric: str) -> Array:
        return self.microseconds[:, self.names.index(name), METRICS.index(metric)]

    def keeping(self, names: list[str]) -> Self:
        kept = [self.names.index(name) for name in names]
        # What was dropped leaves no gap in a round's positions.
        positions = self.positions[:, kept].argsort().argsort()
        return replace(
            self, names=names, positions=positions, microseconds=self.microseconds[:, kept]
        )

    def completion_ratios(self) -> dict[str, Ratio]:
        pairs = ((f"{variant}_stream", f"{variant}_graph") for variant in self.variants)
        return self.ratios(pairs, "host_single_us")

    def against(
        self, baseline: str, metric: str, floors: Collection[str] = FLOORS
    ) -> dict[str, Ratio]:
        """The baseline over each other variant, in each mode."""
        others = [name for name in self.variants if name != baseline and name not in floors]
        pairs = ((f"{baseline}_{mode}", f"{other}_{mode}") for other in others for mode in MODES)
        return self.ratios(pairs, metric) if baseline in self.variants else {}

    def control(self, name: str) -> Control:
        found = ((metric, self._ratio(name, AA_CONTROL, metric)) for metric in _CONTROL_METRICS)
        return Control(name, {metric: ratio for metric, ratio in found if ratio})

    def summarise(self, baseline: str, floors: Collection[str] = FLOORS) -> CaseTimings:
        timings = CaseTimings(
            samples=self.positions.size,
            timing_variants={name: self.spreads_of(name) for name in self.names},
            paired_completion_ratios=self.completion_ratios(),
            gated_ratios=self.against(baseline, "gated_us", floors),
            rounds=len(self.positions),
        )
        # Whether the fastest really won rests on its ratio to the next, and ours face every other.
        ranked = [f"{variant}_graph" for variant in timings.ranking("gated_us", floors)]
        pairs = [(ranked[1], ranked[0])] if len(ranked) > 1 else []
        if floors:
            timings.gated_ratios |= self.against(COPY_FLOOR, "gated_us")
            ours = [name for name in ranked if name.removesuffix("_graph") in OURS]
            pairs += [(other, own) for own in ours for other in ranked if other != own]
        else:
            timings.paired_completion_ratios |= self.against(baseline, "host_single_us", floors)
        timings.gated_ratios |= self.ratios(pairs, "gated_us")
        for variant in self.variants:
            if (native := f"{variant}_{NATIVE}") in self.names:
                shares = (f"{variant}_stream", native), (native, f"{variant}_graph")
                timings.paired_completion_ratios |= self.ratios(shares, "host_single_us")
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

    def ratios(self, pairs: Iterable[tuple[str, str]], metric: str) -> dict[str, Ratio]:
        return {
            f"{above}/{below}": ratio
            for above, below in pairs
            if (ratio := self._ratio(above, below, metric))
        }

    def _ratio(self, above: str, below: str, metric: str) -> Ratio | None:
        variants = {name.rpartition("_")[0] for name in (above, below) if name != AA_CONTROL}
        if len(variants) > 1 and not variants.isdisjoint(self.unmatched):
            return None
        ratio = paired_ratio(self.of(above, metric), self.of(below, metric))
        if ratio and not variants.isdisjoint(self.unverified):
            ratio.verdict = None
        return ratio
