"""Several runs under their labels, and the cases in which they timed the same work."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.errors import UsageError
from bench.formatting import counted
from bench.publish.cases.case_view import CaseView
from bench.publish.diff.matching import TimedCase, is_same_work
from bench.publish.diff.record import EVENT_INTERVAL
from bench.records.saved_run import SavedRun

MAX_LABEL_LENGTH = 40


class LabelledRun(NamedTuple):
    label: str
    run: SavedRun


@dataclass(frozen=True)
class CaseInRuns:
    """One piece of work, as each run that timed it saw it."""

    title: str
    # By the place of the run among those that are shown.
    views: dict[int, CaseView]

    @property
    def first(self) -> CaseView:
        return next(iter(self.views.values()))

    @property
    def variants(self) -> list[str]:
        every = (each for view in self.views.values() for each in view.shown_variants)
        return list(dict.fromkeys(every))


def run_labels(names: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return the given labels, or else the runs' names, numbered if any two are the same."""
    if not given:
        is_unique = len(set(names)) == len(names)
        return [name if is_unique else f"{name} ({at})" for at, name in enumerate(names, start=1)]
    labels = [" ".join(label.split()) for label in given]
    if len(labels) != len(names):
        raise UsageError(
            f"Give one --label for each run, in their order. This command has "
            f"{counted(len(names), 'run')} and {counted(len(labels), 'label')}."
        )
    if not all(0 < len(label) <= MAX_LABEL_LENGTH for label in labels):
        raise UsageError(f"A --label must have 1 to {MAX_LABEL_LENGTH} characters.")
    if len(set(labels)) < len(labels):
        raise UsageError("Two runs have the same --label, so they could not be told apart.")
    return labels


def cases_in_runs(runs: Sequence[LabelledRun], names: Collection[str]) -> list[CaseInRuns]:
    """A name that stands for other work in another run gives a case for each kind of work."""
    found = []
    for name in names:
        groups: list[dict[int, TimedCase]] = []
        for place, (label, run) in enumerate(runs):
            timed = TimedCase(run, name, label)
            if run.summary.emulated or not (timed.timings and timed.timings.variants):
                continue
            alike = (g for g in groups if all(_can_share(each, timed) for each in g.values()))
            if (group := next(alike, None)) is None:
                groups.append(group := {})
            group[place] = timed
        for group in groups:
            views = {place: CaseView(each.run.summary, name) for place, each in group.items()}
            # Every run has the event interval, and two clocks must never share an axis.
            if len({view.device_metric for view in views.values()}) > 1:
                for view in views.values():
                    view.device_metric = EVENT_INTERVAL
            owners = ", ".join(each.side for each in group.values())
            found.append(CaseInRuns(f"{name} in {owners}" if len(groups) > 1 else name, views))
    return found


def _can_share(one: TimedCase, other: TimedCase) -> bool:
    """Unlike `diff`, a figure shows bandwidths, which follow from the bytes that a case states."""
    records = filter(None, (one.record, other.record))
    return is_same_work(one, other) and len({each.bytes_moved for each in records}) <= 1
