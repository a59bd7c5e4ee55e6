"""Bounds that a summary's values must keep, for those that no raw file can give again."""

from collections.abc import Iterator

from msgspec.structs import asdict, astuple

from bench.formatting import counted, listed
from bench.model.modes import Series
from bench.publish.verify.differences import RELATIVE_ERROR
from bench.records.saved_run import SavedRun
from bench.records.statistics import MIN_ROUNDS_FOR_INTERVAL, verdict
from bench.records.summary import (
    LIFE,
    METRICS,
    UNROLLED,
    CaseRecord,
    CaseTimings,
    Ratio,
    Settings,
    Summary,
)
from bench.records.sweep_record import case_name
from bench.records.verification import Check


def check_consistency(run: SavedRun) -> Check:
    check, summary = Check("consistency", run.name), run.summary
    check.faults += [f"{run.summary_name}: {fault}." for fault in _of_run(summary)]
    cases = summary.cases | summary.timing_cases
    for case in cases:
        check.faults += [
            f"{run.summary_name}, {case}: {fault}." for fault in _of_case(summary, case)
        ]
    if cases:
        check.verified.append(
            f"settings, outcomes and counts agree in {counted(len(cases), 'case')}"
        )
    return check


def _of_run(summary: Summary) -> Iterator[str]:
    settings = summary.settings
    if both := [case for case in summary.failed_points if case in summary.cases]:
        yield f"it lists {listed(both, 3)} as both finished and not measured"
    for sweep in summary.sweeps:
        # The name is all that ties a point's values to its timings.
        if moved := [c for c, point in sweep.points.items() if c != case_name(sweep.name, point)]:
            yield f"the values of {listed(moved, 3)} contradict the name"
    if settings.cold and settings.batch not in (None, 1):
        yield f"a cold run times single calls, but its settings give a batch of {settings.batch:,}"
    for key, count in asdict(summary.saved_validation).items():
        if count < 0:
            yield f"its count of {key} is negative"


def _of_case(summary: Summary, case: str) -> Iterator[str]:
    if record := summary.cases.get(case):
        yield from _outcomes(record)
    if timings := summary.timing_cases.get(case):
        yield from _rounds(summary.settings, timings)
        yield from _batches(summary.settings, timings)
        yield from _figures(timings)


def _outcomes(record: CaseRecord) -> Iterator[str]:
    for variant, share in record.passed.items():
        if not 0 <= share <= 1:
            yield f"{variant} passed with an error of {share:g} times the tolerance"
    for name, assurance in record.assurances.items():
        if assurance.verified and not assurance.checked:
            yield f"{name} is called verified, but passed no check"


def _rounds(settings: Settings, timings: CaseTimings) -> Iterator[str]:
    rounds = timings.round_count
    if settings.rounds not in (None, rounds):
        yield f"the settings fix {settings.rounds:,} rounds, but it has {rounds:,}"
    if timings.stopped_by and (timings.stopped_by == "rounds") != bool(settings.rounds):
        fixed = "fix" if settings.rounds else "do not fix"
        yield f"it was stopped by {timings.stopped_by}, but the settings {fixed} the rounds"
    if timings.unrolled_rounds > rounds:
        yield f"it took {UNROLLED} in more rounds than it has"
    last = max((at for flagged in timings.throttled_rounds.values() for at in flagged), default=-1)
    if last >= rounds:
        yield f"round {last:,} was throttled, but its {rounds:,} rounds are numbered from 0"
    # At least half of the single calls took their median or longer.
    every = map(Series.parse, timings.timing_variants)
    singles = (timings.median(each, "host_single_us") or 0 for each in every)
    if timings.sampling_ms is not None and timings.sampling_ms * 1000 < sum(singles) * rounds / 2:
        yield f"its rounds took {timings.sampling_ms:g} ms, which is less than the calls in them"


def _batches(settings: Settings, timings: CaseTimings) -> Iterator[str]:
    for variant, sizes in timings.batches.items():
        if min(sizes.plain, sizes.gated) < 1 or not 0 <= (sizes.gated_stream or 0) <= sizes.gated:
            yield f"the batch sizes of {variant} are impossible"
    if fixed := 1 if settings.cold else settings.batch:
        batches = timings.batches.items()
        if others := [name for name, each in batches if each.plain != fixed or each.gated > fixed]:
            setting = "--cold" if settings.cold else "--batch"
            yield f"{setting} fixes a batch of {fixed:,}, unlike the batches of {listed(others)}"
    for variant, shape in timings.unrolled.items():
        most_calls = shape.calls if settings.cold else settings.batch or shape.calls
        if shape.calls > most_calls or shape.copies > (shape.calls if settings.cold else 1):
            yield f"the calls and copies in the unrolled graph of {variant} contradict the settings"


def _is_coherent(ratio: Ratio, rounds: int) -> bool:
    if ratio.low is None or ratio.high is None:
        return ratio.low == ratio.high and ratio.verdict in (None, "undecided")
    return (
        rounds >= MIN_ROUNDS_FOR_INTERVAL
        and ratio.low <= ratio.median <= ratio.high
        and ratio.verdict in (None, verdict(ratio.low, ratio.high))
    )


def _figures(timings: CaseTimings) -> Iterator[str]:
    variants = timings.timing_variants
    if timings.samples != timings.round_count * len(variants):
        yield f"{timings.samples:,} samples are not one a round for each of {len(variants)} names"
    for variant, setup in timings.setup.items():
        if min(astuple(setup)) < 0:
            yield f"a set-up time of {variant} is negative"
    for name, metrics in variants.items():
        enqueue, batch = metrics.get("host_enqueue_us"), metrics.get("host_batch_us")
        if enqueue and batch and enqueue.median > batch.median:
            yield f"{name} completes a batch in less time than it takes to submit it"
    for stage, times in timings.life.items():
        if not times.p10 <= times.median <= times.p90:
            yield f"{LIFE} {stage} has p10, median and p90 out of order"
    for metric in dict.fromkeys([*METRICS, *(key for each in variants.values() for key in each)]):
        spreads = {name: metrics[metric] for name, metrics in variants.items() if metric in metrics}
        for name, spread in (spreads | timings.ratios(metric)).items():
            if not spread.p10 <= spread.median <= spread.p90:
                yield f"{name} {metric} has p10, median and p90 out of order"
        rounds = timings.rounds_with(metric)
        has_gaps = timings.missing_unrolled if metric == UNROLLED else timings.missing_samples
        for pair, ratio in timings.ratios(metric).items():
            if not _is_coherent(ratio, rounds):
                yield f"{pair} {metric} has a median, interval and verdict that disagree"
            above, below = (spreads.get(name) for name in pair.split("/"))
            if above is None or below is None:
                yield f"{pair} {metric} is a ratio of timings that are not there"
            # From six rounds on, over half of the rounds' ratios lie within each of these bounds.
            elif rounds >= MIN_ROUNDS_FOR_INTERVAL and not has_gaps:
                least, most = above.p10 / below.p90, above.p90 / below.p10
                if not least * (1 - RELATIVE_ERROR) <= ratio.median <= most * (1 + RELATIVE_ERROR):
                    yield f"{pair} {metric} is {ratio.median:.4g}, which its timings rule out"
