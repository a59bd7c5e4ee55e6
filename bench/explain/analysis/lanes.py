"""The work of one process on one GPU, in the order in which the host launched it."""

import re
from functools import cached_property

import numpy as np

from bench.explain.analysis.gaps import in_launching_operator
from bench.explain.analysis.repeats import Pattern, find_patterns
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import Intervals, groups, ordering, renumbered, scrambled
from bench.explain.readers.timeline import EVERY_THREAD, NONE, Kind, Ranges, Timeline
from bench.model.plan import Array

_CHOOSES_A_TOKEN = re.compile(r"(?i)arg_?max|multinomial|(?<!up)(?<!down)(?<!grid_)sampl(e|ing)")
# So many small kernels may lie between the choice of a token and the wait for it.
_AFTER_A_TOKEN = 16


class Lane:
    """A place is an index into `ops`. A launch is a kernel outside graphs, or a whole replay.

    `beside` is the work that other threads, such as a loader, run on streams of their own.
    """

    def __init__(self, timeline: Timeline, launched: Array, beside: Array | None = None) -> None:
        self.timeline, self.beside = timeline, launched[:0] if beside is None else beside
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
        computes = self.is_kernel | self.in_graph
        self.launches = np.flatnonzero(computes & ~self.is_later_node)
        self.launch_stops = 1 + np.flatnonzero(computes & ~np.append(self.is_later_node[1:], False))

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
            symbols[self.in_graph[self.launches]] = len(self.timeline.work.names) + graphs
        return symbols

    @cached_property
    def waited(self) -> Array:
        """For each launch, whether the host waited for the GPU since the launch before."""
        waits = np.zeros(len(self.launches) + 1, bool)
        waits[np.searchsorted(self.call[self.launches], self.waits, "right")] = True
        return waits[:-1]

    @cached_property
    def token_ends(self) -> Array:
        """The launches that choose a token, for which the host then waits."""
        waits = np.searchsorted(self.call[self.launches], self.waits) - 1
        names = self.timeline.work.names if len(waits) else []
        choosing = [at for at, name in enumerate(names) if _CHOOSES_A_TOKEN.search(name)]
        chosen = np.flatnonzero(np.isin(self.symbols, choosing))
        following = np.append(waits, np.iinfo(np.int64).max)[np.searchsorted(waits, chosen)]
        is_last = np.diff(following, append=-1) != 0
        ends: Array = chosen[is_last & (following - chosen <= _AFTER_A_TOKEN)]
        return ends

    def tokens_in(self, starts: Array, stops: Array) -> int:
        """How many tokens a typical one of these slices of the launches produces."""
        before, until = (np.searchsorted(self.token_ends, at) for at in (starts, stops))
        return int(np.median(until - before))

    @cached_property
    def loading(self) -> Intervals:
        """When these threads were in a data loader."""
        loaders = self.timeline.loaders
        return loaders[np.isin(loaders.thread, self.threads)].union

    def patterns(self, chosen: Array | slice = slice(None)) -> list[Pattern]:
        """Find the patterns among the chosen launches. Their starts count within that choice."""
        made = self.made[self.launches[chosen]]
        pauses = np.diff(made, prepend=made[:1])
        ends_a_token = np.bincount(self.token_ends, minlength=len(self.launches))[chosen]
        return find_patterns(self.symbols[chosen], pauses, self.waited[chosen], ends_a_token)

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

    def pauses(self, places: Array) -> tuple[Array, Array, Array]:
        """Return each pause's start, its length without waits, and its part in the operator."""
        until, waits = self.made[places], self.timeline.calls[self.waits].union
        since = np.minimum(until, self.returned[np.maximum(places - 1, 0)])
        between = (until - since - waits.covered(since, until)) * self.has_calls
        in_operator = np.zeros(len(places), np.int64)
        at = np.flatnonzero(between)
        in_operator[at] = in_launching_operator(self.timeline, self.call[places[at]], since[at])[0]
        return since, between, np.minimum(in_operator, between)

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


def without_side_threads(whole: Lane, candidates: list[Ranges]) -> Lane:
    """A loader's thread, which has streams of its own, keeps its own pace.

    Its work would break up the main threads' pattern, and blur the end of each step.
    """
    if len(whole.threads) == 1:
        return whole
    work = whole.timeline.work
    stream, start = work.stream[whole.ops], work.start[whole.ops]
    computing = work.duration[whole.ops] * whole.is_kernel

    def weight(at: Array) -> tuple[int, int]:
        """The main stream is the one that threads share, or else has many and long kernels."""
        return len(np.unique(whole.thread[at])), len(at) * int(computing[at].sum())

    threads = np.unique(whole.thread[max((at for _, at in groups(stream)), key=weight)])
    # Threads that mark steps are main ones too, but a loader may have marks of its own.
    shared = [each for each in candidates if np.isin(each.thread, [*threads, EVERY_THREAD]).any()]
    marking = np.concatenate([threads, *(each.thread for each in shared or candidates)])
    main, is_beside = np.isin(whole.thread, marking), np.zeros(len(stream), bool)
    for _, at in groups(whole.thread):
        # A thread that does about as much as the main ones has steps of its own.
        is_minor = 2 * len(at) < main.sum() or 2 * computing[at].sum() < computing[main].sum()
        is_meanwhile = start[main].min() < np.median(start[at]) < start[main].max()
        is_beside[at] = is_minor and is_meanwhile and not np.isin(stream[at], stream[main]).any()
    if not is_beside.any():
        return whole
    return Lane(whole.timeline, np.sort(whole.ops[~is_beside]), np.sort(whole.ops[is_beside]))


def _placing_calls(timeline: Timeline, launched: Array) -> Array:
    """Find the call of each piece of work, or else the last call before it in its stream."""
    calls = timeline.launcher[launched]
    if (calls == NONE).any():
        for _, at in groups(timeline.work.stream[launched]):
            known = np.where(calls[at] != NONE, np.arange(len(at)), 0)
            calls[at] = calls[at][np.maximum.accumulate(known)]
    return calls
