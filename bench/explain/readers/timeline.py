"""One model of a profile, whichever profiler wrote it: columns of events, with times in ns."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.explain.readers.api_calls import Role, plain_name, role_of
from bench.explain.readers.arrays import Intervals, groups, merged_names, ordering, subgroups
from bench.explain.readers.clocks import gpu_clock_lead
from bench.explain.readers.collective_names import is_collective, operation_in
from bench.model.plan import Array

Profiler = Literal["Nsight Systems", "PyTorch profiler"]
NONE = -1
# In a range's `thread`: it holds the launches of every thread of its process.
EVERY_THREAD = -2
# What PyTorch appends to make each range's name unique.
_SERIAL = re.compile(r"(?<=^ProfilerStep)#\d+$|, (?:op_id|seq|stashed seq|sizes) = .*", re.DOTALL)
_OPERATOR = re.compile(r"\w+::")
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
# So many launches are enough to compare the two clocks.
_CLOCK_SAMPLE = 200_000


class Kind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    # A whole replay, under graph-level tracing.
    GRAPH = 3


@dataclass
class _Events:
    start: Array
    end: Array
    process: Array
    # An index into the timeline's list of such names.
    name: Array

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Array | slice) -> Self:
        if not isinstance(chosen, slice) and chosen.dtype == bool and chosen.all():
            return self
        return type(self)(**{each.name: getattr(self, each.name)[chosen] for each in fields(self)})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        names = (each.name for each in fields(cls))
        return cls(**{name: np.concatenate([getattr(p, name) for p in filled]) for name in names})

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

    @classmethod
    def none(cls) -> Self:
        return cls(*np.zeros((5, 0), np.int64))

    @property
    def outermost(self) -> Self:
        """The ranges in order, without those that start inside another."""
        ordered = self[np.lexsort((-self.end, self.start))]
        reach = np.append(ordered.start[:1], np.maximum.accumulate(ordered.end)[:-1])
        # Rounded times can make a range overlap the one before it a little.
        return ordered[ordered.start + np.minimum(_ROUNDING_NS, ordered.duration // 2) >= reach]


@dataclass(frozen=True)
class Counter:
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
    kernel_names: list[str]
    call_names: list[str]
    range_names: list[str]
    device_names: dict[int, str] = field(default_factory=dict)
    # Each process's rank, where the profile says.
    ranks: dict[int, int] = field(default_factory=dict)
    counters: list[Counter] = field(default_factory=list)
    # Each GPU's compute capability, such as 86 for 8.6, where the profile says.
    architectures: dict[int, int] = field(default_factory=dict)
    # The framework's own operators, such as aten::linear.
    operators: Ranges = field(default_factory=Ranges.none)
    operator_names: list[str] = field(default_factory=list)
    # How many Python calls the profiler recorded.
    stack_events: int = 0
    # A folder's file for each GPU, and its other files that could have been a profile.
    files: dict[int, str] = field(default_factory=dict)
    skipped_files: list[str] = field(default_factory=list)
    # After --range, the stretch of the profile that each piece of work lies in. What happened
    # between two stretches is left out.
    stretch: Array | None = None

    def __post_init__(self) -> None:
        np.maximum(self.calls.end, self.calls.start, out=self.calls.end)
        calls = self.calls = self.calls[ordering(self.calls.start)]
        calls.name, self.call_names = merged_names(calls.name, map(plain_name, self.call_names))
        self.roles: Array = np.array(list(map(role_of, self.call_names)), np.int8)[calls.name]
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

        tidied = map(tidied_range_name, self.range_names)
        self.ranges.name, self.range_names = merged_names(self.ranges.name, tidied)
        if not len(self.operators) and any(name.startswith("aten::") for name in self.range_names):
            # Under emit_nvtx, PyTorch's operators come as ranges.
            is_operator = np.array([bool(_OPERATOR.match(name)) for name in self.range_names])
            self.operators = self.ranges[np.flatnonzero(is_operator[self.ranges.name])]
            self.operator_names = self.range_names
        by_name = [
            operation_in(each) if is_collective(each) else NONE for each in self.kernel_names
        ]
        named = np.array(by_name, np.int8)[work.name]
        work.operation = np.where((named == NONE) | (work.operation == NONE), named, work.operation)

        linked = self.launcher != NONE
        work.in_graph[linked] |= self.roles[self.launcher[linked]] == Role.GRAPH_LAUNCH
        # The driver stages pageable memory, and may wait for the stream, whatever the call's name.
        self.roles[self.launcher[linked & work.pageable & ~work.in_graph]] = Role.BLOCKING_COPY
        # Which calls can make the host wait for the GPU.
        self.blocks: Array = np.isin(self.roles, (Role.SYNC, Role.BLOCKING_COPY, Role.FREE))
        self.clock_lead_ns = self._align_clocks()

    def _align_clocks(self) -> int:
        """Move the host's events onto the GPU's clock, and return how far."""
        work, calls = self.work[:_CLOCK_SAMPLE], self.calls
        launcher = self.launcher[:_CLOCK_SAMPLE]
        idle = work.start[1:] - np.maximum.accumulate(work.end)[:-1]
        at = np.flatnonzero(((launcher != NONE) & (work.kind == Kind.KERNEL) & ~work.in_graph)[1:])
        made = calls[launcher[at + 1]]
        if lead := gpu_clock_lead(made.start, made.end, work.start[at + 1], idle[at]):
            for events in (calls, self.ranges, self.operators):
                events.start, events.end = events.start + lead, events.end + lead
        return lead

    @cached_property
    def captures(self) -> Intervals:
        """When the host was capturing a graph."""
        begins, ends = (self.calls[self.roles == r] for r in (Role.BEGIN_CAPTURE, Role.END_CAPTURE))
        spans = [np.zeros((2, 0), np.int64)]
        for thread, at in groups(begins.thread):
            closed = ends.end[ends.thread == thread]
            following = np.searchsorted(closed, begins.start[at])
            is_closed = following < len(closed)
            spans.append(np.array([begins.start[at[is_closed]], closed[following[is_closed]]]))
        return Intervals(*np.concatenate(spans, axis=1))

    @property
    def launches(self) -> Array:
        """For each call, whether it launched work."""
        return np.bincount(self.launcher + 1, minlength=len(self.calls) + 1)[1:] > 0

    def by_process(self) -> Iterator[tuple[int, Self]]:
        """Each process that ran work, as if it had been profiled alone."""
        calls, ranges = dict(groups(self.calls.process)), dict(groups(self.ranges.process))
        for process, ran in groups(self.work.process):
            yield process, self.part(ran, calls.get(process, ran[:0]), ranges.get(process, ran[:0]))

    def part(self, ran: Array, made: Array, ranges: Array) -> Self:
        """The work, calls and ranges at these ascending indices. The calls hold their launches."""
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


def _launchers(work: Work, calls: Calls) -> Array:
    """Correlation ids repeat across processes. Where calls share one, the outermost is taken."""
    found = np.full(len(work), NONE, np.int64)
    calls_of = dict(groups(calls.process))
    for process, launched in groups(work.process):
        if process in calls_of:
            own = calls_of[process]
            own = own[ordering(calls.correlation[own])]
            ids, wanted = calls.correlation[own], work.correlation[launched]
            at = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
            found[launched] = np.where((ids[at] == wanted) & (wanted > 0), own[at], NONE)
    return found
