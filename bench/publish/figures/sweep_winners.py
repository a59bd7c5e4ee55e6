"""The top of a sweep's chart: a row for each way that wins somewhere, marked at those sizes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from bench.publish.decision.of_case import Decision
from bench.publish.decision.of_sweep import stretches
from bench.publish.figures.style import ALERT, FAINT
from bench.records.sweep_record import Size


class WinnerRow(NamedTuple):
    label: str
    colour: str
    # The runs of neighbouring sizes at which this way alone wins.
    wins: Sequence[Sequence[Size]] = ()
    # The sizes at which it is one of several that tie or are too close to call.
    shares: Sequence[Size] = ()
    # The sizes at which nothing wins, because no work was timed and shown to be right.
    lacks: Sequence[Size] = ()


def winner_rows(
    cases: Mapping[Size, str],
    decisions: Mapping[str, Decision],
    drawn: Collection[str],
    colours: Mapping[str, str],
) -> Iterator[WinnerRow]:
    """Take the cases along one line of sizes, and the colours of its variants."""
    best = {case: decisions[case].best for case in cases.values() if case in decisions}
    best = {case: ways for case, ways in best.items() if case in drawn}
    for way in dict.fromkeys(way for ways in best.values() for way in ways):
        alone = [case for case, ways in best.items() if ways == [way]]
        shares = [
            size for size, case in cases.items() if way in best.get(case, ()) and case not in alone
        ]
        colour = colours.get(way.variant, FAINT)
        yield WinnerRow(str(way), colour, list(stretches(cases, alone.__contains__)), shares)
    if lacks := [size for size, case in cases.items() if case not in decisions]:
        yield WinnerRow("no result", ALERT, lacks=lacks)


def draw_winners(axes: Axes, rows: Sequence[WinnerRow]) -> None:
    for at, row in enumerate(rows):
        dots: dict[str, Any] = {"color": row.colour, "markersize": 5}
        for sizes in row.wins:
            axes.plot(sizes, [at] * len(sizes), "o-", linewidth=2.5, **dots)
        axes.plot(row.shares, [at] * len(row.shares), "o", markerfacecolor="white", **dots)
        axes.plot(row.lacks, [at] * len(row.lacks), "x", **dots)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks(range(len(rows)), [""] * len(rows))
    axes.tick_params(length=0, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("")
    axes.set_ylabel("wins", rotation=0, ha="right", va="center")
