"""One model of a profile, whichever profiler wrote it: columns of events, with times in ns."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.explain.readers.api_calls import Role, plain_name, role_of
from bench.explain.readers.arrays import (
    Intervals,
    groups,
    numbered,
    ordering,
    paired_groups,
    subgroups,
)
from bench.explain.readers.kernel_kinds import is_collective, operation_in
from bench.model.plan import Array

Profiler = Literal["Nsight Systems", "PyTorch profiler"]
NONE = -1
# In a range's `thread`: it holds the launches of every thread of its process.
EVERY_THREAD = -2
# What PyTorch appends to make each range's name unique.
_SERIAL = re.compile(r"(?<=^ProfilerStep)#\d+$|, (?:op_id|seq|stashed seq|sizes) = .*", re.DOTALL)
_OPERATOR = re.compile(r"\w+::")
_LOADER = re.compile(r"(?i)loader|data.?load|load.?(data|batch)|next.?batch")
# A clock that has run this long does not read zero.
_LONG_RUNNING_NS = 10**12
# Under dependent launch, a kernel may end a little after the next one on its stream.
_OUT_OF_ORDER_NS = 100_000
# A record is judged by so many before it and after it.
_NEIGHBOURS = 7
# The host's clock may be milliseconds from the GPU's, and a sync may be for other work.
_OUTLASTS_A_SYNC_NS = 100_000_000
# Older profilers round their times to this.
_ROUNDING_NS = 1_000
# A grid is held as one number: x, plus y and z shifted by so many bits.
GRID_SHIFTS = 31, 47
# The most and the fewest launches by which the two clocks are compared.
_CLOCK_SAMPLE, _LEAST_LAUNCHES = 200_000, 5
# A longer gap is more than the boundary between two queued kernels.
_IDLE_NS = 5_000
# How long after its call returns a kernel starts on an idle GPU, and how much that varies.
_USUAL_LAG_NS, _JITTER_NS = 2_000, 10_000


class Kind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    # A whole replay, under graph-level tracing.
    GRAPH = 3


# Readers give these names to work that is no kernel.
OTHER_WORK = {Kind.COPY: "a copy", Kind.MEMSET: "a memset", Kind.GRAPH: "a graph"}


@dataclass
class _Events:
    start: Array
    end: Array
    process: Array
    # An index into `names`.
    name: Array
    names: list[str] = field(default_factory=list, kw_only=True)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Array | slice) -> Self:
        if not isinstance(chosen, slice) and chosen.dtype == bool and chosen.all():
            return self
        columns = {key: getattr(self, key)[chosen] for key in self._columns()}
        return type(self)(**columns, names=self.names)

    @classmethod
    def _columns(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "names"]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        columns = {key: np.concatenate([getattr(p, key) for p in filled]) for key in cls._columns()}
        firsts = np.cumsum([0, *(len(part.names) for part in filled[:-1])])
        columns["name"] = columns["name"] + np.repeat(firsts, list(map(len, filled)))
        return cls(**columns, names=[name for part in filled for name in part.names]).renamed(str)

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Change every name, and merge those that become equal."""
        places, names = numbered(map(rename, self.names))
        return replace(self, name=places[self.name], names=names)

    def move(self, time: int) -> None:
        self.start, self.end = self.start + time, self.end + time

    def name_of(self, index: int) -> str:
        return self.names[int(self.name[index])]

    def is_named(self, matches: Callable[[str], object]) -> Array:
        return np.array([bool(matches(name)) for name in self.names], bool)[self.name]

    def overlap(self, others: Self, column: str) -> Array:
        """Return how long each event ran beside any of the others that match it in a column."""
        times = np.zeros(len(self), np.int64)
        for own, beside in paired_groups(getattr(self, column), getattr(others, column)):
            times[own] = others[beside].union.covered(self.start[own], self.end[own])
        return times

    @cached_property
    def duration(self) -> Array:
        lengths: Array = self.end - self.start
        return lengths

    @cached_property
    def union(self) -> Intervals:
        return Intervals(self.start, self.end)


@dataclass
class Work(_Events):
    """What ran on a GPU."""

    kind: Array
    device: Array
    stream: Array
    correlation: Array
    # A kernel's grid, or 0 if that is unknown. For a whole replay, this holds its graph.
    grid: Array
    in_graph: Array
    # Whether one side of a copy is pageable host memory.
    pageable: Array
    # Whether a copy goes from the GPU to the host.
    to_host: Array
    # A collective's place in OPERATIONS. Readers give NONE unless the profile says.
    operation: Array

    @property
    def blocks(self) -> Array:
        """The blocks in each kernel's grid, or 0 if that is unknown."""
        y_shift, z_shift = GRID_SHIFTS
        grid = self.grid.astype(np.int64)
        x, y, z = grid % 2**y_shift, grid % 2**z_shift >> y_shift, grid >> z_shift
        counts: Array = x * np.maximum(y, 1) * np.maximum(z, 1)
        return counts


@dataclass
class Calls(_Events):
    thread: Array
    correlation: Array


@dataclass
class Ranges(_Events):
    thread: Array

    @property
    def outermost(self) -> Self:
        """The ranges in order, without those that start inside another."""
        ordered = self[np.lexsort((-self.end, self.start))]
        reach = np.append(ordered.start[:1], np.maximum.accumulate(ordered.end)[:-1])
        # Rounded times can make a range overlap the one before it a little.
        return ordered[ordered.start + np.minimum(_ROUNDING_NS, ordered.duration // 2) >= reach]


class Gpu(NamedTuple):
    name: str | None = None
    # Its compute capability, such as 86 for 8.6.
    architecture: int | None = None
    # In a folder of ranks, the file that it is from.
    file: str | None = None


class Counter(NamedTuple):
    """Samples of one NVLink metric."""

    device: int
    name: str
    times: Array
    values: Array


@dataclass
class Timeline:
    """A whole profile. Its work and its calls are in order of their starts."""

    profiler: Profiler
    work: Work
    calls: Calls
    ranges: Ranges
    gpus: dict[int, Gpu] = field(default_factory=dict)
    # Each process's rank, where the profile says.
    ranks: dict[int, int] = field(default_factory=dict)
    counters: list[Counter] = field(default_factory=list)
    # The framework's own operators, such as aten::linear.
    operators: Ranges = field(default_factory=lambda: Ranges(*np.zeros((5, 0), np.int64)))
    # How many Python calls the profiler recorded.
    stack_events: int = 0
    # A folder's other files that could have been a profile.
    skipped_files: list[str] = field(default_factory=list)
    # After --range, the stretch of the profile that each piece of work lies in. What happened
    # between two stretches is left out.
    stretch: Array | None = None

    def __post_init__(self) -> None:
        np.maximum(self.calls.end, self.calls.start, out=self.calls.end)
        calls = self.calls = self.calls[ordering(self.calls.start)].renamed(plain_name)
        self.roles: Array = np.array(list(map(role_of, calls.names)), np.int8)[calls.name]
        launcher = _launchers(self.work, calls)
        untimed = _mend_missed_times(self.work)
        untimed |= _mend_impossible_times(self.work, calls, launcher, self.roles == Role.SYNC)
        self.untimed = int(np.count_nonzero(untimed))
        order = ordering(self.work.start)
        work = self.work = self.work[order]
        # For each piece of work, the call that launched it, or NONE.
        self.launcher = launcher[order]
        # Reports keep Nsight Systems' own axis. PyTorch's clock can start at the epoch.
        is_native = self.profiler == "Nsight Systems" or not len(work)
        self.origin = 0 if is_native else int(work.start[0])
        self.gpus = {gpu: self.gpus.get(gpu, Gpu()) for gpu, _ in groups(work.device)}

        ranges = self.ranges = self.ranges.renamed(tidied_range_name)
        if not len(self.operators) and any(name.startswith("aten::") for name in ranges.names):
            # Under emit_nvtx, PyTorch's operators come as ranges.
            self.operators = ranges[np.flatnonzero(ranges.is_named(_OPERATOR.match))]
        by_name = [operation_in(each) if is_collective(each) else NONE for each in work.names]
        named = np.array(by_name, np.int8)[work.name]
        work.operation = np.where((named == NONE) | (work.operation == NONE), named, work.operation)

        linked = self.launcher != NONE
        work.in_graph[linked] |= self.roles[self.launcher[linked]] == Role.GRAPH_LAUNCH
        # The driver stages pageable memory, and may wait for the stream, whatever the call's name.
        self.roles[self.launcher[linked & work.pageable & ~work.in_graph]] = Role.BLOCKING_COPY
        # Which calls can make the host wait for the GPU.
        self.blocks: Array = np.isin(self.roles, (Role.SYNC, Role.BLOCKING_COPY, Role.FREE))
        self.clock_lead_ns = _clock_lead(work[:_CLOCK_SAMPLE], calls, self.launcher[:_CLOCK_SAMPLE])
        for events in (calls, ranges, self.operators) if self.clock_lead_ns else ():
            events.move(self.clock_lead_ns)

    @property
    def tables(self) -> tuple[Work, Calls, Ranges, Ranges]:
        return self.work, self.calls, self.ranges, self.operators

    @property
    def launches(self) -> Array:
        """For each call, whether it launched work."""
        return np.bincount(self.launcher + 1, minlength=len(self.calls) + 1)[1:] > 0

    @property
    def loaders(self) -> Ranges:
        """The ranges that are named as a data loader."""
        return self.ranges[self.ranges.is_named(_LOADER.search)]

    def by_process(self) -> Iterator[tuple[int, Self]]:
        """Each process that ran work, as if it had been profiled alone."""
        calls, ranges = dict(groups(self.calls.process)), dict(groups(self.ranges.process))
        for process, ran in groups(self.work.process):
            yield process, self.part(ran, calls.get(process, ran[:0]), ranges.get(process, ran[:0]))

    def part(self, ran: Array, made: Array, ranges: Array) -> Self:
        """Keep the work, calls and ranges at these ascending indices, with every launch's call."""
        own = copy.copy(self)
        own.work, own.calls, own.ranges = self.work[ran], self.calls[made], self.ranges[ranges]
        own.roles, own.blocks = self.roles[made], self.blocks[made]
        own.stretch = None if self.stretch is None else self.stretch[ran]
        launcher = self.launcher[ran]
        own.launcher = np.where(launcher == NONE, NONE, np.searchsorted(made, launcher))
        return own


def tidied_range_name(name: str) -> str:
    return _SERIAL.sub("", name)


def _mend_missed_times(work: Work) -> Array:
    """CUPTI writes zeros for times that it missed. Such work is counted, and takes no time."""
    unended, unstarted = work.end < work.start, work.start == 0
    if unstarted.any() and not unstarted.all():
        first = work.start[~unstarted].min()
        unstarted &= (work.end == 0) | (first > _LONG_RUNNING_NS)
        work.start[unstarted] = first
    else:
        unstarted[:] = False
    untimed: Array = unended | unstarted
    work.end[untimed] = work.start[untimed]
    return untimed


def _mend_impossible_times(work: Work, calls: Calls, launcher: Array, is_sync: Array) -> Array:
    """A stream runs a thread's launches in order, so a few records cannot be far out of order.

    Such work is put back in its place, and takes no time.
    """
    impossible = np.zeros(len(work), bool)
    syncs = calls[np.flatnonzero(is_sync)]
    known, thread = np.flatnonzero(launcher != NONE), np.append(calls.thread, 0)[launcher]
    for own in subgroups(known, work.device, work.stream, thread):
        at = own[ordering(launcher[own])]
        start, end, made = work.start[at], work.end[at], launcher[at]
        # Nothing follows the last launch but the thread's last sync.
        last = end[made == made[-1]].max()
        synced = syncs.end[(syncs.thread == thread[at[0]]) & (syncs.start > calls.start[made[-1]])]
        if len(synced) and last > synced.max() + _OUTLASTS_A_SYNC_NS:
            last = synced.max()
        elif min(np.diff(each).min(initial=0) for each in (start, end)) >= -_OUT_OF_ORDER_NS:
            continue
        # The nodes of one replay run in any order, so each is held to the launches around it.
        first, stop = (np.searchsorted(made, made, side) for side in ("left", "right"))
        earlier = _medians(np.append(np.full(_NEIGHBOURS, start[0]), start))[first]
        later = _medians(np.append(end, np.full(_NEIGHBOURS, last)))[stop]
        is_wrong = (start < earlier - _OUT_OF_ORDER_NS) & (first > 0)
        is_wrong |= end > later + _OUT_OF_ORDER_NS
        place = np.maximum.accumulate(np.where(is_wrong, start[0], end))[is_wrong]
        work.start[at[is_wrong]] = work.end[at[is_wrong]] = place
        impossible[at[is_wrong]] = True
    return impossible


def _medians(times: Array) -> Array:
    """The median of the times from each place onwards. A few wrong ones do not move it."""
    return np.sort(sliding_window_view(times, _NEIGHBOURS))[:, _NEIGHBOURS // 2]


def _clock_lead(work: Work, calls: Calls, launcher: Array) -> int:
    """Return how far the GPU's clock is ahead of the host's, or zero unless the launches show it.

    A launch that finds the GPU idle starts a few microseconds after its call. If many such launches
    start the same, much longer time after their calls, or before them, then the clocks are apart.
    """
    is_launch = (launcher != NONE) & (work.kind == Kind.KERNEL) & ~work.in_graph
    at = 1 + np.flatnonzero(is_launch[1:])
    made, start = calls[launcher[at]], work.start[at]
    after_idle = start - np.maximum.accumulate(work.end)[at - 1] > _IDLE_NS
    if np.count_nonzero(after_idle) < _LEAST_LAUNCHES:
        return 0
    lags = start - made.end
    shortest = int(np.percentile(lags[after_idle], 10))
    if np.mean((start < made.start)[after_idle]) > 0.1:
        return shortest - _USUAL_LAG_NS
    # Work that waits in a queue also starts late, but not always by the same time.
    is_steady = np.mean(lags[after_idle] < shortest + _JITTER_NS) > 0.4
    is_least = not (lags < shortest - _JITTER_NS).any()
    return shortest - _USUAL_LAG_NS if shortest > _JITTER_NS and is_steady and is_least else 0


def _launchers(work: Work, calls: Calls) -> Array:
    """Correlation ids repeat across processes. Where calls share one, the outermost is taken."""
    found = np.full(len(work), NONE, np.int64)
    for launched, own in paired_groups(work.process, calls.process):
        own = own[ordering(calls.correlation[own])]
        ids, wanted = calls.correlation[own], work.correlation[launched]
        at = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
        found[launched] = np.where((ids[at] == wanted) & (wanted > 0), own[at], NONE)
    return found
