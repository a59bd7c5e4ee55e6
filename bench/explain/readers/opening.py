"""Opens a profile by what it holds, whatever it is called."""

import gzip
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path

from bench.errors import MachineError, UsageError
from bench.explain.readers.launch_calls import LOST_RECORDS, launch_calls
from bench.explain.readers.nsight_systems import read_export
from bench.explain.readers.other_formats import refuse_other_formats
from bench.explain.readers.pytorch_trace import read_trace
from bench.explain.readers.timeline import Timeline
from bench.formatting import counted
from bench.records.file_kinds import TIMELINES, head_of, what_else

MAX_JSON_BYTES = 4 * 2**30

_SQLITE, _GZIP = b"SQLite format 3\0", b"\x1f\x8b"
_REPORT, _REPORT_SUFFIXES = b"NVIDIA Tegra Profiler Report", (".nsys-rep", ".qdrep")
_HOW_TO_RECORD = {
    "Nsight Systems": "Record it with `nsys profile --trace=cuda,nvtx`, over a time when the GPU "
    "is in use.",
    "PyTorch profiler": "Record it with ProfilerActivity.CUDA among the activities.",
}


def open_profile(path: Path) -> Timeline:
    head = head_of(path, TIMELINES)
    if head.startswith(_SQLITE):
        _require_whole(path, head)
        timeline = read_export(path, path)
    elif head.startswith(_REPORT) or (head and path.suffix.lower() in _REPORT_SUFFIXES):
        timeline = _read_report(path)
    else:
        if b'"traceEvents"' not in head and b'"ph"' not in head:
            refuse_other_formats(path, head)
        if not (head.startswith(_GZIP) or _opens_json(head)):
            raise UsageError(f"{path} is {what_else(head)}. Give {TIMELINES}.")
        timeline = read_trace(_json_bytes(path, head.startswith(_GZIP)), path)
    if not len(timeline.work):
        raise UsageError(f"{path} holds no GPU work. {_why_no_work(timeline)}")
    return timeline


def file_name(path: Path) -> str:
    """A name that is not UTF-8 is legal on disk, and not in JSON."""
    return path.name.encode(errors="replace").decode()


def _why_no_work(timeline: Timeline) -> str:
    launches = launch_calls(timeline)
    if not launches.made:
        return f"It has no kernel, copy, memset or graph. {_HOW_TO_RECORD[timeline.profiler]}"
    if launches.captured == launches.made:
        return (
            f"Its {counted(launches.made, 'launch was', 'launches were')} captured into a graph, "
            "which never ran. Record some replays too."
        )
    return (
        f"Its calls were traced, {counted(launches.made, 'launch', 'launches')} among them, but "
        f"no records were collected from the GPU. {LOST_RECORDS}"
    )


def _opens_json(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"["))


def _require_whole(path: Path, head: bytes) -> None:
    """A file that is cut short can still answer queries on the tables at its start."""
    page_size, pages = int.from_bytes(head[16:18]), int.from_bytes(head[28:32])
    count_is_current = head[24:28] == head[92:96]
    whole = pages * (65536 if page_size == 1 else page_size)
    if count_is_current and path.stat().st_size < whole:
        raise UsageError(f"{path} is cut short: it has {path.stat().st_size:,} of {whole:,} bytes.")


def _json_bytes(path: Path, is_compressed: bool) -> bytes:
    data = bytearray()
    try:
        with gzip.open(path) if is_compressed else path.open("rb") as file:
            if not _opens_json(file.peek(4096)):
                raise UsageError(f"{path} holds no JSON. If it is an export, decompress it first.")
            while piece := file.read(2**24):
                data += piece
                if max(len(data), path.stat().st_size) > MAX_JSON_BYTES:
                    limit = f"{MAX_JSON_BYTES >> 30} GiB of JSON, the limit"
                    raise UsageError(f"{path} holds over {limit}. Profile fewer steps.")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged or cut short: {error}") from error
    return data  # type: ignore[return-value]  # as good as bytes, and not copied


def _read_report(path: Path) -> Timeline:
    nsys = shutil.which("nsys")
    if nsys is None:
        raise MachineError(
            f"Reading {path} takes Nsight Systems, and `nsys` is not on the PATH. Install it, or "
            "run `nsys export --type sqlite` where it is, and give the .sqlite file."
        )
    with tempfile.TemporaryDirectory() as scratch:
        export = Path(scratch, "export.sqlite")
        command = [nsys, "export", "--type=sqlite", f"--output={export}", str(path.resolve())]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode or not export.is_file():
            said = " ".join((done.stderr.strip() or done.stdout).split())[-500:]
            raise UsageError(f"nsys could not export {path}: {said}")
        return read_export(export, path)
