"""Which timings of two runs stand for the same work, and why the others do not."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bench.model.modes import Series
from bench.model.plan import Array
from bench.publish.cases.case_view import case_record
from bench.publish.cases.family_views import views_of
from bench.publish.diff.record import CALL, EVENT_INTERVAL, GATED, LAUNCH
from bench.records import statistics
from bench.records.files import samples_file
from bench.records.samples import Samples
from bench.records.saved_run import SavedRun
from bench.records.summary import AA_CONTROL, COPY_FLOOR, EMPTY_FLOOR, EMPTY_SYNC, FLOORS, UNROLLED

# If submitting takes more than this share of the time between two events, the GPU was waiting for
# the host, and the interval tells nothing of the kernels.
_HOST_BOUND_SHARE = 0.8
# A generous bound on what the two events around a batch add to its time.
_EVENTS_US = 10


class TimedCase:
    """One case of one run."""

    def __init__(self, run: SavedRun, case: str, side: str) -> None:
        self.run, self.case, self.side = run, case, side
        self.record = run.summary.cases.get(case)
        self.views = views_of(self.record.family if self.record else None)
        self.timings = run.summary.timing_cases.get(case)
        timed = self.timings.timing_variants if self.timings else {}
        names = (name for name in timed if name not in (EMPTY_SYNC, AA_CONTROL))
        self.spreads = {Series.parse(name): timed[name] for name in names}

    @property
    def exists(self) -> bool:
        return self.record is not None or self.timings is not None

    @property
    def work(self) -> set[Series]:
        """Its series without those of the floors."""
        floors = self.record.floors if self.record else FLOORS
        return {series for series in self.spreads if series.variant not in floors}

    @property
    def asks_only_for_floors(self) -> bool:
        asked = set(self.run.summary.settings.variants)
        return bool(asked) and asked <= set(FLOORS)

    @property
    def unverified(self) -> list[str]:
        return self.record.unverified if self.record else []

    @property
    def unmatched(self) -> list[str]:
        return self.record.unmatched if self.record else []

    def sample_count(self, series: Series, metric: str) -> int:
        taken = self._taken(series, metric)
        if taken is not None:
            return len(taken)
        return self.timings.rounds_with(metric) if self.timings else 0

    def median_within(self, series: Series, metric: str) -> tuple[float, float, float]:
        """With too few samples for a 95% interval, the bounds are their whole range."""
        spread, taken = self.spreads[series][metric], self._taken(series, metric)
        if taken is None or not len(taken):
            count = max(1, self.sample_count(series, metric))
            low, high = statistics.interval_from_percentiles(spread, count)
            return low, spread.median, high
        low, high = np.array(statistics.median_interval(taken)) * spread.median / np.median(taken)
        return float(low), spread.median, float(high)

    @cached_property
    def predates_gating(self) -> bool:
        """The study's record has no gated_us, and did not merely fail to take it."""
        tried = self.timings is not None and bool(self.timings.missing_samples)
        return not tried and not any(GATED in metrics for metrics in self.spreads.values())

    def waits_for_host(self, series: Series) -> bool:
        launch, interval = self.spreads[series].get(LAUNCH), self.spreads[series][EVENT_INTERVAL]
        return launch is None or launch.median > _HOST_BOUND_SHARE * interval.median

    def gated_batch(self, series: Series) -> int | None:
        sizes = self.timings.batches.get(series.variant) if self.timings else None
        if sizes is None:
            return None
        modes = self.record.modes if self.record else ()
        is_graph = any(mode.is_graph and mode.name == series.mode for mode in modes)
        return sizes.gated if is_graph else sizes.gated_stream or sizes.gated

    def unrolled_calls(self, series: Series) -> int | None:
        shape = self.timings.unrolled.get(series.variant) if self.timings else None
        return shape.calls if shape else None

    def why_not_unrolled(self, series: Series) -> str | None:
        """None also for a stream, and in a run that predates the metric."""
        has_some = UNROLLED in self.spreads.get(series, {})
        missing = self.timings.missing_unrolled if self.timings and not has_some else {}
        return missing.get(str(series))

    def why_lost(self, series: Series) -> str | None:
        """For a timing that this case lacks. None if it was not asked for, or failed its checks."""
        record, variant = self.record, series.variant
        if record is None or variant in record.failed:
            return None
        if variant in record.skipped:
            return f"skipped in the new run: {record.skipped[variant].rstrip('.')}"
        is_due = self.views.is_due(record, series, self.run.summary.settings)
        return "the new run was asked for it, but has no timing" if is_due else None

    def why_left_out(self, series: Series) -> str:
        if self.record and series.variant in self.record.failed:
            return "failed its checks in the new run"
        if self.record and str(series) in self.record.skipped:
            return f"skipped in the new run: {self.record.skipped[str(series)].rstrip('.')}"
        return "only in the old run"

    def _taken(self, series: Series, metric: str) -> Array | None:
        if self._samples is None or str(series) not in self._samples.names:
            return None
        values = self._samples.of(series, metric)
        taken: Array = values[values > 0]
        return taken

    @cached_property
    def _samples(self) -> Samples | None:
        if not self.run.has_evidence(self.case):
            return None
        self.run.require_unchanged([samples_file(self.case)])
        return self.run.samples(self.case)


def paired_cases(old: SavedRun, new: SavedRun) -> list[tuple[TimedCase, TimedCase]]:
    """Every case that either run timed. The side that lacks a case has no timings in it."""
    olds = {case: TimedCase(old, case, "old") for case in old.summary.timing_cases}
    news = {case: TimedCase(new, case, "new") for case in new.summary.timing_cases}
    old_points, new_points = old.summary.points, new.summary.points
    pairs = []
    for case, after in news.items():
        renamed = (
            name
            for name, before in olds.items()
            if name not in news
            and before.views.is_named_after_first
            and old_points.get(name) == new_points.get(case)
            and before.spreads.keys() & after.spreads.keys()
        )
        match = (
            next(renamed, case) if after.views.is_named_after_first and case not in olds else case
        )
        pairs.append((olds.pop(match) if match in olds else TimedCase(old, case, "old"), after))
    return pairs + [(before, TimedCase(new, case, "new")) for case, before in olds.items()]


def why_point_failed(old: TimedCase, new: TimedCase) -> str | None:
    """For a point of a sweep that the old run timed, and that the new run tried in vain."""
    if new.timings:
        return None
    before, after = old.run.summary.points, new.run.summary.points
    for case, failure in new.run.summary.failed_points.items():
        is_renamed = old.views.is_named_after_first and after[case] == before.get(old.case)
        if case == old.case or is_renamed:
            return f"the new run could not measure it: {failure.reason.rstrip('.')}"
    return None


def why_not_comparable(old: TimedCase, new: TimedCase) -> str | None:
    if not old.exists:
        return "only in the new run"
    if new.case in new.run.summary.unfinished:
        return "the new run did not finish it"
    if not new.exists:
        return "only in the old run"
    if not old.work and not (old.asks_only_for_floors and new.asks_only_for_floors):
        return "the old run timed nothing but its floors"
    if old.run.summary.settings.cold != new.run.summary.settings.cold:
        side = "old" if old.run.summary.settings.cold else "new"
        return f"the L2 cache is cold in the {side} run alone"
    if old.run.summary.settings.seed != new.run.summary.settings.seed and old.record and new.record:
        before, after = old.record.loops, new.record.loops
        if any(before[name].passes != after[name].passes for name in before.keys() & after.keys()):
            return "its loop makes another number of passes, on the input of another --seed"
    return None if is_same_work(old, new) else "its shape or type differs"


def is_same_work(old: TimedCase, new: TimedCase) -> bool:
    """A case from a file can keep its name and change its work. A seed only shuffles the rows.

    The arrays' names and `bytes_moved` only describe the work, and so may change.
    """
    described = filter(None, (case_record(each.run.summary, each.case) for each in (old, new)))
    sizes = {(record.family, *record.size) for record in described}
    layouts = {
        (record.layout, *sorted(record.arrays.values()), *sorted(record.sizes.items()))
        for record in filter(None, (old.record, new.record))
    }
    return len(sizes) <= 1 and len(layouts) <= 1


def copies_other_bytes(old: TimedCase, new: TimedCase, series: Series) -> bool:
    """The floor `copy` moves as many bytes as its case states."""
    if series.variant != COPY_FLOOR or not (old.record and new.record):
        return False
    return old.record.bytes_moved != new.record.bytes_moved


def gpu_metric(old: TimedCase, new: TimedCase) -> str:
    return EVENT_INTERVAL if old.predates_gating or new.predates_gating else GATED


def why_absent(old: TimedCase, new: TimedCase, series: Series, metric: str) -> str | None:
    lacking = [each.side for each in (old, new) if metric not in each.spreads[series]]
    if len(lacking) == 1:
        return f"{metric} is not in both runs, as the {lacking[0]} run lacks it"
    return f"{metric} is in neither run" if lacking else None


def why_no_gpu_time(old: TimedCase, new: TimedCase, series: Series, threshold: float) -> str | None:
    """Whenever a change in the figure could be the host's doing, and so would blame the kernels."""
    metric = gpu_metric(old, new)
    if reason := why_absent(old, new, series, metric):
        return reason
    if metric == EVENT_INTERVAL:
        is_host_bound = old.waits_for_host(series) or new.waits_for_host(series)
        reason = f"one run has no {GATED}, and the GPU waited for the host during {metric}"
        return reason if is_host_bound else None
    before, after = old.gated_batch(series), new.gated_batch(series)
    medians = [each.spreads[series][GATED].median for each in (old, new)]
    if _could_mislead(_change_in_host_waits_us(old, new, series), medians, threshold):
        return f"its {GATED} includes waits for the host, whose speed differs between the runs"
    return _why_batches_mislead("batch behind the gate", [before, after], medians, threshold)


def _change_in_host_waits_us(old: TimedCase, new: TimedCase, series: Series) -> float:
    """Each wait is a launch and an answer, and so changes as a call of the empty kernel does."""
    count = new.views.ungated_launches(new.record, series) if new.record else 0
    empty = Series(EMPTY_FLOOR, series.mode)
    before, after = (each.spreads.get(empty, {}).get(CALL) for each in (old, new))
    return count * (after.median - before.median) if before and after else 0


def why_no_unrolled_time(
    old: TimedCase, new: TimedCase, series: Series, threshold: float
) -> str | None:
    if reason := why_absent(old, new, series, UNROLLED):
        return reason
    calls = [each.unrolled_calls(series) for each in (old, new)]
    medians = [each.spreads[series][UNROLLED].median for each in (old, new)]
    return _why_batches_mislead("unrolled batch", calls, medians, threshold)


def _why_batches_mislead(
    batch: str, sizes: Sequence[int | None], medians: Sequence[float], threshold: float
) -> str | None:
    """Each sequence has the old run's figure, and then the new run's."""
    before, after = sizes
    if not (before and after):
        return None
    # The calls of a batch share the cost of its events, so a smaller batch makes each look slower.
    if _could_mislead(_EVENTS_US * (1 / after - 1 / before), medians, threshold):
        return (
            f"its {batch} is {before:,} in the old run and {after:,} in the new, so the cost "
            "of the events could hide a change or pass for one"
        )
    return None


def _could_mislead(bias_us: float, medians: Sequence[float], threshold: float) -> bool:
    """The bias is the most that the conditions add to the new run's time.

    A bias below zero could hide a slowdown, but it explains none that shows in spite of it.
    """
    old_us, new_us = medians
    allowed_us = threshold * old_us
    return abs(bias_us) > allowed_us and new_us - old_us <= max(0, bias_us) + allowed_us
