"""Checked access to the CUDA driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from bench.devices.cuda.calls import NativeCallError, PythonCall
from bench.errors import BenchError, DeviceFaultError, MachineError, UnsupportedError
from bench.watchdog import waiting

# The driver hands out each function as it was in this CUDA version, whatever came later.
_ABI_VERSION = 12000


class DriverError(DeviceFaultError):
    def __init__(self, status: int) -> None:
        names = (result.name for result in cu.CUresult if result == status)
        self.status, self.status_name = status, next(names, f"error {status}")
        super().__init__(f"A call to the GPU failed with {self.status_name}.")


def checked(result: tuple[Any, ...]) -> Any:
    """Return what a binding gave after its status: nothing, one value, or a tuple of them."""
    status, *values = result
    if status:
        raise _failure(int(status))
    return values[0] if len(values) == 1 else tuple(values)


@cache
def entry_point(name: str, version: int = _ABI_VERSION) -> int:
    address, _ = checked(cu.cuGetProcAddress(name.encode(), version, 0))
    if not int(address):
        raise MachineError(f"The NVIDIA driver has no {name}. Update it to version 525 or later.")
    return int(address)


@contextmanager
def native_calls(expected_seconds: float = 0) -> Iterator[None]:
    """Turn the statuses of native calls into our errors, and tell the watchdog of their waits."""
    try:
        with waiting(expected_seconds):
            yield
    except NativeCallError as error:
        if PythonCall.pending:
            raise PythonCall.pending.pop() from None
        raise _failure(error.args[0]) from error


@contextmanager
def optional_work() -> Iterator[None]:
    """Turn a failure of work that a run can do without into UnsupportedError.

    The exception is a fault of the GPU itself, after which nothing can run.
    """
    try:
        yield
    except (DriverError, MachineError) as error:
        (has_faulted,) = cu.cuCtxSynchronize()
        if has_faulted:
            raise
        if isinstance(error, DriverError):
            raise UnsupportedError(f"the driver refused it, with {error.status_name}") from error
        raise UnsupportedError(str(error).partition(". ")[0].rstrip(".")) from error


def _failure(status: int) -> BenchError:
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MachineError("The GPU is out of memory. Free some, or choose a smaller case.")
    return DriverError(status)
