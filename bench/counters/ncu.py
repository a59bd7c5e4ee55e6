"""Nsight Compute's command line."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bench.counters import labels
from bench.counters.operations import counts_operations
from bench.counters.record import Collection
from bench.errors import MachineError, UsageError

# The toolkit and the stand-alone installer leave it off the PATH.
USUAL_FOLDERS = ("usr/local/cuda/bin", "opt/nvidia/nsight-compute/*")
_WANTED = (
    *(labels.DURATION, labels.SM_SHARE, labels.MEMORY_SHARE, labels.DRAM_SHARE, labels.L2_SHARE),
    *(labels.OCCUPANCY, labels.DRAM_RATE, labels.DRAM_CLOCK, "dram__bytes.sum.peak_sustained"),
    *(f"dram__bytes_{way}.sum" for way in ("read", "write", "op_read", "op_write")),
    "sm__cycles_elapsed.avg.per_second",
    *(labels.PEAK_FFMA, labels.PEAK_DFMA, labels.HOST_SECTORS, labels.PEER_SECTORS),
    "sm__inst_executed_pipe_tensor.sum",
)
# These come from the launch, and no query lists them.
_OF_THE_LAUNCH = (labels.REGISTERS, labels.SHARED)
_DRIVER_CURE = (
    "This Nsight Compute does not suit the NVIDIA driver, or cannot find it. Install the version "
    "of the driver's CUDA release, and keep the toolkit's stubs folder out of LD_LIBRARY_PATH."
)
_CURES = {
    "ERR_NVGPUCTRPERM": "This user may not read the GPU's counters. Run as root, in a container "
    "with --cap-add SYS_ADMIN; or have `options nvidia NVreg_RestrictProfilingToAdminUsers=0` put "
    "in a file in /etc/modprobe.d, and reboot. See https://developer.nvidia.com/ERR_NVGPUCTRPERM",
    "driver resource was unavailable": "Another tool holds the GPU's counters. Stop it, or pause "
    "DCGM with `dcgmi profile --pause`.",
    "not compatible with Nsight Compute": _DRIVER_CURE,
    "failed to connect to the CUDA driver": _DRIVER_CURE,
}
_CONFIG_FILES_SINCE = 2023
_KNOWN_ERRORS = re.compile(
    r"\bERR_NVGPU[A-Z]*|LaunchFailed|LibraryNotLoaded|Unknown ?Error|Failed to find metric"
    r"|Failed to (?:prepare kernel for profiling|profile|initialize the profiler|connect)"
    r"|The application returned an error code \(-?\d{1,10}\)|An error was reported by the driver"
    r"|driver resource was unavailable|not compatible with Nsight Compute"
)


class Ncu:
    def __init__(self, purpose: str, otherwise: str = "") -> None:
        usual = [str(path) for each in USUAL_FOLDERS for path in sorted(Path("/").glob(each))[::-1]]
        path = shutil.which("ncu") or shutil.which("ncu", path=os.pathsep.join(usual))
        if path is None:
            raise MachineError(
                f"{purpose} takes Nsight Compute, and `ncu` is not on the PATH. It comes with the "
                f"CUDA toolkit, and as conda-forge's nsight-compute. {otherwise}".rstrip()
            )
        self._start = [path]
        said = self._run("--version").stdout
        if not (version := re.search(r"Version ((\d+)\S*)", said)):
            raise MachineError(f"{path} is not a working Nsight Compute: {complaint(said)}")
        self.version = version[1]
        # A config.ncu-cfg in the user's folders would change what is collected and printed.
        if int(version[2]) >= _CONFIG_FILES_SINCE:
            self._start += ["--config-file", "off"]

    def metrics_for(self, device: int) -> list[str]:
        """Return the metrics to collect. One that the GPU lacks would fail the whole job."""
        done = self._run("--query-metrics", "--devices", str(device))
        offered = dict.fromkeys(re.findall(r"^(\w+__\w+)\s", done.stdout, re.MULTILINE))
        if not offered:
            lack = f"ncu offers no metrics on GPU {device}: {complaint(done.stdout)}"
            raise MachineError(cure_for(done.stdout) or lack)
        wanted = [name for name in _WANTED if name.partition(".")[0] in offered]
        counted = [f"{name}.sum" for name in offered if counts_operations(name)]
        return [*wanted, *counted, *_OF_THE_LAUNCH]

    def profiling(self, how: Collection, metrics: Sequence[str], report: Path) -> list[str]:
        """Return the start of a command. Its program must start and stop the profiler itself."""
        options = {
            "--profile-from-start": "off",
            "--target-processes": "application-only",
            "--clock-control": how.clock_control,
            "--cache-control": how.cache_control,
            "--replay-mode": how.replay_mode,
            "--metrics": ",".join(metrics),
            "--export": str(report.resolve()).replace("%", "%%"),
        }
        return [*self._start, *(word for option in options.items() for word in option)]

    def export(self, report: Path, page: Literal["raw", "details"] = "raw") -> str:
        """Return a report as CSV. The raw page has every metric, and the details page the rules."""
        printing = ("--csv", "--page", page, "--print-units", "base")
        done = self._run("--import", str(report.resolve()), *printing)
        if done.returncode:
            raise UsageError(f"ncu could not import {report}: {complaint(done.stdout)}")
        return done.stdout

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self._start, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
        )


def cure_for(log: str) -> str | None:
    """Return the cure for an error that would stop every other job on that GPU too."""
    errors = " ".join(re.findall(r"==ERROR==.*", log))
    return next((cure for sign, cure in _CURES.items() if sign in errors), None)


def complaint(log: str) -> str:
    lines = re.findall(r"==ERROR== *(.*)", log) or log.strip().splitlines()[-1:]
    return " ".join(dict.fromkeys(lines))[:500] or "it printed nothing"


def known_errors(log: str) -> str | None:
    """Return ncu's errors for a record, which may be published, or None if it reported none.

    Its messages can name any host or path, and no pattern finds them all. So only the phrases that
    are known to name neither are kept.
    """
    if not (errors := re.findall(r"==ERROR==.*", log)):
        return None
    found = dict.fromkeys(_KNOWN_ERRORS.findall(" ".join(errors)))
    return "; ".join(found) or "see the ==ERROR== lines of its log"
