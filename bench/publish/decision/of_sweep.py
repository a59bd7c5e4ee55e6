"""The decisions at the points of a sweep, and the sizes between which they change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from bench.publish.cases.case_view import CaseView
from bench.publish.decision.of_case import Decision, Way, decide
from bench.records.summary import Summary
from bench.records.sweep_record import Coordinates, Size, SweepRecord


class Change(NamedTuple):
    """The best ways change somewhere between two measured sizes."""

    # The values of the other axes.
    fixed: Coordinates
    below: Size
    above: Size
    best_below: list[Way]
    best_above: list[Way]


def decisions_of(summary: Summary, sweep: SweepRecord) -> dict[str, Decision]:
    """Return them by the names of their cases. A point without timings has none."""
    views = (CaseView(summary, case) for case in sweep.points if case in summary.timing_cases)
    return {view.name: decision for view in views if (decision := decide(view))}


def changes_of(sweep: SweepRecord, decisions: Mapping[str, Decision]) -> Iterator[Change]:
    """An undecided size could lie on either side of a change, so it widens that change."""
    for fixed, cases in sweep.along_size():
        earlier: list[tuple[Size, Decision]] = []
        for size, case in cases.items():
            if (now := decisions.get(case)) is None:
                continue
            for below, before in reversed(earlier):
                if _differ(before, now):
                    yield Change(fixed, below, size, before.best, now.best)
                    earlier = []
                    break
            earlier.append((size, now))


def stretches(cases: Mapping[Size, str], holds: Callable[[str], bool]) -> Iterator[list[Size]]:
    """Yield each run of neighbouring sizes of whose cases something holds."""
    for is_held, sizes in groupby(cases, key=lambda size: holds(cases[size])):
        if is_held:
            yield list(sizes)


def span(axis: str, sizes: Sequence[Size]) -> str:
    return f"{axis}={sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else f"{axis}={sizes[0]}"


def _differ(first: Decision, second: Decision) -> bool:
    if "undecided" in (first.outcome, second.outcome):
        return set(first.best).isdisjoint(second.best)
    return set(first.best) != set(second.best)
