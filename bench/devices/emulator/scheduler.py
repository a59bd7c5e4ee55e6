"""Builds runtime/scheduler.cpp, and runs a grid on it."""

import ctypes
import threading
from enum import IntEnum
from functools import cache
from pathlib import Path

from bench.devices.build_cache import cached_build
from bench.devices.emulator.gxx import (
    C_LIBRARIES,
    INCLUDE,
    LIBRARY_FLAGS,
    GxxError,
    compiler_version,
    gxx,
    places_of,
)
from bench.devices.emulator.library import Library, cannot_run
from bench.devices.emulator.translation import DYNAMIC_ROOM
from bench.devices.sources import folder_hash
from bench.errors import CheckError, MachineError
from bench.model.plan import Extent, Kernel, dimensions

_HERE = Path(__file__).parent
# Kernel libraries ask for the scheduler by this name, and get the one that is already loaded.
_NAME = "launchbench-scheduler.so"
_Size = ctypes.c_uint * 3
# The scheduler's state is global, so it runs one grid at a time.
_lock = threading.Lock()


class _Outcome(IntEnum):
    FINISHED, FAILED, REFUSED, UNDEFINED = range(4)


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entry", "arguments")),
        *((name, ctypes.c_uint64) for name in ("module_shared_bytes", "dynamic_offset")),
        *((name, ctypes.c_uint64) for name in ("dynamic_room", "dynamic_bytes")),
        *((name, _Size) for name in ("grid", "block", "cluster")),
        *((name, ctypes.c_uint) for name in ("resident", "most_resident", "is_cooperative")),
        *((name, ctypes.c_uint) for name in ("sms", "seed")),
    )


@cache
def load_scheduler() -> ctypes.CDLL:
    source = _HERE / "runtime/scheduler.cpp"
    flags = (*LIBRARY_FLAGS, f"-I{INCLUDE}", str(source), *C_LIBRARIES, f"-Wl,-soname={_NAME}")
    ingredients = (source.read_bytes(), folder_hash(_HERE, "*.h"), flags, compiler_version())
    try:
        path = cached_build("scheduler.so", ingredients, lambda path: gxx(*flags, f"-o{path}"))
    except GxxError as error:
        raise MachineError(f"g++ failed:\n{error}") from None
    scheduler = ctypes.CDLL(str(path))
    scheduler.mend_bands.argtypes = [ctypes.c_void_p, ctypes.c_long] * 2
    return scheduler


def run_threads(
    library: Library, kernel: Kernel, grid: Extent, arguments: int, **settings: int
) -> None:
    """`settings` has the last five fields of `_Launch`."""
    text, fault_offset = ctypes.c_char_p(), ctypes.c_size_t()
    with _lock:
        dynamic_offset = library.dynamic_shared_offset()
        launch = _Launch(
            library.entry(kernel.name),
            arguments,
            library.shared_bytes,
            dynamic_offset or 0,
            0 if dynamic_offset is None else DYNAMIC_ROOM,
            kernel.shared_bytes,
            *(_Size(*dimensions(size)) for size in (grid, kernel.block, kernel.cluster)),
            **settings,
        )
        outcome = load_scheduler().run_grid(*map(ctypes.byref, (launch, text, fault_offset)))
        message = (text.value or b"").decode(errors="replace")
    if outcome == _Outcome.REFUSED:
        raise library.refusal(kernel.name, int(message))
    if outcome == _Outcome.UNDEFINED:
        raise cannot_run(kernel.name, message)
    if outcome == _Outcome.FAILED:
        places = places_of(library.path, fault_offset.value) if fault_offset else []
        own = [f"{place}: " for place in places if not place.file.startswith(str(INCLUDE))]
        raise CheckError(f"kernel {kernel.name} stopped: {''.join(own[:1])}{message}")
