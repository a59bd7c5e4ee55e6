"""Cuts a timeline down to what --range and --skip-first leave of it."""

import re
from fnmatch import fnmatchcase

import numpy as np

from bench.errors import UsageError, unknown
from bench.explain.analysis.gaps import LAUNCHER_GAP_NS
from bench.explain.analysis.marks import general_name
from bench.explain.analysis.step_runs import Repeats
from bench.explain.readers.arrays import groups
from bench.explain.readers.timeline import NONE, Ranges, Timeline, tidied_range_name
from bench.formatting import counted, listed
from bench.kernel_names import clipped


def named_ranges(timeline: Timeline, wanted: str) -> Ranges:
    """Find ranges by their name as recorded or as shown, without its number, or by a glob."""
    if not len(timeline.ranges):
        raise UsageError(
            f"The profile has no ranges, so it has no '{wanted}'. Mark your code with NVTX or "
            "with torch.profiler.record_function, and record it again."
        )
    if tidied_range_name(wanted) != wanted:
        raise UsageError(
            f"PyTorch's serial numbers are not kept. Give --range '{tidied_range_name(wanted)}', "
            "and --skip-first N to leave out the first steps."
        )
    for matches in (
        lambda name: name == wanted,
        lambda name: wanted in (general_name(name), name.rstrip("0123456789").rstrip(" _#:-")),
        lambda name: wanted == re.split(r"[ _#:-]*\d", name, maxsplit=1)[0],
        lambda name: fnmatchcase(name, wanted),
    ):
        if (chosen := timeline.ranges.is_named(matches)).any():
            return timeline.ranges[chosen]
    known = timeline.ranges.renamed(general_name).names
    raise unknown("range", wanted, known, f"The profile has {listed(map(clipped, known))}.")


def within_ranges(timeline: Timeline, ranges: Ranges, wanted: str) -> Timeline:
    """Keep the work that any thread of their process launched during these ranges."""
    calls = timeline.calls
    # For each call, the stretch that it lies in.
    stretch, count = np.full(len(calls) + 1, NONE), 0
    for process, at in groups(ranges.process):
        spans, own = ranges[at].outermost, np.flatnonzero(calls.process == process)
        span = np.searchsorted(spans.start, calls.start[own], "right") - 1
        inside = (span >= 0) & (calls.start[own] < spans.end[span])
        # Two ranges are one stretch if the host did nothing between them but wait for the GPU.
        waits = calls[own[timeline.blocks[own]]].union
        since, until = spans.end[:-1], spans.start[1:]
        opens = np.append(True, until - since - waits.covered(since, until) > LAUNCHER_GAP_NS)
        opens = np.append(opens, True)
        opens[span[~inside & timeline.launches[own]] + 1] = True
        inside |= ~opens[span + 1]
        stretch[own[inside]] = count + np.cumsum(opens)[span[inside]]
        count += len(opens)
    ran = np.flatnonzero(stretch[timeline.launcher] != NONE)
    if not len(ran):
        raise UsageError(f"No GPU work was launched during the range '{wanted}'.")
    made = np.flatnonzero(stretch[:-1] != NONE)
    touching = ranges.union.covered(timeline.ranges.start, timeline.ranges.end) > 0
    part = timeline.part(ran, made, np.flatnonzero(touching))
    part.stretch = stretch[timeline.launcher[ran]]
    return part


def without_first(timeline: Timeline, steps: list[Repeats], count: int) -> Timeline:
    """Keep the timeline of each process from its step number `count` on, counting from 0."""
    if not steps:
        raise UsageError("--skip-first has no steps to skip: none is marked, and nothing repeats.")
    work, calls, ranges = timeline.work, timeline.calls, timeline.ranges
    # Work whose launch the profiler missed goes by its own start.
    called = np.append(calls.start, 0)[timeline.launcher]
    launched = np.where(timeline.launcher == NONE, work.start, called)
    keep_work, keep_calls, keep_ranges = (np.ones(len(x), bool) for x in (work, calls, ranges))
    for process in {each.lane.process for each in steps}:
        own = [each for each in steps if each.lane.process == process]
        main = max(own, key=lambda each: each.size)
        # A warm-up step launches other kernels than the rest, but carries the same mark.
        alike = [each for each in own if each is main or (main.marks and each.marks is main.marks)]
        firsts = np.sort(np.concatenate([each.places[0] for each in alike]))
        if count >= len(firsts):
            raise UsageError(
                f"--skip-first {count} leaves nothing: the profile has "
                f"{counted(len(firsts), 'step')}."
            )
        since = main.lane.made[firsts[count]]
        keep_work &= (work.process != process) | (launched >= since)
        keep_calls &= (calls.process != process) | (calls.start >= since)
        keep_ranges &= (ranges.process != process) | (ranges.end > since)
    return timeline.part(*map(np.flatnonzero, (keep_work, keep_calls, keep_ranges)))
