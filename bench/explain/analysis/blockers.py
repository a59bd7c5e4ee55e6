"""What stands in the way of capturing a step as one graph."""

from collections.abc import Iterator

import numpy as np

from bench.explain.analysis.gaps import HOST_WORK_NS
from bench.explain.analysis.step_runs import Repeats
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import groups, scrambled
from bench.explain.readers.timeline import NONE, Kind
from bench.explain.results import Blocker, BlockerKind
from bench.model.plan import Array

_KINDS: dict[Role, BlockerKind] = {
    Role.SYNC: "sync",
    Role.BLOCKING_COPY: "copy",
    Role.ALLOCATION: "allocation",
    Role.FREE: "allocation",
    Role.QUERY: "query",
    Role.GRAPH_LAUNCH: "graph launch",
    **dict.fromkeys((Role.BEGIN_CAPTURE, Role.END_CAPTURE, Role.INSTANTIATE), "capture"),
}


def find_blockers(repeats: Repeats) -> Iterator[Blocker]:
    """What happens between a step's first and last launch, and how its repeats differ."""
    lane = repeats.lane
    first, last = lane.launches[repeats.starts], lane.launches[repeats.stops - 1]
    if repeats.found_by == "repetition" and (first == last).all():
        # A lone kernel is captured with its next launch.
        last = np.append(first[1:], last[-1])
    if lane.has_calls:
        yield from _calls(repeats, first, last)
        yield from _pauses(repeats, first, last)
    yield from _differences(repeats)


def _repeat_of(positions: Array, starts: Array, stops: Array) -> Array:
    """The repeat that holds each position, or NONE."""
    at = np.searchsorted(starts, positions) - 1
    return np.where((at >= 0) & (positions <= stops[at]), at, NONE)


def _calls(repeats: Repeats, first: Array, last: Array) -> list[Blocker]:
    lane, timeline = repeats.lane, repeats.lane.timeline
    within = _repeat_of(lane.breaks, lane.call[first], lane.call[last])
    breaks, within = lane.breaks[within != NONE], within[within != NONE]
    found = [
        Blocker(
            _KINDS[Role(timeline.roles[breaks[at[0]]])],
            timeline.calls.names[name],
            len(np.unique(within[at])),
        )
        for name, at in groups(timeline.calls.name[breaks])
    ]
    return sorted(found, key=lambda blocker: -blocker.repeats)


def _pauses(repeats: Repeats, first: Array, last: Array) -> Iterator[Blocker]:
    lane = repeats.lane
    places = np.arange(first[0] + 1, last[-1] + 1)
    places = places[lane.made[places] - lane.returned[places - 1] > HOST_WORK_NS]
    _, between, in_operator = lane.pauses(places)
    within = _repeat_of(places[between - in_operator > HOST_WORK_NS], first, last)
    paused = len(np.unique(within[within != NONE]))
    # In a few repeats it is the system's doing, or the profiler's.
    if 2 * paused > len(first):
        yield Blocker("pause", "over 1 ms of host work", paused)


def _differences(repeats: Repeats) -> Iterator[Blocker]:
    """Count the repeats that are unlike the most common one."""
    lane, work = repeats.lane, repeats.lane.timeline.work
    span = slice(repeats.starts[0], repeats.stops[-1])
    ops = lane.ops[lane.launches[span]]

    def sums(values: Array) -> Array:
        before = np.append(np.uint64(0), np.cumsum(scrambled(values)))
        found: Array = before[repeats.stops - span.start] - before[repeats.starts - span.start]
        return found

    def unlike(keys: Array) -> Array:
        distinct, counts = np.unique(keys, return_counts=True)
        differs: Array = keys != distinct[counts.argmax()]
        return differs

    other_kernels = np.zeros(len(repeats), bool)
    if repeats.found_by in ("marks", "layers"):
        other_kernels = unlike(sums(lane.symbols[span]))
        if other_kernels.any():
            yield Blocker("kernels", "other kernels", int(other_kernels.sum()))
    grids = work.grid[ops] * ((work.kind[ops] == Kind.KERNEL) & ~work.in_graph[ops])
    if varied := int(unlike(sums(grids)[~other_kernels]).sum()):
        yield Blocker("grid", "other grid sizes", varied)
