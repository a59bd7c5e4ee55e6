"""A timeline from the Chrome trace JSON that the PyTorch profiler exports."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from bench.errors import UsageError
from bench.explain.readers.arrays import groups, numbered
from bench.explain.readers.kernel_kinds import operation_in
from bench.explain.readers.other_formats import NotAProfileError
from bench.explain.readers.timeline import (
    EVERY_THREAD,
    GRID_SHIFTS,
    NONE,
    OTHER_WORK,
    Calls,
    Gpu,
    Kind,
    Ranges,
    Timeline,
    Work,
)
from bench.model.plan import Array

# In lower case. Those without a prefix are from before PyTorch 1.13.
_KINDS = {"kernel": Kind.KERNEL} | {
    f"{prefix}{name}": kind
    for name, kind in (("memcpy", Kind.COPY), ("memset", Kind.MEMSET))
    for prefix in ("", "gpu_")
}
_CALLS = ("runtime", "cuda_runtime", "cuda_driver")
_ANNOTATION, _OPERATORS = "user_annotation", ("operator", "cpu_op")
# Old traces file their annotations among the operators.
_OLD_ANNOTATION = re.compile(r"ProfilerStep#|Optimizer\.\w+#|enumerate\(DataLoader\)|nccl:|## ")
_MAX_NS = 2**62
# So few Python calls slow no program.
_STRAY_FRAMES = 20

# Versions of the profiler write invalid JSON, which these patterns mend.
_BARE_WORD = re.compile(r"(?<=[:,\[])(\s*)(?:N/A|-?(?:nan|NaN|inf|Infinity))(?=\s*[,}\]])")
_VALID_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_ESCAPE = re.compile(rf"({_VALID_ESCAPE})|\\")
_VALID_STRING = re.compile(rf'(?:[^"\\]++|{_VALID_ESCAPE})*+')
_CONTROL = dict.fromkeys(range(32), " ")
# An event's name may hold any source text, but "pid" always follows it. Any other string ends
# where the next key begins or its object closes.
_EVENT_NAME = r'("cat": ?"\w*", *"name": ?")((?:(?!"ph":).){0,20000}?)(?=", *"pid":)'
_OTHER_STRING = r'("(?!cat": ?"\w*", *"name")[^"]{1,80}": ?")(.{0,20000}?)(?=" *(?:, *"[^"]*":|\}))'
_STRING = re.compile(f"{_EVENT_NAME}|{_OTHER_STRING}")

_Id = int | str | None


class _Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: _Id = None
    pid: _Id | float = None
    tid: _Id | float = None
    # Microseconds since the epoch, with a fraction, are more digits than a float holds.
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Arguments(Struct, gc=False):
    correlation: int | None = None
    device: _Id = None
    stream: _Id = None
    grid: Any = None
    collective: Any = msgspec.field(default=None, name="Collective name")
    graph_node: _Id = msgspec.field(default=None, name="graph node id")


class _Device(Struct):
    id: int | None = None
    name: str | None = None
    major: int | None = msgspec.field(default=None, name="computeMajor")
    minor: int | None = msgspec.field(default=None, name="computeMinor")


class _Distributed(Struct):
    rank: int | None = None


class _Trace(Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[_Device] | None = None
    distributed_info: _Distributed | None = None


_Detailed = list[tuple[_Event, _Arguments]]


def read_trace(data: bytes, path: Path) -> Timeline:
    try:
        return _timeline(_decoded(data))
    except (msgspec.ValidationError, ArithmeticError, ValueError, RecursionError) as error:
        if type(error) is msgspec.DecodeError:
            raise UsageError(f"{path} is damaged or cut short: {error}") from error
        # Any other error is about one event, in a file that is a trace.
        kind = NotAProfileError if "`traceEvents`" in str(error) else UsageError
        raise kind(f"{path} is not a trace of the PyTorch profiler: {error}") from error


def _decoded(data: bytes) -> _Trace:
    decoder = msgspec.json.Decoder(_Trace | list[_Event], strict=False)
    for text in _repairs(data):
        try:
            found = decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            failure = error
        else:
            return found if isinstance(found, _Trace) else _Trace(found)
    raise failure


def _repairs(data: bytes) -> Iterator[bytes | str]:
    """Yield the text as it is, and then more and more mended. The later repairs take longer."""
    yield data
    text = data.decode("utf-8-sig", "replace").translate(_CONTROL)
    text = _BARE_WORD.sub(r"\1null", text)
    yield _with_backslashes_escaped(text)
    # No repair helps a file that is cut short.
    if text.rstrip().endswith(("}", "]")):
        yield _with_backslashes_escaped(_STRING.sub(_with_quotes_escaped, text))


def _with_backslashes_escaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1] or r"\\", text)


def _with_quotes_escaped(found: re.Match[str]) -> str:
    opening, value = found.group(1, 2) if found[1] else found.group(3, 4)
    return found[0] if _VALID_STRING.fullmatch(value) else opening + json.dumps(value)[1:-1]


def _timeline(trace: _Trace) -> Timeline:
    by_category = defaultdict(list)
    for event in trace.trace_events:
        if event.ph == "X" and event.cat and event.ts is not None:
            by_category[event.cat.lower()].append(event)
    decode = msgspec.json.Decoder(_Arguments | None, strict=False).decode

    def detailed(categories: Iterable[str]) -> _Detailed:
        events = (event for category in categories for event in by_category[category])
        return [(event, decode(event.args) or _Arguments()) for event in events]

    annotations, operators = by_category[_ANNOTATION], list[_Event]()
    is_old = not annotations
    for event in (event for category in _OPERATORS for event in by_category[category]):
        is_annotation = is_old and _OLD_ANNOTATION.match(str(event.name))
        (annotations if is_annotation else operators).append(event)
    threads: dict[tuple[str, str], int] = defaultdict(count().__next__)

    def on_host(events: list[_Event]) -> dict[str, Any]:
        name, names = numbered(str(event.name) for event in events)
        process = _column(_number(event.pid) for event in events)
        thread = _column(threads[str(event.pid), str(event.tid)] for event in events)
        return _times(events) | {"process": process, "name": name, "names": names, "thread": thread}

    made = detailed(_CALLS)
    correlations = _column(details.correlation or 0 for _, details in made)
    calls = Calls(**on_host([event for event, _ in made]), correlation=correlations)
    ranges = Ranges(**on_host(annotations))
    # Autograd launches a step's backward kernels from a thread of its own.
    ranges.thread[ranges.is_named(lambda name: name.startswith("ProfilerStep"))] = EVERY_THREAD
    stacks = len(by_category["python_function"])
    work = _work(detailed(_KINDS), calls)

    gpus = {}
    for at, each in enumerate(trace.device_properties or ()):
        architecture = 10 * each.major + (each.minor or 0) if each.major else None
        gpus[at if each.id is None else each.id] = Gpu(each.name or None, architecture)
    rank = trace.distributed_info.rank if trace.distributed_info else None
    owners = np.unique(work.process).tolist()
    return Timeline(
        *("PyTorch profiler", work, calls, ranges, gpus),
        operators=Ranges(**on_host(operators)),
        stack_events=stacks if stacks > _STRAY_FRAMES else 0,
        ranks={owners[0]: rank} if rank is not None and len(owners) == 1 else {},
    )


def _work(ran: _Detailed, calls: Calls) -> Work:
    """A row's pid is its device, and its tid its stream, where its arguments do not say."""
    kinds = _column(_KINDS[str(event.cat).lower()] for event, _ in ran)
    name, names = numbered(
        OTHER_WORK.get(_KINDS[str(event.cat).lower()], str(event.name)) for event, _ in ran
    )
    devices = _column(_number(e.pid if more.device is None else more.device) for e, more in ran)
    correlations = _column(details.correlation or 0 for _, details in ran)
    return Work(
        **_times([event for event, _ in ran]),
        process=_owners(devices, correlations, calls),
        name=name,
        names=names,
        kind=kinds,
        device=devices,
        stream=_column(_number(e.tid if more.stream is None else more.stream) for e, more in ran),
        correlation=correlations,
        grid=_column(_grid(details.grid) for _, details in ran),
        in_graph=np.array([_number(details.graph_node) > 0 for _, details in ran], bool),
        operation=_column(
            operation_in(str(more.collective)) if more.collective else NONE for _, more in ran
        ),
        pageable=(kinds == Kind.COPY) & np.array(["Pageable" in str(e.name) for e, _ in ran], bool),
        to_host=(kinds == Kind.COPY) & np.array(["DtoH" in str(e.name) for e, _ in ran], bool),
    )


def _grid(sides: Any) -> int:
    match sides:
        case [int(x), int(y), int(z)]:
            return (x + (y << GRID_SHIFTS[0]) + (z << GRID_SHIFTS[1])) % 2**63
    return 0


def _owners(devices: Array, correlations: Array, calls: Calls) -> Array:
    """Find the process that launched each piece of work, or else the one that uses its device."""
    processes = np.unique(calls.process).tolist()
    if len(processes) <= 1:
        return np.full(len(devices), processes[0] if processes else NONE)
    pairs = set(zip(calls.correlation.tolist(), calls.process.tolist(), strict=True))
    callers, claims = dict(pairs), Counter(correlation for correlation, _ in pairs)
    owners = _column(callers[each] if claims[each] == 1 else NONE for each in correlations.tolist())
    for _, at in groups(devices):
        for process, _ in Counter(owners[at][owners[at] != NONE].tolist()).most_common(1):
            owners[at[owners[at] == NONE]] = process
    return owners


def _times(events: list[_Event]) -> dict[str, Array]:
    """Times are microseconds, whatever `displayTimeUnit` says."""
    start = _column(map(_nanoseconds, (event.ts for event in events)))
    # A negative duration can arrive as an unsigned one.
    lengths = (
        -1 if (each.dur or 0) > _MAX_NS // 1000 else _nanoseconds(each.dur) for each in events
    )
    return {"start": start, "end": start + _column(lengths)}


def _nanoseconds(microseconds: Decimal | None) -> int:
    exact = 1000 * (microseconds or Decimal(0))
    if not abs(exact) < _MAX_NS:
        raise ValueError(f"a time of {microseconds} µs is out of range")
    return round(exact)


def _number(label: _Id | float) -> int:
    """Read the number in a label, which may be a text such as "stream 7"."""
    if isinstance(label, int):
        return label
    digits = re.search(r"\d{1,18}", str(label))
    return int(digits[0]) if digits else NONE


def _column(values: Iterable[int]) -> Array:
    return np.fromiter(values, np.int64)
