"""A simulated host and GPU, which record what each profiler would. Times are given in µs."""

import gzip
import json
import sqlite3
from contextlib import closing, contextmanager

SECRET = "API_TOKEN=do-not-repeat"
_TABLES = {"kernel": "KERNEL", "copy": "MEMCPY", "memset": "MEMSET", "graph": "GRAPH_TRACE"}
# As on an H100, kernels follow each other more closely in a graph than in a stream.
_LATENCY, _BOUNDARY, _NODE_BOUNDARY, _WAKE_UP = 1, 1, 0.5, 2


class Program:
    def __init__(self, process=10, device=0, call_us=4):
        self.process, self.device, self.call_us = process, device, call_us
        self.thread, self.now = process, 1000.0
        self.free_at = {}
        self.calls, self.work, self.ranges = [], [], []
        # Only the PyTorch profiler records these.
        self.operators, self.frames = [], []
        self.rank = self.architecture = None

    @property
    def finished_us(self):
        return max(self.free_at.values()) - 1000

    @property
    def capability(self):
        major, minor = divmod(round(10 * (self.architecture or 0)), 10)
        return {"computeMajor": major or None, "computeMinor": minor}

    def pause(self, us):
        self.now += us

    def call(self, name, us=1):
        self.calls.append((self.now, self.now + us, name, self.thread, len(self.calls) + 1))
        self.now += us

    def launch(self, name, us, **more):
        self.call("cudaLaunchKernel", self.call_us)
        self.run("kernel", name, us, **more)

    def run(self, kind, name, us, stream=7, grid=1, node=None, pageable=False, not_before=0):
        """Work of the last call."""
        boundary = _NODE_BOUNDARY if node else _BOUNDARY
        start = max(self.now + _LATENCY, self.free_at.get(stream, 0) + boundary, not_before)
        self.free_at[stream] = start + us
        self.work.append(
            (kind, name, start, start + us, stream, len(self.calls), grid, node, pageable)
        )

    def replay(self, kernels, call_us=2, by_node=True):
        self.call("cudaGraphLaunch", call_us)
        for node, (name, us) in enumerate(kernels if by_node else [], start=1):
            self.run("kernel", name, us, node=node)
        if not by_node:
            self.run("graph", "", sum(us + _NODE_BOUNDARY for _, us in kernels))

    def sync(self, name="cudaStreamSynchronize"):
        self.call(name, max(0, max(self.free_at.values()) - self.now) + _WAKE_UP)

    def download(self, name="cudaMemcpyAsync"):
        self.call(name, 0)
        self.run("copy", "Memcpy DtoH (Device -> Pageable)", 2, pageable=True)
        self.now = self.free_at[7] + _WAKE_UP
        self.calls[-1] = (self.calls[-1][0], self.now, *self.calls[-1][2:])

    @contextmanager
    def range(self, name, among=None):
        start, thread = self.now, self.thread
        yield
        (self.ranges if among is None else among).append((start, self.now, name, thread))

    def operator(self, name):
        return self.range(name, self.operators)

    @contextmanager
    def capture(self):
        self.call("cudaStreamBeginCapture")
        yield
        self.call("cudaStreamEndCapture")


def loop(kernels, repeats, between_us=6, sync=True, **options):
    program = Program(**options)
    for step in range(repeats):
        with program.range(f"step {step}"):
            for name, us in kernels:
                program.pause(between_us)
                program.launch(name, us)
        if sync:
            program.sync()
    return program


def _ns(us):
    return round(1000 * us)


def export(path, *programs):
    """As Nsight Systems would, with the columns that are read."""
    strings = {SECRET: 0}

    def string(text):
        return strings.setdefault(text, len(strings))

    with closing(sqlite3.connect(path)) as database, database:
        made = set()

        def insert(table, **row):
            if table not in made:
                made.add(table)
                database.execute(f"CREATE TABLE {table} ({', '.join(row)})")
            database.execute(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", [*row.values()]
            )

        insert("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value=SECRET)
        for program in programs:
            owner = 1 << 48 | program.process << 24
            insert("TARGET_INFO_GPU", id=program.device, name="Test GPU", **program.capability)
            for start, end, name, thread, correlation in program.calls:
                insert(
                    "CUPTI_ACTIVITY_KIND_RUNTIME",
                    **{"start": _ns(start), "end": _ns(end), "globalTid": owner | thread},
                    **{"correlationId": correlation, "nameId": string(f"{name}_v7000")},
                )
            for kind, name, start, end, stream, correlation, grid, node, pageable in program.work:
                row = {"start": _ns(start), "end": _ns(end), "deviceId": program.device}
                row |= {"streamId": stream, "correlationId": correlation, "globalPid": owner}
                if kind == "kernel":
                    row |= {"demangledName": string(name), "gridX": grid, "graphNodeId": node}
                if kind == "copy":
                    sides = (int(not pageable), 2) if "HtoD" in name else (2, int(not pageable))
                    row["srcKind"], row["dstKind"] = sides
                insert(f"CUPTI_ACTIVITY_KIND_{_TABLES[kind]}", **row)
            for number, (start, end, name, thread) in enumerate(program.ranges):
                row = {
                    "start": _ns(start),
                    "end": _ns(end),
                    "eventType": 59,
                    "globalTid": owner | thread,
                }
                text, text_id = (name, None) if number % 2 else (None, string(name))
                insert("NVTX_EVENTS", **row, text=text, textId=text_id)
        for text, number in strings.items():
            insert("StringIds", id=number, value=text)
    return path


def events(*programs):
    """As the PyTorch profiler would."""
    found = []

    def add(category, name, start, end, pid, tid, **arguments):
        times = {"ts": round(start, 3), "dur": round(end - start, 3)}
        found.append({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid} | times)
        found[-1]["args"] = arguments

    for program in programs:
        for start, end, name, thread, correlation in program.calls:
            add("cuda_runtime", name, start, end, program.process, thread, correlation=correlation)
        for kind, name, start, end, stream, correlation, grid, _, _ in program.work:
            category = {"kernel": "kernel", "copy": "gpu_memcpy", "memset": "gpu_memset"}[kind]
            details = {"device": program.device, "stream": stream, "correlation": correlation}
            add(category, name, start, end, program.device, stream, **details, grid=[grid, 1, 1])
        for start, end, name, thread in program.ranges:
            add("user_annotation", name, start, end, program.process, thread)
            add("gpu_user_annotation", name, start, end, program.device, 7)
        for category, spans in (("cpu_op", program.operators), ("python_function", program.frames)):
            for start, end, name, thread in spans:
                add(category, name, start, end, program.process, thread)
    return found


def trace(path, *programs):
    devices = [{"id": each.device, "name": "Test GPU"} | each.capability for each in programs]
    document = {"deviceProperties": devices, "INFO": [SECRET], "traceEvents": events(*programs)}
    document["distributedInfo"] = {"rank": programs[0].rank}
    data = json.dumps(document).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path
