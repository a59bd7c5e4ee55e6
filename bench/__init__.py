"""Measure what CUDA Graphs, fusion and persistent kernels buy on a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from bench.errors import BenchError, CheckError, MachineError, UsageError

if TYPE_CHECKING:
    from bench.comparison.result import Comparison, compare
    from bench.families.own.result import Measurement, run
    from bench.families.own.workload import Workload
    from bench.sweeps.point import Point
    from bench.sweeps.result import Sweep, sweep

__version__ = "0.3.0"
__all__ = [
    "BenchError",
    "CheckError",
    "Comparison",
    "MachineError",
    "Measurement",
    "Point",
    "Sweep",
    "UsageError",
    "Workload",
    "compare",
    "run",
    "sweep",
]
_HOMES = {
    **dict.fromkeys(("Comparison", "compare"), "bench.comparison.result"),
    **dict.fromkeys(("Measurement", "run"), "bench.families.own.result"),
    **dict.fromkeys(("Sweep", "sweep"), "bench.sweeps.result"),
    "Point": "bench.sweeps.point",
    "Workload": "bench.families.own.workload",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that a command does not wait for NumPy to print its help."""
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
