"""Judges each timing that two runs share, and accounts for those that they do not."""

from collections.abc import Iterable, Iterator

from bench.errors import UsageError
from bench.formatting import listed
from bench.model.modes import Series
from bench.publish.diff import conditions as diff_conditions
from bench.publish.diff import matching as diff_matching
from bench.publish.diff.matching import TimedCase
from bench.publish.diff.record import (
    CALL,
    GATED,
    HOST_THRESHOLD,
    LAUNCH,
    LAUNCH_THRESHOLD_FACTOR,
    Change,
    Diff,
    Unmatched,
    timings_in,
)
from bench.records import statistics
from bench.records.saved_run import SavedRun
from bench.records.summary import EMPTY_FLOOR, REGRESSION_THRESHOLD, UNROLLED, Verdict

# An undecided timing fails if its ratio exceeds the limit that its threshold sets by this factor.
_SUSPECT_FACTOR = 1.5
# From this many rounds on, two runs whose samples lie wholly apart seldom do so by chance.
_MIN_ROUNDS_FOR_RANGE = 3
_Reasons = dict[Series, str]


def compare_runs(
    old: SavedRun,
    new: SavedRun,
    metric: str | None = None,
    threshold: float = REGRESSION_THRESHOLD,
    host_threshold: float | None = None,
) -> Diff:
    for run in (old, new):
        run.require_unchanged_summary()
        if run.summary.emulated:
            raise UsageError(f"{run.summary_path} was emulated, so it has no timings to compare.")
    if host_threshold is None and metric is None:
        host_threshold = max(HOST_THRESHOLD, threshold)
    diff = Diff(
        old_run_id=old.summary.run_id,
        new_run_id=new.summary.run_id,
        metric=metric,
        threshold=threshold,
        host_threshold=host_threshold,
        failures=[
            f"{variant} on {case}"
            for case, record in new.summary.cases.items()
            for variant in (*record.failed, *record.unmatched)
        ]
        + [case for case, why in new.summary.failed_points.items() if why.kind == "check"],
        unfinished=new.summary.unfinished,
        environment=list(diff_conditions.run_differences(old.summary, new.summary)),
    )
    pairs = diff_matching.paired_cases(old, new)
    for before, after in pairs:
        if reason := diff_matching.why_point_failed(before, after):
            diff.lost.append(Unmatched(after.case, list(map(str, before.spreads)), reason))
        elif reason := diff_matching.why_not_comparable(before, after):
            diff.unmatched.append(Unmatched(after.case, [], reason))
        else:
            _compare_case(diff, before, after)
    diff.incomparable = list(_incomparable(diff, pairs))
    if unmeasured := [c for c in new.summary.failed_points if c not in old.summary.timing_cases]:
        diff.warnings.append(f"Neither run has timings of {listed(unmeasured, 3)}, which failed.")
    is_incomplete = bool(diff.failures or diff.unfinished or diff.lost or diff.incomparable)
    if not (diff.all_changes or is_incomplete):
        raise UsageError(_nothing_in_common(old, new, diff.unmatched))

    compared = timings_in(diff.all_changes)
    cases = {case for case, _ in compared}
    _add_conditions(diff, [(before, after) for before, after in pairs if after.case in cases])
    diff.old_timings = sum(len(before.spreads) for before, _ in pairs)
    diff.not_compared = diff.old_timings - len(compared)
    slower = timings_in([each for each in diff.all_changes if each.verdict == "slower"])
    diff.regressions = len(slower)
    diff.suspects = len(timings_in([each for each in diff.all_changes if each.suspect]) - slower)
    diff.passed = not (diff.regressions or diff.suspects or is_incomplete)
    return diff


def judge(ratio: float, low: float | None, high: float | None, threshold: float) -> Verdict:
    if low is None or high is None:
        return "undecided"
    slow, fast = 1 + threshold, 1 / (1 + threshold)
    if ratio > slow and low > 1:
        return "slower"
    if ratio < fast and high < 1:
        return "faster"
    return "same" if fast <= low and high <= slow else "undecided"


def _incomparable(diff: Diff, pairs: list[tuple[TimedCase, TimedCase]]) -> Iterator[Unmatched]:
    """Whatever the reason, a case that both runs have must not pass without being compared."""
    compared = timings_in(diff.all_changes) | {
        (each.case, series) for each in diff.lost for series in each.series
    }
    for old, new in pairs:
        is_judged = any((new.case, series) in compared for series in old.work)
        if old.exists and new.exists and not is_judged:
            for each in diff.unmatched:
                if each.case == new.case and (not each.variants or old.work & set(each.series)):
                    yield each


def _compare_case(diff: Diff, old: TimedCase, new: TimedCase) -> None:
    unmatched, lost, host_only = _Reasons(), _Reasons(), _Reasons()
    for series in new.spreads | old.spreads:
        if series not in old.spreads:
            unmatched[series] = "only in the new run"
        elif reason := _why_lost(old, new, series):
            lost[series] = reason
        elif series not in new.spreads:
            unmatched[series] = new.why_left_out(series)
        elif diff_matching.copies_other_bytes(old, new, series):
            unmatched[series] = "it copies another number of bytes"
        elif diff.metric:
            if diff.metric == UNROLLED and (reason := _why_unrolled_is_lost(old, new, series)):
                lost[series] = reason
            elif reason := diff_matching.why_absent(old, new, series, diff.metric):
                unmatched[series] = reason
            else:
                diff.changes.append(_change(old, new, series, diff.metric, diff.threshold))
        else:
            of_host = _host_changes(old, new, series, diff.host_threshold or 0)
            diff.host_changes += of_host
            _compare_unrolled(diff, old, new, series)
            if reason := diff_matching.why_no_gpu_time(old, new, series, diff.threshold):
                (host_only if of_host else unmatched)[series] = reason
            else:
                metric = diff_matching.gpu_metric(old, new)
                diff.changes.append(
                    _change(old, new, series, metric, _gpu_threshold(diff, new, series))
                )
    if diff.metric in (None, GATED):
        lost |= _lost_gpu_times(old, new)
    diff.lost += _by_reason(new.case, lost)
    diff.unmatched += _by_reason(new.case, unmatched)
    diff.host_only += _by_reason(new.case, host_only)


def _compare_unrolled(diff: Diff, old: TimedCase, new: TimedCase, series: Series) -> None:
    """A launch dilutes a short kernel's change in `gated_us`, so the kernel is judged alone too."""
    if UNROLLED not in old.spreads[series]:
        return
    threshold = _gpu_threshold(diff, new, series)
    if reason := diff_matching.why_no_unrolled_time(old, new, series, threshold):
        reason = _why_unrolled_is_lost(old, new, series) or reason
        diff.not_unrolled.append(Unmatched(new.case, [str(series)], reason))
    else:
        diff.unrolled_changes.append(_change(old, new, series, UNROLLED, threshold))


def _why_unrolled_is_lost(old: TimedCase, new: TimedCase, series: Series) -> str | None:
    reason = new.why_not_unrolled(series) if UNROLLED in old.spreads[series] else None
    return reason and f"the new run has no {UNROLLED} of it: {reason}"


def _gpu_threshold(diff: Diff, case: TimedCase, series: Series) -> float:
    """The empty kernel is all launch. Within one run on an H100 its time has drifted by 8%."""
    is_empty = series.variant == EMPTY_FLOOR and series not in case.work
    return max(diff.threshold, diff.host_threshold or 0) if is_empty else diff.threshold


def _why_lost(old: TimedCase, new: TimedCase, series: Series) -> str | None:
    if series not in new.spreads:
        return new.why_lost(series)
    if series.variant in new.unverified and series.variant not in old.unverified:
        return "verified in the old run, but unverified in the new"
    if series.variant in new.unmatched and series.variant not in old.unmatched:
        return "its outputs are no longer shown to be right"
    return None


def _lost_gpu_times(old: TimedCase, new: TimedCase) -> _Reasons:
    """A stream may go without, since its graph runs the same kernels. Both together may not."""
    if new.predates_gating:
        return {}
    still_gated = {series.variant for series, metrics in new.spreads.items() if GATED in metrics}
    return {
        series: f"the new run has no {GATED} of it in any mode"
        for series in new.spreads
        if GATED in old.spreads.get(series, {}) and series.variant not in still_gated
    }


def _host_changes(old: TimedCase, new: TimedCase, series: Series, threshold: float) -> list[Change]:
    """A long kernel hides a dearer launch within a call, so the launch is judged alone too."""
    thresholds = {CALL: threshold, LAUNCH: LAUNCH_THRESHOLD_FACTOR * threshold}
    changes = {
        metric: _change(old, new, series, metric, own_threshold)
        for metric, own_threshold in thresholds.items()
        if not diff_matching.why_absent(old, new, series, metric)
    }
    # One interruption of the host makes a single call several times slower. The other two metrics
    # are means over a batch, and between them they catch a real slowdown.
    if CALL in changes and new.sample_count(series, CALL) == 1:
        changes[CALL].suspect = False
    return list(changes.values())


def _change(
    old: TimedCase, new: TimedCase, series: Series, metric: str, threshold: float
) -> Change:
    before, after = old.median_within(series, metric), new.median_within(series, metric)
    (_, old_us, old_most), (new_least, new_us, _) = before, after
    ratio = new_us / old_us
    count = min(each.sample_count(series, metric) for each in (old, new))
    has_interval = count >= statistics.MIN_ROUNDS_FOR_INTERVAL
    low, high = statistics.unpaired_interval(after, before) if has_interval else (None, None)
    verdict = judge(ratio, low, high, threshold)
    lie_apart = count >= _MIN_ROUNDS_FOR_RANGE and new_least > (1 + threshold) * old_most
    suspect = verdict == "undecided" and (lie_apart or ratio > _SUSPECT_FACTOR * (1 + threshold))
    return Change(
        new.case, str(series), metric, old_us, new_us, ratio, low, high, verdict, threshold, suspect
    )


def _by_reason(case: str, reasons: _Reasons) -> list[Unmatched]:
    return [
        Unmatched(case, [str(series) for series in reasons if reasons[series] == reason], reason)
        for reason in dict.fromkeys(reasons.values())
    ]


def _add_conditions(diff: Diff, compared: list[tuple[TimedCase, TimedCase]]) -> None:
    for old, new in compared:
        diff.environment += diff_conditions.case_differences(old, new)
        if diff_conditions.changed_input(old, new):
            diff.changed_inputs.append(new.case)
    for cases_of_one_run in zip(*compared, strict=True):
        diff.warnings += diff_conditions.warnings(cases_of_one_run)
        diff.notes += diff_conditions.notes(cases_of_one_run)


def _nothing_in_common(old: SavedRun, new: SavedRun, unmatched: Iterable[Unmatched]) -> str:
    cases: dict[str, dict[str, None]] = {}
    for each in unmatched:
        what = f"variants of {each.case}" if each.variants else each.case
        cases.setdefault(each.reason, {})[what] = None
    reasons = "".join(f"\n{reason}: {listed(names, 3)}." for reason, names in cases.items())
    return f"{old.summary_path} and {new.summary_path} have no timing in common.{reasons}"
