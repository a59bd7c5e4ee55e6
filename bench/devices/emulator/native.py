"""Builds the C++ in runtime/ once for this machine, and declares what runtime/interface.h does."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import POINTER, c_bool, c_char, c_char_p, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from math import prod
from pathlib import Path

from bench.devices.build_cache import cached_build
from bench.devices.sources import folder_hash
from bench.errors import MachineError

_SOURCES = Path(__file__).parent / "runtime"
_FLAGS = (
    *("-std=c++20", "-O2", "-ftree-vectorize", "-march=native", "-w", "-pipe", "-fPIC"),
    *("-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off"),
)
# The files of a unit are compiled as one, so that the checks are inlined into the accesses.
_UNITS = (
    ("order", "races", "accesses", "asynchronous", "interpreter", "barriers", "collectives"),
    ("scheduler", "interface", "control", "matrices"),
    ("common_arithmetic", "integer_arithmetic", "float_arithmetic", "forms", "knowledge"),
)
Extent = c_uint32 * 3


class Status(IntEnum):
    DONE, FAULT, OUT_OF_MEMORY = range(3)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class LaunchRequest(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "module"),
        *_fields(c_char_p, "parameters"),
        *_fields(POINTER(c_uint32), "shared_bytes after"),
        *_fields(c_uint64, "grid_workspace"),
        *_fields(
            c_uint32, "kernel entry slots stack_bytes parameter_bytes shared_count after_count"
        ),
        *_fields(Extent, "grid block cluster"),
        *_fields(c_uint32, "stream is_dependent starts_in_order resident most_resident"),
    )

    @property
    def threads(self) -> int:
        return int(prod(self.grid) * prod(self.block))


class RunSettings(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "sms seed allows_races poison"),
        *_fields(c_uint64, "current_graph uploaded_graph launched_graph condition condition_value"),
    )


class Side(ctypes.Structure):
    _fields_ = (*_fields(c_uint32, "kernel launch instruction"), *_fields(Extent, "block thread"))


class Fault(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("address", c_uint64),
        ("side_count", c_uint32),
        ("sides", Side * 2),
        ("text", c_char * 200),
    )


_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "knows_opcode": (c_bool, [c_char_p]),
    "new_module": (c_void_p, [c_void_p, c_uint32] * 4),
    "delete_module": (None, [c_void_p]),
    "new_machine": (c_void_p, []),
    "delete_machine": (None, [c_void_p]),
    "add_array": (None, [c_void_p, c_uint64, c_uint64, c_void_p, c_bool]),
    "remove_array": (None, [c_void_p, c_uint64]),
    "mark_bytes": (c_uint32, [c_void_p, c_uint64, c_uint64, c_bool]),
    "find_undefined": (c_uint32, [c_void_p, c_uint64, c_void_p, c_void_p]),
    "run_all": (c_uint32, [c_void_p, c_void_p, c_void_p, c_uint32, c_void_p]),
}


@cache
def start_building() -> "Future[ctypes.CDLL]":
    """The runtime compiles in the background, while NVRTC builds the first kernels."""
    compiler_version()
    return ThreadPoolExecutor(1).submit(_load)


def runtime() -> ctypes.CDLL:
    return start_building().result()


def _load() -> ctypes.CDLL:
    # The macros say which processor and which compiler the build is for.
    ingredients = (folder_hash(_SOURCES, "*.*"), _FLAGS, _gxx(*_FLAGS, "-dM", "-E", "-xc++", "-"))
    library = ctypes.CDLL(str(cached_build("emulator.so", ingredients, _build)))
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def is_fault(status: int) -> bool:
    if status == Status.OUT_OF_MEMORY:
        raise MemoryError
    return status == Status.FAULT


@cache
def compiler_version() -> str:
    return _gxx("-dumpfullversion").strip()


def _build(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def compile_unit(files: tuple[str, ...]) -> str:
            source = "".join(f'#include "{name}.cpp"\n' for name in files)
            built = f"{folder}/{files[0]}.o"
            _gxx(*_FLAGS, f"-I{_SOURCES}", "-c", "-xc++", "-", f"-o{built}", source=source)
            return built

        _gxx("-shared", *pool.map(compile_unit, _UNITS), f"-o{path}")


def _gxx(*arguments: str, source: str = "") -> str:
    if sys.platform != "linux" or not shutil.which("g++"):
        raise MachineError(
            "The CPU emulator needs Linux and the g++ compiler, which is not on the PATH. "
            "Install it, for example with: apt install g++"
        )
    done = subprocess.run(
        ["g++", *arguments],
        input=source,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},
    )
    if done.returncode:
        raise MachineError(
            f"The CPU emulator needs g++ 11 or later, and g++ failed:\n{done.stderr}"
        )
    return done.stdout
