"""Finds a program's steps: by its own marks where it has them, and otherwise by repetition."""

from collections.abc import Iterator

import numpy as np

from bench.explain.analysis.lanes import Lane, without_side_threads
from bench.explain.analysis.marks import best_marks, holding, names_a_layer, step_ranges
from bench.explain.analysis.repeats import Pattern
from bench.explain.analysis.step_runs import Repeats, follows_another, outside, with_work_between
from bench.explain.readers.arrays import groups, spread
from bench.explain.readers.kernel_kinds import KernelKind, kind_of
from bench.explain.readers.timeline import EVERY_THREAD, Ranges, Timeline
from bench.explain.results import FoundBy
from bench.model.plan import Array

# Threads that take turns switch at most so often in a repeat.
_MOST_SWITCHES = 8
# Marked steps are of one kind unless their numbers of kernels are this far apart.
_OTHER_LENGTH = 1.25
_MOST_GRAPHS = 100


def find_steps(timeline: Timeline, chosen: Ranges | None = None) -> list[Repeats]:
    """The ranges that the user has `chosen` mark the steps, unless finer marks lie in them."""
    work, found = timeline.work, list[Repeats]()
    for process, of_process in groups(work.process):
        candidates = list(step_ranges(timeline.ranges, process))
        if chosen is not None:
            own = chosen[chosen.process == process]
            # The first of equals is taken, and the user's word counts for more.
            candidates = [own, *(each for each in candidates if len(each) > len(own))]
        for _, at in groups(work.device[of_process]):
            lane = without_side_threads(Lane(timeline, of_process[at]), candidates)
            found += _of_one_gpu(lane, candidates)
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
    most = max(found, key=lambda each: each.size, default=None)
    switches = np.count_nonzero(np.diff(together.thread))
    takes_turns = most is not None and (most.marks or switches <= _MOST_SWITCHES * len(most))
    size = sum(each.size for each in found)
    if takes_turns and 2 * size > len(together.ops):
        return found
    separately = apart()
    return separately if sum(each.size for each in separately) > 0.9 * size else found


def _run_at_once(ranges: Ranges) -> bool:
    by_thread = sum(len(ranges[at].outermost) for _, at in groups(ranges.thread))
    return len(ranges.outermost) < by_thread


def _of_lane(lane: Lane, candidates: list[Ranges]) -> list[Repeats]:
    found: list[Repeats] = []
    marks = lane.has_calls and best_marks(candidates, lane.made[lane.launches])
    if marks:
        found = with_work_between(lane, list(_marked(lane, marks)))
    if len(free := outside(lane, found)):
        chosen = free if found else slice(None)
        for pattern in lane.patterns(chosen):
            found += _repeating(lane, free, pattern)
        found = with_work_between(lane, _with_layers_joined(lane, found))
    return with_work_between(lane, [*found, *_replays(lane, outside(lane, found))])


def _marked(lane: Lane, marks: Ranges) -> Iterator[Repeats]:
    starts, stops = holding(marks, lane.made[lane.launches])
    used = stops > starts
    first, stop = (each[used] for each in holding(marks, lane.made))
    starts, stops = starts[used], stops[used]
    if len(starts) == 1 and _is_a_loop(lane, np.arange(starts[0], stops[0])):
        return
    follows = follows_another(lane, starts, stops)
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
    """Whether a lone mark holds mostly tokens, or only turns that each wait or replay a graph."""
    if lane.in_graph[lane.launches[launches]].all():
        return len(launches) > 1 and len(np.unique(lane.symbols[launches])) == 1
    if np.count_nonzero(lane.waited[launches[1:]]) == 0:
        return False
    for each in lane.patterns(launches)[:1]:
        starts, share = launches[each.starts], each.length * len(each.starts) / len(launches)
        if lane.tokens_in(starts, starts + each.length):
            return share > 0.5
        return share == 1 and bool(lane.waited[starts[1:]].all())
    return False


def _repeating(lane: Lane, free: Array, pattern: Pattern) -> Iterator[Repeats]:
    starts, stops = free[pattern.starts], free[pattern.starts + pattern.length - 1] + 1
    # A turn that has a marked step inside it is no turn.
    is_whole = stops - starts == pattern.length
    if np.count_nonzero(is_whole) > 1:
        starts, stops = starts[is_whole], stops[is_whole]
        found_by: FoundBy = "repetition"
        waits = np.count_nonzero(lane.waited[starts[1:]])
        if 2 * waits >= len(starts) or lane.tokens_in(starts, stops):
            found_by = "waits"
        elif lane.in_graph[lane.launches[starts[0] : stops[0]]].any():
            found_by = "graph launches"
        yield Repeats(lane, found_by, starts, stops, follows_another(lane, starts, stops))


def _with_layers_joined(lane: Lane, found: list[Repeats]) -> list[Repeats]:
    """A run of a model's layers is one step, with the kernels before and after it."""
    for repeats in [each for each in found if each.found_by == "repetition"][:1]:
        others = [each for each in found if each is not repeats]
        is_free = np.zeros(len(lane.launches) + 1, bool)
        is_free[outside(lane, found)] = True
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
            return [
                Repeats(lane, "layers", starts, stops, follows_another(lane, starts, stops)),
                *others,
            ]
    return found


def _has_matrix_kernel(lane: Lane, symbols: Array) -> bool:
    names = lane.timeline.work.names
    kernels = np.unique(symbols[symbols < len(names)])
    return any(kind_of(names[each]) == KernelKind.MATRIX for each in kernels)


def _replays(lane: Lane, free: Array) -> Iterator[Repeats]:
    """A graph is made to be replayed, so even one launch of it is a step."""
    replays = free[lane.in_graph[lane.launches[free]]]
    graphs = sorted((at for _, at in groups(lane.symbols[replays])), key=len, reverse=True)
    for at in graphs[:_MOST_GRAPHS]:
        starts, stops = replays[at], replays[at] + 1
        yield Repeats(lane, "graph launches", starts, stops, follows_another(lane, starts, stops))
