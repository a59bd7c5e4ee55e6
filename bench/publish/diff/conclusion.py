"""The conclusion of a diff: whether it passes, what moved, and what it cannot vouch for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from bench.formatting import MISSING, counted, listed
from bench.model.modes import Series
from bench.publish.diff.record import CALL, LAUNCH, Change, Diff, timings_in
from bench.publish.document import Block, Note, Words, table
from bench.records.statistics import MIN_ROUNDS_FOR_INTERVAL


def conclusion(diff: Diff) -> Iterator[Block]:
    yield from (Note(fault, "fault") for fault in _faults(diff))
    if diff.passed:
        yield _all_clear(diff)
    yield from (Note(warning, "warning") for warning in _warnings(diff))


def tally(diff: Diff) -> Iterator[Block]:
    headers = [Words("judged"), "threshold", "slower", "faster", "same", "undecided"]
    headers += ["new/old, graphs", "new/old, streams"]
    if rows := [[title, *_tally_cells(changes)] for title, changes in _judged(diff).items()]:
        yield table(headers, rows)
        unrolled = "Unrolled time is GPU time with many calls in one graph. "
        yield Note(
            f"{unrolled if diff.unrolled_changes else ''}Launch time is the host's share of a "
            "call and sync. Each new/old is a geometric mean.",
            "aside",
        )


def _judged(diff: Diff) -> dict[str, list[Change]]:
    groups = {diff.metric or "GPU time": diff.changes, "unrolled time": diff.unrolled_changes}
    groups |= {
        title: [change for change in diff.host_changes if change.metric == metric]
        for title, metric in (("call and sync", CALL), ("launch time", LAUNCH))
    }
    return {title: changes for title, changes in groups.items() if changes}


def _faults(diff: Diff) -> Iterator[str]:
    if diff.unfinished:
        yield f"The new run is unfinished: it lacks {listed(diff.unfinished)}."
    if diff.failures:
        yield f"Failed their checks in the new run: {listed(diff.failures)}."
    if diff.lost:
        names = (f"{one.variant} on {each.case}" for each in diff.lost for one in each.series)
        yield f"The new run lost what it was asked to time: {listed(dict.fromkeys(names), 3)}."
    if diff.incomparable:
        cases = listed(dict.fromkeys(each.case for each in diff.incomparable), 3)
        yield f"In both runs, but not compared, and so possibly slower: {cases}."
    total = counted(len(timings_in(diff.all_changes)), "timing")
    if diff.regressions:
        yield f"Slower beyond the threshold and beyond noise: {diff.regressions:,} of {total}."
    if diff.suspects:
        yield (
            f"Too much slower to pass, although undecided: {diff.suspects:,} of {total}. Measure "
            f"again with more rounds. A verdict needs at least {MIN_ROUNDS_FOR_INTERVAL}."
        )
    if (diff.regressions or diff.suspects) and not diff.metric:
        yield _what_moved(diff)
    for title, changes in _judged(diff).items():
        if failing := [change for change in changes if change.fails]:
            worst = max(failing, key=lambda change: change.ratio)
            yield (
                f"The worst {title} is that of {worst.variant} on {worst.case}, at "
                f"{worst.ratio:.3f} times its old time."
            )


def _what_moved(diff: Diff) -> str:
    by_timing = {(change.case, change.series): change for change in diff.changes}

    def is_hosts_own(change: Change) -> bool:
        """A call includes its kernels, so slower kernels alone also make it slower."""
        graph = Series.graph(change.series.variant)
        gpu = by_timing.get((change.case, change.series)) or by_timing.get((change.case, graph))
        if change.metric == LAUNCH or gpu is None:
            return change.metric == LAUNCH
        without_growth = change.new_us - max(0, gpu.new_us - gpu.old_us)
        return not gpu.fails or without_growth > (1 + change.threshold) * change.old_us

    slower_on_host = [change for change in diff.host_changes if change.fails]
    host_rose = any(map(is_hosts_own, slower_on_host))
    if any(change.fails for change in (*diff.changes, *diff.unrolled_changes)):
        if host_rose:
            return "Among those timings, both the GPU's time and the host's own cost rose."
        return "The GPU's time rose. No rise was found in the host's own cost."
    if not host_rose:
        return "Calls take longer, and the GPU's share of them could not be compared."
    steady = [change for change in diff.changes if change.verdict in ("same", "faster")]
    if timings_in(slower_on_host) <= timings_in(steady):
        return "The host's cost rose, and the GPU's time did not."
    return "The host's cost rose. No rise was found in the GPU's time, where it could be judged."


def _all_clear(diff: Diff) -> Note:
    total = counted(len(timings_in(diff.all_changes)), "timing")
    said = f"None of the {total} compared is slower beyond the threshold and beyond noise."
    undecided = [change for change in diff.changes if change.verdict == "undecided"]
    if len(undecided) < len(diff.changes):
        rest = timings_in([each for each in diff.all_changes if each.verdict == "undecided"])
        return Note(f"{said} Undecided: {len(rest):,} of them." if rest else said, "strong")
    subject = diff.metric or "the GPU's time"
    cause = "the rounds are too few or too noisy" if undecided else "it could not be compared"
    return Note(
        f"There is no verdict on {subject}, because {cause}. No clear slowdown was found in "
        f"{total}.",
        "warning",
    )


def _tally_cells(changes: Sequence[Change]) -> Iterator[str]:
    yield f"{min(change.threshold for change in changes) * 100:g}%"
    counts = Counter(change.verdict for change in changes)
    yield from (f"{counts[verdict]:,}" for verdict in ("slower", "faster", "same", "undecided"))
    for mode in ("graph", "stream"):
        ratios = [change.ratio for change in changes if change.series.mode == mode]
        yield f"{geometric_mean(ratios):.3f}" if ratios else MISSING


def _warnings(diff: Diff) -> Iterator[str]:
    if diff.not_compared:
        verb = "was" if diff.not_compared == 1 else "were"
        total = counted(diff.old_timings, "timing")
        yield f"{diff.not_compared:,} of the old run's {total} {verb} not compared."
    if host_only := sum(len(each.variants) for each in diff.host_only):
        yield f"For {counted(host_only, 'timing')}, the GPU's time could not be compared."
    if count := len(diff.not_unrolled):
        yield f"For {counted(count, 'timing')}, the unrolled time could not be compared."
    unsure = [
        change
        for change in diff.all_changes
        if change.verdict == "undecided" and change.ratio > 1 + change.threshold
    ]
    if passing := timings_in(unsure) - timings_in(
        [each for each in diff.all_changes if each.fails]
    ):
        yield (
            f"Undecided, but slower than the threshold allows: {counted(len(passing), 'timing')}. "
            f"More rounds would decide. A verdict needs at least {MIN_ROUNDS_FOR_INTERVAL}."
        )
    if diff.changed_inputs:
        yield (
            f"The input changed on {listed(diff.changed_inputs, 3)}, so the two runs timed "
            "different data."
        )
    yield from _changed_hardware(diff)
    yield from diff.warnings


def _changed_hardware(diff: Diff) -> Iterator[str]:
    moved = {each.metric for each in diff.all_changes if each.has_moved}
    for each in diff.environment:
        if each.old and each.new:
            if each.what == "cpu" and any(metric.startswith("host_") for metric in moved):
                yield (
                    f"The CPU changed from {each.old} to {each.new}, which may be why the host's "
                    "time moved."
                )
            elif each.what == "gpu":
                yield f"The GPU changed from {each.old} to {each.new}."
