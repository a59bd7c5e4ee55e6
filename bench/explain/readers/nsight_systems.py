"""A timeline from an Nsight Systems SQLite export."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.errors import UsageError
from bench.explain.readers.arrays import groups, merged_names, renumbered
from bench.explain.readers.export_tables import ExportTables
from bench.explain.readers.other_formats import NotAProfileError
from bench.explain.readers.timeline import (
    EVERY_THREAD,
    GRID_SHIFTS,
    NONE,
    Calls,
    Counter,
    Kind,
    Ranges,
    Timeline,
    Work,
)
from bench.model.plan import Array

_WORK_TABLES = {
    Kind.KERNEL: "CUPTI_ACTIVITY_KIND_KERNEL",
    Kind.COPY: "CUPTI_ACTIVITY_KIND_MEMCPY",
    Kind.MEMSET: "CUPTI_ACTIVITY_KIND_MEMSET",
    Kind.GRAPH: "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
}
_CALLS, _NVTX = "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
# A length has fewer digits than an end, and is therefore quicker to read.
_TIMES = {"start": '"start"', "end": 'coalesce("end" - "start", -1)'}
_STARTED = '"start" IS NOT NULL'
# A global id holds the thread in its low 24 bits, and the process in the next 24.
_ID_BITS, _ID_MASK = 24, 2**24 - 1
_PAGEABLE, _PINNED, _START_END_RANGE = 0, 1, 60
_UNNAMED = "(no name)"


def read_export(path: Path, shown: Path) -> Timeline:
    """Read the export at `path`. Messages name `shown`, which is the file that the user gave."""
    try:
        tables = ExportTables(path)
        _require_export(tables, shown)
        work = Work.joined([_work(tables, kind) for kind in Kind])
        calls = _calls(tables)
        if not (work.process != NONE).any() and len(owners := np.unique(calls.process)) == 1:
            work.process = np.full(len(work), owners[0])
        work.name, kernel_names = _named(tables, work.name)
        calls.name, call_names = _named(tables, calls.name)
        ranges, range_names = _ranges(tables)
        devices = _number_devices(tables, work)
        majors, minors = (
            _of_each_gpu(tables, devices, f"compute{part}", "INTEGER")
            for part in ("Major", "Minor")
        )
        return Timeline(
            *("Nsight Systems", work, calls, ranges, kernel_names, call_names, range_names),
            device_names=_of_each_gpu(tables, devices, "name", "TEXT"),
            architectures={gpu: 10 * major + minors.get(gpu, 0) for gpu, major in majors.items()},
            counters=list(_nvlink_counters(tables, devices)),
        )
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise UsageError(f"{shown} is damaged or cut short ({error}). Export it again.") from error


def _require_export(tables: ExportTables, shown: Path) -> None:
    if tables.has("StringTable") and tables.has("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"):
        raise UsageError(f"{shown} is from nvprof. Profile the program with Nsight Systems.")
    if not tables.has("StringIds") and not any(map(tables.has, _WORK_TABLES.values())):
        raise NotAProfileError(
            f"{shown} is a SQLite database, but not an export of Nsight Systems."
        )
    for table in (*_WORK_TABLES.values(), _CALLS):
        if tables.has(table) and not tables.has(table, "start", "end"):
            raise UsageError(f"{shown} lacks the start or end of each row in {table}.")


def _work(tables: ExportTables, kind: Kind) -> Work:
    table = _WORK_TABLES[kind]

    def either(*names: str, otherwise: int = 0) -> str:
        return tables.column(table, *names, otherwise=otherwise)

    has_grid, has_sides = tables.has(table, "gridX"), tables.has(table, "srcKind", "dstKind")
    y_shift, z_shift = GRID_SHIFTS
    grid = (
        f"{either('gridX')} + ({either('gridY')} << {y_shift}) + ({either('gridZ')} << {z_shift})"
    )
    process = f"coalesce((globalPid >> {_ID_BITS}) & {_ID_MASK}, {NONE})"
    is_node = f"{either('graphNodeId')} != 0" if tables.has(table, "graphNodeId") else "0"
    columns = tables.integers(
        table,
        _TIMES
        | {
            "process": process if tables.has(table, "globalPid") else str(NONE),
            "name": either("demangledName", "shortName", "mangledName", otherwise=NONE),
            "kind": str(kind.value),
            "device": either("deviceId"),
            "stream": either("streamId"),
            "correlation": either("correlationId"),
            "operation": str(NONE),
            "grid": grid if has_grid else either("graphId" if kind is Kind.GRAPH else ""),
            "in_graph": "1" if kind is Kind.GRAPH else is_node,
            "pageable": f"({_PAGEABLE} IN (srcKind, dstKind)) IS 1" if has_sides else "0",
            "to_host": f"(dstKind IN ({_PAGEABLE}, {_PINNED})) IS 1" if has_sides else "0",
        },
        _STARTED,
    )
    columns["end"] += columns["start"]
    flags = {name: columns[name].astype(bool) for name in ("in_graph", "pageable", "to_host")}
    small = {name: columns[name].astype(np.int32) for name in ("process", "device", "stream")}
    return Work(**columns | flags | small)


def _calls(tables: ExportTables) -> Calls:
    columns = tables.integers(
        _CALLS,
        _TIMES
        | {
            "thread": tables.column(_CALLS, "globalTid", otherwise=0),
            "name": tables.column(_CALLS, "nameId", otherwise=NONE),
            "correlation": tables.column(_CALLS, "correlationId", otherwise=0),
        },
        _STARTED,
    )
    columns["end"] += columns["start"]
    process, thread = _split_ids(columns.pop("thread"))
    return Calls(**columns, process=process, thread=thread)


def _split_ids(global_ids: Array) -> tuple[Array, Array]:
    """Threads keep their process's bits, so that two processes' threads are never equal."""
    ids = global_ids.astype(np.int64)
    return ((ids >> _ID_BITS) & _ID_MASK).astype(np.int32), ids & (2 ** (2 * _ID_BITS) - 1)


def _named(tables: ExportTables, ids: Array) -> tuple[Array, list[str]]:
    distinct, places = renumbered(ids.astype(np.int64, copy=False))
    strings = tables.strings(distinct.tolist())
    return merged_names(places, (strings.get(each, _UNNAMED) for each in distinct.tolist()))


def _ranges(tables: ExportTables) -> tuple[Ranges, list[str]]:
    """Marks, and ranges that never closed, have no end."""
    rows = []
    if tables.has(_NVTX, "start", "end"):
        numbers = ['"start"', '"end"']
        numbers += (tables.column(_NVTX, name, otherwise=0) for name in ("globalTid", "eventType"))
        name = f"CAST(nullif({tables.column(_NVTX, 'text')}, '') AS TEXT)"
        rows = tables.rows(
            f"SELECT {', '.join(f'CAST({each} AS INTEGER)' for each in numbers)}, "
            f"coalesce({name}, CAST({tables.column(_NVTX, 'textId', otherwise=NONE)} AS INTEGER)) "
            f'FROM {_NVTX} WHERE "end" >= "start"'
        )
    *numbered, labels = zip(*rows, strict=True) if rows else 5 * [()]
    start, end, ids, types = (np.array(column, np.int64) for column in numbered)
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    strings = tables.strings(label for label in places if isinstance(label, int))
    names = [label if isinstance(label, str) else strings.get(label, _UNNAMED) for label in places]
    process, thread = _split_ids(ids)
    thread[types == _START_END_RANGE] = EVERY_THREAD
    return Ranges(
        start, end, process, np.array([*map(places.get, labels)], np.int32), thread
    ), names


def _number_devices(tables: ExportTables, work: Work) -> dict[int, int]:
    """The report's number for each GPU, by the profiler's own. It is CUDA's where that is unique.

    Under CUDA_VISIBLE_DEVICES, processes each call another GPU 0. Their work is then renumbered.
    """
    table = "TARGET_INFO_CUDA_DEVICE"
    if tables.has(table, "gpuId", "cudaId", "pid"):
        query = f"SELECT pid, cudaId, gpuId FROM {table} WHERE typeof(gpuId) = 'integer'"
        gpus = {(process, device): gpu for process, device, gpu in tables.rows(query)}
        pairs = {(gpu, device) for (_, device), gpu in gpus.items()}
        if len(pairs) == len(dict(pairs)) == len({device for _, device in pairs}):
            return dict(pairs)
        for process, ran in groups(work.process):
            for device, at in list(groups(work.device[ran])):
                work.device[ran[at]] = gpus.get((process, device), device) % 2**31
        return {}
    if tables.has("TARGET_INFO_GPU", "id", "cuDevice"):
        return dict(tables.rows("SELECT id, cuDevice FROM TARGET_INFO_GPU WHERE cuDevice >= 0"))
    return {}


def _of_each_gpu(
    tables: ExportTables, devices: dict[int, int], column: str, sql_type: str
) -> dict[int, Any]:
    table = "TARGET_INFO_GPU"
    if not tables.has(table, "id", column):
        return {}
    query = f"SELECT id, CAST({column} AS {sql_type}) FROM {table} WHERE {column} != ''"
    values = dict(tables.rows(query))
    return values | {device: values[gpu] for gpu, device in devices.items() if gpu in values}


def _nvlink_counters(tables: ExportTables, devices: dict[int, int]) -> Iterator[Counter]:
    samples, about = "GPU_METRICS", "TARGET_INFO_GPU_METRICS"
    if not (
        tables.has(samples, "metricId", "value") and tables.has(about, "metricId", "metricName")
    ):
        return
    source = tables.column(about, "typeId", otherwise=0)
    names = {
        (type_id, metric): name
        for type_id, metric, name in tables.rows(
            f"SELECT {source}, metricId, metricName FROM {about}"
        )
        if isinstance(metric, int) and re.search("(?i)nvl(ink|[rt]x)", str(name))
    }
    if not names:
        return
    columns = tables.integers(
        samples,
        {
            "metric": "metricId",
            "time": tables.column(samples, "timestamp", "rawTimestamp", otherwise=0),
            "source": tables.column(samples, "typeId", otherwise=0),
            "thousandths": "round(1000 * value)",
        },
        f"value IS NOT NULL AND metricId IN ({', '.join({str(metric) for _, metric in names})})",
    )
    for type_id, of_gpu in groups(columns["source"]):
        # The low byte of a source's id is its GPU.
        gpu = type_id & 0xFF
        for metric, places in groups(columns["metric"][of_gpu]):
            if name := names.get((type_id, metric)) or names.get((0, metric)):
                times, values = (columns[key][of_gpu[places]] for key in ("time", "thousandths"))
                yield Counter(devices.get(gpu, gpu), str(name), times, values / 1000)
