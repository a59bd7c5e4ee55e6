"""Names the output of other tools, and says what to give `explain` instead."""

import re
from pathlib import Path

from bench.errors import UsageError

_EXPORT = "Give the .nsys-rep report, or its export from `nsys export --type sqlite`."
_RECORD = "Record the program with Nsight Systems, or with the PyTorch profiler."
_CHROME_TRACE = "Give the file that the profiler's `export_chrome_trace` writes."
_COUNTERS = "the output of Nsight Compute, which has no timeline. Read it with `profile --from`."
# What a file is, by a sign among its first bytes.
_SIGNS = {
    rb"Start \(\w+\)[\W\d]+Duration \(|Time ?\(%\)[\W\d]+Total Time|\*\* CUDA .* Summary|"
    rb"API Start \(\w+\)|Processing \[.*\] with \[": f"the output of `nsys stats`. {_EXPORT}",
    rb'^\{"(?:type|Type)": ?(?:"String"|\d+)|^\{"data": ?\[|^\x89HDF|^ARROW1': (
        f"an export of Nsight Systems in another format than SQLite. {_EXPORT}"
    ),
    rb'^NVR\0|==PROF==|Section: GPU Speed|"Kernel Name"|gpu__time_duration': _COUNTERS,
    rb"==\d+== (?:NVPROF|Profiling result)": f"the output of nvprof. {_RECORD}",
    rb"Self CPU %": f"the PyTorch profiler's table of averages. {_CHROME_TRACE}",
    rb'^\s*\{\s*"schema": ?"[\d.]+[^"]*",\s*"pid"': f"a PyTorch execution trace. {_CHROME_TRACE}",
    rb'"?(?:KernelName|Kernel_Name)"?,|"rocprofiler-sdk-tool"': (
        "the output of rocprof. On ROCm, record the program with the PyTorch profiler."
    ),
}
# And by the end of its name.
_ENDINGS = {
    ".qdstrm": "an unfinished recording. Make it a report with Nsight Systems' QdstrmImporter.",
    ".ncu-rep": _COUNTERS,
    ".xplane.pb": "a profile of TensorFlow or JAX. Record it with Nsight Systems.",
    ".pftrace": f"a Perfetto trace. {_RECORD}",
    ".perfetto-trace": f"a Perfetto trace. {_RECORD}",
}


class NotAProfileError(UsageError):
    """The file is something else altogether, rather than a damaged profile."""


def refuse_other_formats(path: Path, head: bytes) -> None:
    found = [what for sign, what in _SIGNS.items() if re.search(sign, head)]
    found += [what for ending, what in _ENDINGS.items() if path.name.lower().endswith(ending)]
    if found:
        raise NotAProfileError(f"{path} is {found[0]}")
