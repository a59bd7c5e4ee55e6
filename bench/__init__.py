"""Measure what CUDA Graphs, fusion and persistent kernels buy on a GPU."""

from typing import TYPE_CHECKING

from bench.errors import BenchError, CheckError, MachineError, UsageError

if TYPE_CHECKING:
    from bench.comparison.result import Comparison, compare

__version__ = "0.1.0"
__all__ = ["BenchError", "CheckError", "Comparison", "MachineError", "UsageError", "compare"]


def __getattr__(name: str) -> object:
    """Imported on first use, so that a command does not wait for NumPy to print its help."""
    if name not in ("Comparison", "compare"):
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    from bench.comparison import result as comparison

    return getattr(comparison, name)
