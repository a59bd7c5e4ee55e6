"""Finds a program's steps: by its own marks where it has them, and otherwise by repetition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.explain.analysis.kernel_kinds import KernelKind, kind_of
from bench.explain.analysis.lanes import Lane
from bench.explain.analysis.marks import Marks, best_marks, names_a_layer, step_ranges
from bench.explain.analysis.ranges import enclosing_range
from bench.explain.analysis.repeats import Pattern
from bench.explain.readers.arrays import groups, spread, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, Ranges, Timeline
from bench.explain.results import FoundBy
from bench.model.plan import Array

# In a repeat of threads that take turns.
_MOST_SWITCHES = 8
# Marked steps are of one kind unless their numbers of kernels are this far apart.
_OTHER_LENGTH = 1.25
_MOST_GRAPHS = 100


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
    marks: Marks | None = None
    # Slices of the lane's places, where marks give them.
    marked_places: tuple[Array, Array] | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Slices of the lane's places. Copies between two steps belong to the later one."""
        if self.marked_places:
            return self.marked_places
        lane = self.lane
        first, after_the_last = lane.launches[self.starts], lane.launch_stops[self.starts - 1]
        return np.where(self.follows, after_the_last, first), lane.launch_stops[self.stops - 1]

    @cached_property
    def kernels(self) -> int:
        """In the middle repeat."""
        first, stop = (each[len(self) // 2] for each in self.places)
        return int(np.count_nonzero(self.lane.is_kernel[first:stop]))

    @cached_property
    def enclosing_range(self) -> str | None:
        if self.marks:
            return self.marks.name
        lane = self.lane
        if not lane.has_calls:
            return None
        first, last = (lane.made[lane.launches[at]] for at in (self.starts, self.stops - 1))
        return enclosing_range(lane.timeline, lane.process, lane.threads, first, last)

    def joined(self, count: int) -> "Repeats":
        """So many runs in a row as one step. Those that are left over are dropped."""
        opens = ~np.append(False, self.follows[1:] & (self.starts[1:] == self.stops[:-1]))
        firsts, stretch = np.flatnonzero(opens), np.cumsum(opens) - 1
        last = np.flatnonzero((np.arange(len(self)) - firsts[stretch] + 1) % count == 0)
        first = last - count + 1
        places = self.marked_places and (self.marked_places[0][first], self.marked_places[1][last])
        return replace(
            self,
            found_by="option",
            starts=self.starts[first],
            stops=self.stops[last],
            follows=self.follows[first],
            marked_places=places,
        )


def find_steps(timeline: Timeline, chosen: Ranges | None = None) -> list[Repeats]:
    """`chosen` are ranges that the user named. They mark steps, unless finer marks lie in them."""
    work, found = timeline.work, list[Repeats]()
    for process, of_process in groups(work.process):
        candidates = list(step_ranges(timeline, process))
        if chosen is not None:
            own = chosen[chosen.process == process]
            # The first of equals is taken, and the user's word counts for more.
            candidates = [own, *(each for each in candidates if len(each) > len(own))]
        for _, at in groups(work.device[of_process]):
            found += _of_one_gpu(Lane(timeline, of_process[at]), candidates)
    return found


def _of_one_gpu(together: Lane, candidates: list[Ranges]) -> list[Repeats]:
    """Threads that take turns, as forward and backward do, make one step. Others do not."""
    if len(together.threads) == 1:
        return _of_lane(together, candidates)

    def apart() -> list[Repeats]:
        return [
            repeats
            for thread, at in groups(together.thread)
            for repeats in _of_lane(
                Lane(together.timeline, np.sort(together.ops[at])),
                [each[np.isin(each.thread, (thread, EVERY_THREAD))] for each in candidates],
            )
        ]

    if any(map(_run_at_once, candidates)):
        return apart()
    found = _of_lane(together, candidates)
    most = max(found, key=lambda each: _launches_in([each]), default=None)
    switches = np.count_nonzero(np.diff(together.thread))
    takes_turns = most is not None and (most.marks or switches <= _MOST_SWITCHES * len(most))
    if takes_turns and 2 * _launches_in(found) > len(together.launches):
        return found
    separately = apart()
    return separately if _launches_in(separately) > 0.9 * _launches_in(found) else found


def _run_at_once(ranges: Ranges) -> bool:
    by_thread = sum(len(ranges[at].outermost) for _, at in groups(ranges.thread))
    return len(ranges.outermost) < by_thread


def _launches_in(found: list[Repeats]) -> int:
    return sum(int((each.stops - each.starts).sum()) for each in found)


def _of_lane(lane: Lane, candidates: list[Ranges]) -> list[Repeats]:
    found: list[Repeats] = []
    marks = lane.has_calls and best_marks(lane.timeline, candidates, lane.made[lane.launches])
    if marks:
        found += _marked(lane, marks)
    if len(free := _outside(lane, found)):
        chosen = free if found else slice(None)
        for pattern in lane.patterns(chosen):
            found += _repeating(lane, free, pattern)
        found = _with_layers_joined(lane, found)
    return [*found, *_replays(lane, _outside(lane, found))]


def _outside(lane: Lane, found: list[Repeats]) -> Array:
    """The launches that belong to none of these."""
    count = len(lane.launches)
    if not found:
        return np.arange(count)
    starts, stops = np.concatenate([(each.starts, each.stops) for each in found], axis=1)
    return np.flatnonzero(~within_spans(starts, stops, count))


def _follows(lane: Lane, starts: Array, stops: Array) -> Array:
    follows: Array = np.append(False, starts[1:] == stops[:-1])
    if (stretch := lane.timeline.stretch) is not None:
        follows[1:] &= np.diff(stretch[lane.ops[lane.launches[starts]]]) == 0
    return follows


def _marked(lane: Lane, marks: Marks) -> Iterator[Repeats]:
    starts, stops = marks.holding(lane.made[lane.launches])
    used = stops > starts
    first, stop = (each[used] for each in marks.holding(lane.made))
    starts, stops = starts[used], stops[used]
    if len(starts) == 1 and _is_a_loop(lane, np.arange(starts[0], stops[0])):
        return
    follows = _follows(lane, starts, stops)
    first = np.where(follows, np.append(0, stop[:-1]), first)
    # A prefill and the decode steps after it can carry one name.
    before = np.append(0, np.cumsum(lane.is_kernel | lane.in_graph))
    lengths, places = np.unique(before[stop] - before[first], return_inverse=True)
    kinds = np.cumsum(np.append(0, lengths[1:] > _OTHER_LENGTH * lengths[:-1]))[places]
    # So can the warm-up before a capture, and the replays after it.
    nodes = np.append(0, np.cumsum(lane.in_graph))
    is_replayed = 2 * (nodes[stop] - nodes[first]) > before[stop] - before[first]
    for _, at in groups(2 * kinds + is_replayed):
        yield Repeats(
            lane, "marks", starts[at], stops[at], follows[at], marks, (first[at], stop[at])
        )


def _is_a_loop(lane: Lane, launches: Array) -> bool:
    """Whether a lone mark holds nothing but turns that each wait for the GPU, or replay a graph."""
    if lane.in_graph[lane.launches[launches]].all():
        return len(launches) > 1 and len(np.unique(lane.symbols[launches])) == 1
    if np.count_nonzero(lane.waited[launches[1:]]) == 0:
        return False
    return any(
        each.length * len(each.starts) == len(launches)
        and lane.waited[launches[each.starts[1:]]].all()
        for each in lane.patterns(launches)
    )


def _repeating(lane: Lane, free: Array, pattern: Pattern) -> Iterator[Repeats]:
    starts, stops = free[pattern.starts], free[pattern.starts + pattern.length - 1] + 1
    # A turn that has a marked step inside it is no turn.
    is_whole = stops - starts == pattern.length
    if np.count_nonzero(is_whole) > 1:
        starts, stops = starts[is_whole], stops[is_whole]
        found_by: FoundBy = "repetition"
        if 2 * np.count_nonzero(lane.waited[starts[1:]]) >= len(starts):
            found_by = "waits"
        elif lane.in_graph[lane.launches[starts[0] : stops[0]]].any():
            found_by = "graph launches"
        yield Repeats(lane, found_by, starts, stops, _follows(lane, starts, stops))


def _with_layers_joined(lane: Lane, found: list[Repeats]) -> list[Repeats]:
    """A run of a model's layers is one step, with the kernels before and after it."""
    for repeats in [each for each in found if each.found_by == "repetition"][:1]:
        others = [each for each in found if each is not repeats]
        is_free = np.zeros(len(lane.launches) + 1, bool)
        is_free[_outside(lane, found)] = True
        firsts = np.flatnonzero(~repeats.follows)
        lasts = np.append(firsts[1:], len(repeats)) - 1
        starts, stops = repeats.starts[firsts], repeats.stops[lasts]
        if (lasts == firsts).any():
            continue
        # The head and the tail end at a wait, at another step, or after the length of a layer.
        length = int(repeats.stops[0] - repeats.starts[0])
        waited = np.append(lane.waited, True)
        for _ in range(length):
            stops = stops + (is_free[stops] & ~waited[stops])
        is_free[spread(repeats.stops[lasts], stops)] = False
        for _ in range(length):
            starts = starts - (is_free[starts - 1] & ~waited[starts])
        tail = lane.symbols[repeats.stops[lasts[0]] : stops[0]]
        layer = lane.symbols[repeats.starts[0] : repeats.stops[0]]
        # A model ends in a product that its layers do not have, or not in that order.
        has_head = (
            starts[0] < repeats.starts[0]
            and not np.array_equal(tail, layer[: len(tail)])
            and _has_matrix_kernel(lane, tail)
            and _has_matrix_kernel(lane, layer)
        )
        if has_head or names_a_layer(repeats.enclosing_range or ""):
            return [Repeats(lane, "layers", starts, stops, _follows(lane, starts, stops)), *others]
    return found


def _has_matrix_kernel(lane: Lane, symbols: Array) -> bool:
    names = lane.timeline.kernel_names
    kernels = np.unique(symbols[symbols < len(names)])
    return any(kind_of(names[each]) == KernelKind.MATRIX for each in kernels)


def _replays(lane: Lane, free: Array) -> Iterator[Repeats]:
    """A graph is made to be replayed, so even one launch of it is a step."""
    replays = free[lane.in_graph[lane.launches[free]]]
    graphs = sorted((at for _, at in groups(lane.symbols[replays])), key=len, reverse=True)
    for at in graphs[:_MOST_GRAPHS]:
        starts, stops = replays[at], replays[at] + 1
        yield Repeats(lane, "graph launches", starts, stops, _follows(lane, starts, stops))
