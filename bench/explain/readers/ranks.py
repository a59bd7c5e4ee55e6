"""Joins the profiles in a folder, one for each rank, into one timeline."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.errors import UsageError
from bench.explain.readers.opening import file_name, open_profile
from bench.explain.readers.other_formats import NotAProfileError
from bench.explain.readers.timeline import EVERY_THREAD, Calls, Gpu, Ranges, Timeline, Work
from bench.formatting import listed
from bench.model.plan import Array
from bench.records.file_kinds import TIMELINES

MAX_FILES = 1024
_ENDINGS = (".json", ".json.gz", ".sqlite", ".nsys-rep", ".qdrep")
_RANK_IN_NAME = re.compile(r"(?i)rank[-_ ]?(\d{1,6})")
# Readers number threads below this.
_THREAD_BITS = 48


def open_ranks(folder: Path) -> Timeline:
    found: dict[Path, Timeline] = {}
    skipped = []
    for path in _files_in(folder):
        try:
            found[path] = open_profile(path)
        except NotAProfileError:
            skipped.append(file_name(path))
    if not found:
        raise UsageError(f"{folder} is a folder with no profile in it. Give {TIMELINES}.")
    if len({each.profiler for each in found.values()}) > 1:
        raise UsageError(f"{folder} holds profiles of two profilers. Name one file in it.")
    _name_ranks(found)
    return _joined(found, skipped)


def _files_in(folder: Path) -> list[Path]:
    try:
        paths = {path for path in folder.iterdir() if not path.name.startswith(".")}
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from error
    # A report and its export are one profile, and so are a trace and its compressed copy.
    chosen = [
        path
        for path in paths
        if path.name.lower().endswith(_ENDINGS)
        and path.is_file()
        and not {path.with_suffix(".sqlite"), path.with_suffix("")} & (paths - {path})
    ]
    if len(chosen) > MAX_FILES:
        raise UsageError(f"{folder} holds {len(chosen):,} profiles; the limit is {MAX_FILES:,}.")
    return sorted(chosen, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))


def _name_ranks(found: dict[Path, Timeline]) -> None:
    """A file that does not record its rank may have it in its name."""
    holders: dict[int, Path] = {}
    for path, timeline in found.items():
        processes, named = np.unique(timeline.work.process), _RANK_IN_NAME.search(path.name)
        if named and not timeline.ranks and len(processes) == 1:
            timeline.ranks = {int(processes[0]): int(named[1])}
        for rank in timeline.ranks.values():
            if holders.setdefault(rank, path) != path:
                both = listed([holders[rank].name, path.name])
                raise UsageError(
                    f"{both} are both of rank {rank}. Keep one profile of each rank in "
                    f"{path.parent}, or name one file."
                )


def _joined(found: dict[Path, Timeline], skipped: list[str]) -> Timeline:
    parts = list(found.values())
    devices = _distinct([each.work.device for each in parts])
    processes = _distinct([np.concatenate([x.process for x in each.tables]) for each in parts])
    gpus, ranks, counters = dict[int, Gpu](), dict[int, int](), []
    for number, (path, part) in enumerate(found.items()):
        device, process = devices[number], processes[number]
        # Ranks on different hosts share no clock, so the work of each starts at the same time.
        # That time is not zero, which stands for a time that the profiler missed.
        shift = 1 - int(part.work.start[0])
        for events in part.tables:
            events.move(shift)
            events.process = _translated(events.process, process)
        for events in (part.calls, part.ranges, part.operators):
            own = events.thread.astype(np.int64) + (number << _THREAD_BITS)
            events.thread = np.where(events.thread == EVERY_THREAD, EVERY_THREAD, own)
        part.work.device = _translated(part.work.device, device)
        gpus |= {device[at]: gpu._replace(file=file_name(path)) for at, gpu in part.gpus.items()}
        ranks |= {process[at]: rank for at, rank in part.ranks.items()}
        counters += [
            each._replace(device=device[each.device], times=each.times + shift)
            for each in part.counters
            if each.device in device
        ]
    work, calls, ranges, operators = zip(*(each.tables for each in parts), strict=True)
    tables = Work.joined(work), Calls.joined(calls), Ranges.joined(ranges)
    joined = Timeline(parts[0].profiler, *tables, gpus, ranks, counters, Ranges.joined(operators))
    joined.stack_events = sum(each.stack_events for each in parts)
    joined.skipped_files = skipped
    joined.untimed += sum(each.untimed for each in parts)
    joined.clock_lead_ns = max((each.clock_lead_ns for each in [joined, *parts]), key=abs)
    return joined


def _distinct(columns: Sequence[Array]) -> list[dict[int, int]]:
    """Map each file's numbers to new ones. They stay as they are unless two files share one."""
    used = [np.unique(column).tolist() for column in columns]
    if sum(map(len, used)) == len(set().union(*used)):
        return [{number: number for number in each} for each in used]
    numbers = iter(range(sum(map(len, used))))
    return [{number: next(numbers) for number in each} for each in used]


def _translated(column: Array, numbers: dict[int, int]) -> Array:
    translated: Array = np.array([*numbers.values()])[np.searchsorted([*numbers], column)]
    return translated
