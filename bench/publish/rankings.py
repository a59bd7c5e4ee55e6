"""The tuner's rankings as they are shown in a terminal."""

from collections import Counter
from collections.abc import Iterator

from bench.formatting import counted, microseconds, spelled
from bench.publish.document import Block, Heading, Words, table
from bench.records.rankings import CaseTuning, Entry, Ranking

_SHOWN = 6


def ranking_lines(tuning: CaseTuning) -> Iterator[Block]:
    for ranking in tuning.rankings:
        yield Heading(f"AUTOTUNE {ranking.variant}({tuning.case})")
        yield from _ranking(ranking)
        yield ""
    choices = sum(len(ranking.entries) for ranking in tuning.rankings)
    yield (
        f"{counted(choices, 'choice')}: {tuning.build_seconds:.2f} s building and checking, "
        f"{tuning.race_seconds:.2f} s racing. * Timed afresh."
    )
    yield ""


def _ranking(ranking: Ranking) -> Iterator[Block]:
    timed = [(entry.microseconds, entry) for entry in ranking.entries if entry.microseconds]
    timed.sort(key=lambda pair: pair[0])
    if timed:
        rows = (
            [
                spelled(entry.config) or entry.variant,
                microseconds(time),
                "*" if entry.afresh else "",
                f"{timed[0][0] / time:.1%}",
                _standing(entry, ranking),
            ]
            for place, (time, entry) in enumerate(timed)
            if place < _SHOWN or entry.afresh
        )
        yield table([Words("choice"), "µs", Words(""), "of best", Words("")], rows)
    dropped = Counter((entry.variant, entry.dropped) for entry in ranking.entries if entry.dropped)
    for (variant, reason), count in dropped.items():
        yield f"Dropped {count} of {variant}: {reason}."


def _standing(entry: Entry, ranking: Ranking) -> str:
    if entry.config == ranking.winner:
        return "kept"
    return "default" if entry.config == ranking.default else ""
