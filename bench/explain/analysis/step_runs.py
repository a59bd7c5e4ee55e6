"""The runs of one step: which work belongs to each, and when each ran."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.explain.analysis.lanes import Lane
from bench.explain.analysis.marks import shared_name
from bench.explain.analysis.ranges import enclosing_range
from bench.explain.readers.arrays import Intervals, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, Kind, Ranges
from bench.explain.results import FoundBy
from bench.model.plan import Array


@dataclass(frozen=True)
class Repeats:
    """Every run of one step."""

    lane: Lane
    found_by: FoundBy
    # Slices of the lane's launches.
    starts: Array
    stops: Array
    # Whether it comes straight after another step, so that the time between them is part of it.
    follows: Array
    marks: Ranges | None = None
    # Slices of the lane's places, where marks give them.
    marked_places: tuple[Array, Array] | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Slices of the lane's places. Copies between two steps belong to the later one."""
        first, stop = self.lane.launches[self.starts], self.lane.launch_stops[self.stops - 1]
        if self.marked_places:
            marked_first, marked_stop = self.marked_places
            first, stop = np.minimum(first, marked_first), np.maximum(stop, marked_stop)
        touches = self.follows[1:] & (self.starts[1:] == self.stops[:-1])
        first[1:][touches] = stop[:-1][touches]
        return first, stop

    @cached_property
    def beside(self) -> Array:
        """The kernels that a loader's thread ran within half a period of a repeat."""
        lane, work, (first, stop) = self.lane, self.lane.timeline.work, self.places
        kernels: Array = lane.beside[work.kind[lane.beside] == Kind.KERNEL]
        if len(kernels):
            slack = int(np.median(self.spans[2] - self.spans[1])) // 2
            near = Intervals(work.start[lane.ops[first]] - slack, lane.reach[stop - 1] + slack)
            kernels = kernels[near.contains(work.start[kernels])]
        return kernels

    @cached_property
    def spans(self) -> tuple[Array, Array, Array]:
        """The repeats that can be timed, and when each began and ended on the GPU."""
        lane, (first, stop) = self.lane, self.places
        # Only a step that follows another shows the time between two steps.
        if 3 * np.count_nonzero(self.follows) >= len(self):
            timed = np.flatnonzero(self.follows)
            began = lane.reach[first[timed] - 1]
        else:
            timed = np.flatnonzero(~self.follows)
            began = lane.timeline.work.start[lane.ops[first[timed]]]
        return timed, began, lane.reach[stop[timed] - 1]

    @cached_property
    def kernels(self) -> int:
        """The kernels of the middle repeat, with those that run beside a repeat."""
        first, stop = (each[len(self) // 2] for each in self.places)
        own = int(np.count_nonzero(self.lane.is_kernel[first:stop]))
        return own + round(len(self.beside) / len(self))

    @cached_property
    def enclosing_range(self) -> str | None:
        if self.marks:
            return shared_name(self.marks)
        lane = self.lane
        if not lane.has_calls:
            return None
        first, last = (lane.made[lane.launches[at]] for at in (self.starts, self.stops - 1))
        ranges = lane.timeline.ranges[lane.timeline.ranges.process == lane.process]
        own = ranges[np.isin(ranges.thread, [*lane.threads, EVERY_THREAD])]
        return enclosing_range(own, first, last)

    @property
    def size(self) -> int:
        """How many pieces of work all the repeats hold."""
        return int((self.places[1] - self.places[0]).sum())

    def only(self, kept: Array) -> "Repeats":
        """Keep the repeats for which `kept` is true."""
        follows = self.follows & np.append(True, kept[:-1])
        places = self.places[0][kept], self.places[1][kept]
        starts, stops = self.starts[kept], self.stops[kept]
        return replace(
            self, starts=starts, stops=stops, follows=follows[kept], marked_places=places
        )

    def joined(self, count: int) -> "Repeats":
        """Make one step of every `count` runs in a row, and drop the runs that are left over."""
        opens = ~np.append(False, self.follows[1:] & (self.starts[1:] == self.stops[:-1]))
        firsts, stretch = np.flatnonzero(opens), np.cumsum(opens) - 1
        last = np.flatnonzero((np.arange(len(self)) - firsts[stretch] + 1) % count == 0)
        first = last - count + 1
        return replace(
            self,
            found_by="option",
            starts=self.starts[first],
            stops=self.stops[last],
            follows=self.follows[first],
            marked_places=(self.places[0][first], self.places[1][last]),
        )


def with_work_between(lane: Lane, found: list[Repeats]) -> list[Repeats]:
    """Launches that lie between most repeats of a step are part of it, and of no smaller step."""
    done, left = list[Repeats](), sorted(found, key=lambda each: (not each.marks, -each.size))
    while left:
        step, *left = left
        if 2 * np.count_nonzero(step.starts[1:] > step.stops[:-1]) >= max(1, len(step) - 1):
            marked = [each for each in left if each.marks]
            step = _widened(step, outside(lane, [*done, step, *marked]))
            free = outside(lane, [step])
            kept = [(each, np.isin(each.starts, free)) for each in left]
            left = [each.only(is_kept) for each, is_kept in kept if is_kept.any()]
        done.append(step)
    return done


def _widened(step: Repeats, free: Array) -> Repeats:
    """Add these free launches to the step, if they fill most of the gaps between its repeats."""
    lane, starts, stops = step.lane, step.starts, step.stops
    between = starts[1:] - stops[:-1]
    is_free = np.searchsorted(free, starts[1:]) - np.searchsorted(free, stops[:-1]) == between
    joins = is_free & _in_one_stretch(lane, starts)
    if 2 * np.count_nonzero(joins & (between > 0)) < len(between):
        return step
    # Launches that precede the first repeat too open a step. The others close the one before.
    usual = int(np.median(between[joins]))
    back = np.arange(1, min(usual, starts[0]) + 1)
    agrees = lane.symbols[starts[0] - back] == lane.symbols[starts[1] - back]
    lead = int(np.cumprod(agrees & np.isin(starts[0] - back, free)).sum())
    trail = int(np.cumprod(np.isin(stops[-1] + np.arange(usual - lead), free)).sum())
    starts = starts - np.append(lead, np.minimum(lead, between) * joins)
    stops = np.append(np.where(joins, starts[1:], stops[:-1]), stops[-1] + trail)
    return replace(step, starts=starts, stops=stops, follows=step.follows | np.append(False, joins))


def outside(lane: Lane, found: list[Repeats]) -> Array:
    """Find the launches that belong to none of these steps."""
    count = len(lane.launches)
    if not found:
        return np.arange(count)
    starts, stops = np.concatenate([(each.starts, each.stops) for each in found], axis=1)
    return np.flatnonzero(~within_spans(starts, stops, count))


def follows_another(lane: Lane, starts: Array, stops: Array) -> Array:
    return np.append(False, (starts[1:] == stops[:-1]) & _in_one_stretch(lane, starts))


def _in_one_stretch(lane: Lane, starts: Array) -> Array:
    """For each repeat after the first, whether --range has left the time since the one before."""
    if (stretch := lane.timeline.stretch) is None:
        return np.ones(len(starts) - 1, bool)
    same: Array = np.diff(stretch[lane.ops[lane.launches[starts]]]) == 0
    return same
