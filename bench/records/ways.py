"""The ways among which a user chooses: each of their variants, as stream launches or a graph."""

from collections.abc import Iterator

from bench.model.modes import COPYING, GRAPH, MODES, STREAM, Pair, Series
from bench.records.summary import CaseRecord, CaseTimings


def timed_ways(record: CaseRecord, timings: CaseTimings) -> dict[Series, float]:
    """Return the median time of a call and a sync for each way, the fastest first.

    Floors take no part, and neither does work that is not shown to be right.
    """
    excluded = {*record.floors, *record.unverified, *record.unmatched}
    medians = {}
    for variant in (each for each in timings.variants if each not in excluded):
        modes = [STREAM.name]
        if not record.is_graph_already(variant):
            modes.append(judged_mode(timings, variant))
        for series in (Series(variant, mode) for mode in modes):
            if median := timings.median(series, "host_single_us"):
                medians[series] = median
    return dict(sorted(medians.items(), key=lambda item: item[1]))


def judged_mode(timings: CaseTimings, variant: str) -> str:
    """The verdict on a graph counts the copies into its inputs, where those were timed."""
    return COPYING.name if timings.has(Series(variant, COPYING.name)) else GRAPH.name


def deciding_pairs(record: CaseRecord, timings: CaseTimings) -> Iterator[Pair]:
    """Yield the pairs whose ratios say which way wins, and whether a twin differs."""
    twins, ways = record.twins or {}, list(timed_ways(record, timings))
    for twin, variant in twins.items():
        yield from (Pair(Series(variant, mode), Series(twin, mode)) for mode in MODES)
        if not timings.has(Series.stream(twin)):
            yield Pair(Series.stream(variant), Series.graph(twin))
    # A twin may be the fastest by mere noise, and then the user's own fastest way leads.
    own = [way for way in ways if way.variant not in twins]
    for leader in (*ways[:1], *own[:1]):
        yield from (Pair(way, leader) for way in ways if way != leader)
