"""The work of one process on one GPU, in the order in which the host launched it."""

from functools import cached_property

import numpy as np

from bench.explain.analysis.repeats import Pattern, find_patterns
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import groups, ordering, renumbered, scrambled
from bench.explain.readers.timeline import NONE, Kind, Timeline
from bench.model.plan import Array


class Lane:
    """A place is an index into `ops`. A launch is a kernel outside graphs, or a whole replay."""

    def __init__(self, timeline: Timeline, launched: Array) -> None:
        self.timeline = timeline
        work, calls = timeline.work, timeline.calls
        self.process, self.device = int(work.process[launched[0]]), int(work.device[launched[0]])
        placed = _placing_calls(timeline, launched)
        self.has_calls = bool(placed.max() != NONE)
        if self.has_calls:
            # Work that was launched before the profile began has no place in the order.
            launched, placed = launched[placed != NONE], placed[placed != NONE]
            order = ordering(placed)
            self.ops, self.call = launched[order], placed[order]
            self.thread = calls.thread[self.call]
            self.made, self.returned = calls.start[self.call], calls.end[self.call]
        else:
            self.ops, self.call, self.thread = launched, placed, placed
            self.made = self.returned = work.start[launched]
        self.threads = np.unique(self.thread[np.append(True, self.thread[1:] != self.thread[:-1])])
        self.in_graph, self.is_kernel = work.in_graph[self.ops], work.kind[self.ops] == Kind.KERNEL
        # The second and later nodes of a replay.
        self.is_later_node = self.in_graph & np.append(False, self.in_graph[:-1])
        nodes = np.flatnonzero(self.is_later_node)
        self.is_later_node[nodes] = (work.kind[self.ops[nodes]] != Kind.GRAPH) & (
            work.correlation[self.ops[nodes]] == work.correlation[self.ops[nodes - 1]]
        )
        # The place of each launch, and the place after it.
        self.launches = np.flatnonzero((self.is_kernel | self.in_graph) & ~self.is_later_node)
        self.launch_stops = np.flatnonzero(
            (self.is_kernel | self.in_graph) & ~np.append(self.is_later_node[1:], False)
        )
        self.launch_stops += 1

    @cached_property
    def symbols(self) -> Array:
        """For each launch, a number that is equal for one kernel, or for one graph."""
        work = self.timeline.work
        symbols: Array = work.name[self.ops[self.launches]].astype(np.int64)
        if len(nodes := np.flatnonzero(self.in_graph)):
            # The nodes of parallel branches come in any order, so a graph is known by their sum.
            ops = self.ops[nodes]
            keys = np.where(work.kind[ops] == Kind.GRAPH, work.grid[ops], work.name[ops])
            sums = np.add.reduceat(scrambled(keys), np.flatnonzero(~self.is_later_node[nodes]))
            graphs = renumbered((sums >> np.uint64(2)).astype(np.int64))[1]
            symbols[self.in_graph[self.launches]] = len(self.timeline.kernel_names) + graphs
        return symbols

    @cached_property
    def waited(self) -> Array:
        """For each launch, whether the host waited for the GPU since the launch before."""
        before = np.searchsorted(self.waits, self.call[self.launches])
        waits: Array = np.diff(before, prepend=0) > 0
        return waits

    def patterns(self, chosen: Array | slice = slice(None)) -> list[Pattern]:
        """Among these launches. The starts count within them."""
        made = self.made[self.launches[chosen]]
        pauses = np.diff(made, prepend=made[:1])
        return find_patterns(self.symbols[chosen], pauses, self.waited[chosen])

    @cached_property
    def breaks(self) -> Array:
        """The calls of these threads, in this lane's time, that no capture could hold."""
        first, stop = self.call[0] + 1, self.call[-1] + 1
        special = first + np.flatnonzero(self.timeline.roles[first:stop] != Role.OTHER)
        own: Array = special[np.isin(self.timeline.calls.thread[special], self.threads)]
        return own

    @cached_property
    def waits(self) -> Array:
        waits: Array = self.breaks[self.timeline.blocks[self.breaks]]
        return waits

    def after(self, calls: Array, places: Array) -> Array:
        """Which work follows one of these calls, or was launched by one."""
        own = self.call[places]
        previous = self.call[np.maximum(places - 1, 0)]
        has_one = np.searchsorted(calls, own, "right") > np.searchsorted(calls, previous)
        parted: Array = has_one & (own != previous)
        return parted

    @cached_property
    def reach(self) -> Array:
        """For each place, when the GPU had finished that work and all before it."""
        ends: Array = np.maximum.accumulate(self.timeline.work.end[self.ops])
        return ends


def _placing_calls(timeline: Timeline, launched: Array) -> Array:
    """Each one's call or, where the profiler missed that, the last before it in its stream."""
    calls = timeline.launcher[launched]
    if (calls == NONE).any():
        for _, at in groups(timeline.work.stream[launched]):
            known = np.where(calls[at] != NONE, np.arange(len(at)), 0)
            calls[at] = calls[at][np.maximum.accumulate(known)]
    return calls
