"""Builds the scheduler and the kernel files as shared libraries, with g++."""

import ctypes
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from bench.devices.build_cache import cached_build
from bench.devices.sources import folder_hash, include_folders, source_hash
from bench.errors import MachineError
from bench.model.plan import Module

_HERE = Path(__file__).parent
_FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fno-strict-aliasing"),
    "-ffp-contract=off",  # as --fmad=false
    # Each library keeps its own `__shared__` variables, whatever others call theirs.
    *("-fvisibility=hidden", "-fno-gnu-unique"),
)


@cache
def compiler_version() -> str:
    if sys.platform != "linux" or not shutil.which("g++"):
        raise MachineError(
            "The CPU emulator needs Linux and the g++ compiler, which is not on the PATH. "
            "Install it, for example with: apt install g++"
        )
    return _gxx("-dumpfullversion", "-dumpmachine").strip()


@cache
def load_scheduler() -> ctypes.CDLL:
    source = (_HERE / "scheduler.cpp").read_text("utf-8")
    # Global, so that the kernel libraries find its symbols.
    library = ctypes.CDLL(_build("scheduler.so", source, [], ""), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    library.run_grid.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_uint] * 6
    return library


def load_module(module: Module, kernels: Path) -> ctypes.CDLL:
    """Each kernel `name` in the file becomes `run_name`, which takes an array of pointers."""
    load_scheduler()
    text = (kernels / module.file).read_text("utf-8")
    names = re.findall(r"^KERNEL\s+(?:(?:__\w+\(.*?\)|[A-Z_]+)\s+)*(\w+)\(", text, re.MULTILINE)
    lines = ['#include "cuda_dialect.h"', f'#include "{Path(module.file).name}"']
    lines += [f"EMULATOR_ENTRY({name})" for name in names]
    options = [f"-I{folder}" for folder in include_folders(module, kernels)]
    options += [f"-D{name}={value}" for name, value in module.defines]
    name, included = f"{Path(module.file).stem}.so", source_hash(module, kernels)
    return ctypes.CDLL(_build(name, "\n".join(lines), options, included))


def _build(name: str, source: str, options: list[str], included: str) -> str:
    own_headers = folder_hash(_HERE, "*.h")
    defines = [option for option in options if not option.startswith("-I")]
    library = cached_build(
        name,
        (source, defines, included, own_headers, _FLAGS, compiler_version()),
        lambda path: _gxx(*_FLAGS, *options, f"-I{_HERE}", "-xc++", "-", f"-o{path}", stdin=source),
    )
    return str(library)


def _gxx(*arguments: str, stdin: str = "") -> str:
    done = subprocess.run(["g++", *arguments], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise MachineError(f"g++ failed:\n{done.stderr.strip()}")
    return done.stdout
