"""The repeating launch sequences that a graph could replace."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bench.explain.gaps import HOST_WORK_NS, LATE, LAUNCHER_GAP_NS, Gaps
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import groups, ordering, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, NONE, Kind, Timeline
from bench.explain.repeats import Pattern, find_patterns
from bench.explain.results import Blocker, BlockerKind, Candidate, Costs
from bench.explain.savings import LONE_KERNELS_A_GRAPH, Launched, estimate_saving
from bench.model.plan import Array

# In a repeat of threads that take turns.
_MOST_SWITCHES = 8
_NAMES_SHOWN, _REPEATS_SAMPLED = 5, 7


def find_candidates(timeline: Timeline, gaps: dict[int, Gaps], costs: Costs) -> list[Candidate]:
    """The most to gain first."""
    work, late = timeline.work, np.zeros(len(timeline.work), np.int64)
    for each in gaps.values():
        late[each.next_work] = each.duration * (each.cause == LATE)
    eager = np.flatnonzero(~work.in_graph)
    found = [
        lane.candidate(pattern, costs)
        for _, of_process in groups(work.process[eager])
        for _, of_device in groups(work.device[eager[of_process]])
        for lane in _lanes(timeline, eager[of_process[of_device]], late)
        for pattern in lane.patterns
    ]
    return sorted(found, key=lambda each: (-each.saving_high_ns, -each.kernels * each.repeats))


def _lanes(timeline: Timeline, launched: Array, late: Array) -> list["_Lane"]:
    """Threads that take turns, as forward and backward do, make one sequence. Others do not."""
    together = _Lane(timeline, launched, late)
    switches = np.count_nonzero(np.diff(together.thread))
    repeats = sum(len(pattern.starts) for pattern in together.patterns[:1])
    takes_turns = switches <= _MOST_SWITCHES * repeats and 2 * together.covered > len(
        together.kernels
    )
    if not switches or takes_turns:
        return [together]
    apart = [_Lane(timeline, np.sort(together.ops[at]), late) for _, at in groups(together.thread)]
    return apart if sum(lane.covered for lane in apart) > 0.9 * together.covered else [together]


class _Lane:
    """Work of one process on one device, in order of launch."""

    def __init__(self, timeline: Timeline, launched: Array, late: Array) -> None:
        self._timeline, self._late = timeline, late
        work, calls = timeline.work, timeline.calls
        self._process = int(work.process[launched[0]])
        placed = _placing_calls(timeline, launched)
        self._has_calls = bool(placed.max() != NONE)
        if self._has_calls:
            # Work that was launched before the profile began has no place in the order.
            launched, placed = launched[placed != NONE], placed[placed != NONE]
            order = ordering(placed)
            self.ops, self._call = launched[order], placed[order]
            self.thread = calls.thread[self._call]
            self._made, self._returned = calls.start[self._call], calls.end[self._call]
        else:
            self.ops, self._call, self.thread = launched, placed, placed
            self._made = self._returned = work.start[launched]
        self.threads = np.unique(self.thread[np.append(True, self.thread[1:] != self.thread[:-1])])
        self.kernels = np.flatnonzero(work.kind[self.ops] == Kind.KERNEL)

    @cached_property
    def patterns(self) -> list[Pattern]:
        made = self._made[self.kernels]
        waits = np.cumsum(self._after_wait)[self.kernels]
        symbols = self._timeline.work.name[self.ops[self.kernels]]
        return find_patterns(
            symbols, np.diff(made, prepend=made[:1]), np.diff(waits, prepend=0) > 0
        )

    @property
    def covered(self) -> int:
        return sum(pattern.length * len(pattern.starts) for pattern in self.patterns)

    def candidate(self, pattern: Pattern, costs: Costs) -> Candidate:
        timeline, work = self._timeline, self._timeline.work
        # By repeat, and by place in it.
        kernels = self.ops[self.kernels[pattern.starts[:, None] + np.arange(pattern.length)]]
        first, last = (self.kernels[pattern.starts + at] for at in (0, pattern.length - 1))
        launched = self._launched(pattern, first, last)
        low, likely, high = estimate_saving(launched, costs, timeline.profiler)
        example = kernels[len(kernels) // 2]
        return Candidate(
            kernels=pattern.length,
            repeats=len(kernels),
            process=None if self._process == NONE else self._process,
            device=int(work.device[example[0]]),
            streams=len(np.unique(work.stream[example])),
            first_kernels=[timeline.kernel_names[at] for at in work.name[example[:_NAMES_SHOWN]]],
            enclosing_range=self._enclosing_range(first, last),
            blockers=list(self._blockers(kernels, first, last)),
            start_ns=int(work.start[kernels[0]].min()) - timeline.origin,
            end_ns=int(work.end[kernels[-1]].max()) - timeline.origin,
            example_start_ns=int(work.start[example].min()) - timeline.origin,
            example_end_ns=int(work.end[example].max()) - timeline.origin,
            kernel_ns=int(work.duration[kernels].sum()),
            launch_idle_ns=int(launched.late.sum()),
            saving_low_ns=low,
            saving_likely_ns=likely,
            saving_high_ns=high,
        )

    @cached_property
    def _breaks(self) -> Array:
        """The calls of these threads, in this lane's time, that no capture could hold."""
        first, stop = self._call[0] + 1, self._call[-1] + 1
        special = first + np.flatnonzero(self._timeline.roles[first:stop] != Role.OTHER)
        own: Array = special[np.isin(self._timeline.calls.thread[special], self.threads)]
        return own

    @cached_property
    def _waits(self) -> Array:
        waits: Array = self._breaks[self._timeline.blocks[self._breaks]]
        return waits

    @cached_property
    def _after_wait(self) -> Array:
        return self._after(self._waits)

    def _after(self, calls: Array) -> Array:
        """Which work follows one of these calls. A blocking copy follows itself too."""
        previous = np.append(self._call[:1], self._call[:-1])
        parted: Array = np.searchsorted(calls, self._call, "right") > np.searchsorted(
            calls, previous
        )
        return parted

    @cached_property
    def _between(self) -> Array:
        """The host's time from one launch to the next, less its waits."""
        since = np.append(self._made[:1], self._returned[:-1])
        waits = self._timeline.calls[self._waits]
        lengths: Array = np.maximum(0, self._made - since - waits.union.covered(since, self._made))
        return lengths

    def _launched(self, pattern: Pattern, first: Array, last: Array) -> Launched:
        """The repeats, with any copies between those that follow each other."""
        follows = np.diff(pattern.starts) == pattern.length
        span = slice(first[0], last[-1] + 1)

        def marked(starts: Array, stops: Array) -> Array:
            return within_spans(starts - span.start, stops - span.start, span.stop - span.start)

        member = marked(first, np.append(np.where(follows, first[1:], last[:-1] + 1), span.stop))
        if pattern.length > 1:
            continues = marked(first + 1, last + 1)
        else:
            joins = follows & (np.arange(1, len(first)) % LONE_KERNELS_A_GRAPH != 0)
            continues = marked(first[:-1][joins] + 1, first[1:][joins] + 1)
            # Between turns of a loop, a longer pause is the program's own work.
            continues &= self._between[span] <= LAUNCHER_GAP_NS
        continues &= ~self._after(self._breaks)[span]
        opens = self._after_wait[span] | ~np.append(False, member[:-1])

        work, ops = self._timeline.work, self.ops[span]
        reach = np.maximum.accumulate(work.end[ops])
        advance = np.where(opens, work.duration[ops], np.diff(reach, prepend=reach[0]))
        # Work with no call of its own was launched in the host's time before the next.
        has_call = self._timeline.launcher[ops] != NONE
        call = (self._returned[span] - self._made[span]) * has_call
        late = np.minimum(self._late[ops], advance) * ~opens
        columns = call, self._between[span], advance, late, opens, continues & ~opens
        return Launched(*(columns if member.all() else (each[member] for each in columns)))

    def _blockers(self, kernels: Array, first: Array, last: Array) -> Iterator[Blocker]:
        timeline = self._timeline
        if kernels.shape[1] == 1:
            # A lone kernel is captured with its next launch.
            last = np.append(first[1:], last[-1])

        def repeat_of(positions: Array, starts: Array, stops: Array) -> Array:
            """NONE for what lies outside every repeat."""
            at = np.searchsorted(starts, positions) - 1
            return np.where((at >= 0) & (positions <= stops[at]), at, NONE)

        within = repeat_of(self._breaks, self._call[first], self._call[last])
        breaks, within = self._breaks[within != NONE], within[within != NONE]
        found = [
            Blocker(
                _BLOCKER_KINDS[Role(timeline.roles[breaks[at[0]]])],
                timeline.call_names[name],
                len(np.unique(within[at])),
            )
            for name, at in groups(timeline.calls.name[breaks])
        ]
        yield from sorted(found, key=lambda blocker: -blocker.repeats)
        pauses = repeat_of(np.flatnonzero(self._between > HOST_WORK_NS), first, last)
        paused = len(np.unique(pauses[pauses != NONE]))
        # In a few repeats it is the system's doing, or the profiler's.
        if self._has_calls and 2 * paused > len(first):
            yield Blocker("pause", "over 1 ms of host work", paused)
        grids = timeline.work.grid[kernels]
        if varied := int(np.count_nonzero((grids != grids[len(grids) // 2]).any(axis=1))):
            yield Blocker("grid", "other grid sizes", varied)

    def _enclosing_range(self, first: Array, last: Array) -> str | None:
        """The innermost around most repeats. Numbers that differ between them are shown as N."""
        ranges, names = self._timeline.ranges, list[str]()
        if not (len(ranges) and self._has_calls):
            return None
        own = ranges[
            (ranges.process == self._process)
            & np.isin(ranges.thread, [*self.threads, EVERY_THREAD])
        ]
        sampled = np.unique(np.linspace(0, len(first) - 1, _REPEATS_SAMPLED).astype(int))
        for start, end in zip(self._made[first[sampled]], self._made[last[sampled]], strict=True):
            around = np.flatnonzero((own.start <= start) & (own.end >= end))
            if len(around):
                innermost = around[own.duration[around].argmin()]
                names.append(self._timeline.range_names[own.name[innermost]])
        forms = [re.sub(r"\d+", "N", name) for name in names]
        for form, count in Counter(forms).most_common(1):
            if 2 * count >= len(sampled):
                alike = {name for name, each in zip(names, forms, strict=True) if each == form}
                return alike.pop() if len(alike) == 1 else form
        return None


_BLOCKER_KINDS: dict[Role, BlockerKind] = {
    Role.SYNC: "sync",
    Role.BLOCKING_COPY: "copy",
    Role.ALLOCATION: "allocation",
    Role.FREE: "allocation",
    Role.QUERY: "query",
    Role.GRAPH_LAUNCH: "graph launch",
}


def _placing_calls(timeline: Timeline, launched: Array) -> Array:
    """Each one's call or, where the profiler missed that, the last before it in its stream."""
    calls = timeline.launcher[launched]
    if (calls == NONE).any():
        for _, at in groups(timeline.work.stream[launched]):
            known = np.where(calls[at] != NONE, np.arange(len(at)), 0)
            calls[at] = calls[at][np.maximum.accumulate(known)]
    return calls
