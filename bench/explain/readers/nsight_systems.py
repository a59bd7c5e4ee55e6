"""A timeline from an Nsight Systems SQLite export."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.errors import UsageError
from bench.explain.readers.arrays import groups, numbered, renumbered
from bench.explain.readers.export_tables import ExportTables
from bench.explain.readers.other_formats import NotAProfileError
from bench.explain.readers.timeline import (
    EVERY_THREAD,
    GRID_SHIFTS,
    NONE,
    OTHER_WORK,
    Calls,
    Counter,
    Gpu,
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
        devices = _number_devices(tables, work)
        gpus, counters = _gpus(tables, devices), list(_nvlink_counters(tables, devices))
        return Timeline("Nsight Systems", work, calls, _ranges(tables), gpus, counters=counters)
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
    expressions = {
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
    }
    columns, names = _events(tables, table, expressions, OTHER_WORK.get(kind, _UNNAMED))
    flags = {name: columns[name].astype(bool) for name in ("in_graph", "pageable", "to_host")}
    small = {name: columns[name].astype(np.int32) for name in ("process", "device", "stream")}
    return Work(**columns | flags | small, names=names).renamed(str)


def _calls(tables: ExportTables) -> Calls:
    expressions = {
        "thread": tables.column(_CALLS, "globalTid", otherwise=0),
        "name": tables.column(_CALLS, "nameId", otherwise=NONE),
        "correlation": tables.column(_CALLS, "correlationId", otherwise=0),
    }
    columns, names = _events(tables, _CALLS, expressions, _UNNAMED)
    columns["process"], columns["thread"] = _split_ids(columns["thread"])
    return Calls(**columns, names=names)


def _events(
    tables: ExportTables, table: str, expressions: dict[str, str], unnamed: str
) -> tuple[dict[str, Array], list[str]]:
    """Read these columns with the times, and the list of names that their `name` points into."""
    # A length has fewer digits than an end, and is therefore quicker to read.
    times = {"start": '"start"', "end": 'coalesce("end" - "start", -1)'}
    columns = tables.integers(table, times | expressions, '"start" IS NOT NULL')
    columns["end"] += columns["start"]
    ids, columns["name"] = renumbered(columns["name"].astype(np.int64, copy=False))
    strings = tables.strings(ids.tolist())
    return columns, [strings.get(each, unnamed) for each in ids.tolist()]


def _split_ids(global_ids: Array) -> tuple[Array, Array]:
    """Threads keep their process's bits, so that two processes' threads are never equal."""
    ids = global_ids.astype(np.int64)
    return ((ids >> _ID_BITS) & _ID_MASK).astype(np.int32), ids & (2 ** (2 * _ID_BITS) - 1)


def _ranges(tables: ExportTables) -> Ranges:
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
    start, end, ids, types = (np.array([row[at] for row in rows], np.int64) for at in range(4))
    places, labels = numbered(row[-1] for row in rows)
    strings = tables.strings(label for label in labels if isinstance(label, int))
    names = [label if isinstance(label, str) else strings.get(label, _UNNAMED) for label in labels]
    process, thread = _split_ids(ids)
    thread[types == _START_END_RANGE] = EVERY_THREAD
    return Ranges(start, end, process, places, thread, names=names)


def _number_devices(tables: ExportTables, work: Work) -> dict[int, int]:
    """Map the profiler's number for each GPU to the report's, which is CUDA's if that is unique.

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


def _gpus(tables: ExportTables, devices: dict[int, int]) -> dict[int, Gpu]:
    table = "TARGET_INFO_GPU"
    if not tables.has(table, "id"):
        return {}
    name = f"nullif(CAST({tables.column(table, 'name')} AS TEXT), '')"
    major, minor = (tables.column(table, f"compute{x}", otherwise=0) for x in ("Major", "Minor"))
    query = f"SELECT id, {name}, nullif(CAST(10 * {major} + {minor} AS INTEGER), 0) FROM {table}"
    gpus = {gpu: Gpu(*about) for gpu, *about in tables.rows(query)}
    return gpus | {device: gpus[gpu] for gpu, device in devices.items() if gpu in gpus}


def _nvlink_counters(tables: ExportTables, devices: dict[int, int]) -> Iterator[Counter]:
    samples, about = "GPU_METRICS", "TARGET_INFO_GPU_METRICS"
    if not tables.has(samples, "metricId", "value"):
        return
    keys = (tables.column(about, key, otherwise=0) for key in ("typeId", "metricId", "metricName"))
    described = tables.rows(f"SELECT {', '.join(keys)} FROM {about}") if tables.has(about) else []
    names = {
        (type_id, metric): name
        for type_id, metric, name in described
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
