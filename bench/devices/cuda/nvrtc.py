"""Builds cubins with NVRTC. It needs no driver, so CI builds exactly what a GPU loads.

CuPy's own compile path is not used, because it would append -ftz=true to a module's options.
"""

import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from cuda.bindings import nvrtc

from bench.devices.build_cache import cached_build
from bench.devices.cuda.diagnostics import compile_error
from bench.devices.cuda.headers import PRELUDE, standard_headers, toolkit_folders
from bench.devices.cuda.signatures import SIGNATURE_HEADER, decode_signature, signature_expression
from bench.devices.sources import include_folders, source_hash
from bench.errors import MachineError, UsageError
from bench.model.plan import Module, Parameter
from bench.paths import KERNELS

_PRELUDE_NAME = "launchbench_prelude.h"
_OVERLOADED = re.compile(r'overloaded function "(\w+)"( has "C" linkage)?')


class Entry(NamedTuple):
    """A kernel as the cubin has it."""

    symbol: str
    parameters: list[Parameter]


class Build(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # in which ptxas reports registers and spills
    # For each of the module's `templates`.
    entries: dict[str, Entry]


def nvrtc_version() -> str:
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def supported_architectures() -> list[int]:
    return list(*_checked(nvrtc.nvrtcGetSupportedArchs()))


def cubin_path(module: Module, architecture: int, kernels: Path = KERNELS) -> Path:
    return cached_build(
        f"{Path(module.file).stem[:64]}.cubin",
        ingredients_of(module, architecture, kernels),
        lambda path: path.write_bytes(cached_compile(module, architecture, kernels).cubin),
    )


def cached_compile(module: Module, architecture: int, kernels: Path = KERNELS) -> Build:
    """Our own modules are only ever asked for their cubins, which `cubin_path` keeps."""
    if not module.templates:
        return compile_module(module, architecture, kernels)
    path = cached_build(
        "build.msgpack",
        ("all of the build", ingredients_of(module, architecture, kernels)),
        lambda path: path.write_bytes(
            msgspec.msgpack.encode(compile_module(module, architecture, kernels))
        ),
    )
    return msgspec.msgpack.decode(path.read_bytes(), type=Build)


def compile_module(
    module: Module, architecture: int, kernels: Path = KERNELS, renamed: Sequence[str] = ()
) -> Build:
    """A kernel may have the name of one of CUDA's functions, such as `norm`, which the compiler
    refuses as an overload. Such names are `renamed` in a second attempt.
    """
    path, headers = kernels / module.file, _headers(module, kernels)
    for name in renamed:
        headers[_PRELUDE_NAME] += f"#define {name} {name}_kernel_\n"
    texts, names = ([each.encode() for each in part] for part in (headers.values(), headers))
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(
            path.read_bytes(), bytes(Path(path.name)), len(headers), texts, names
        )
    )
    try:
        expressions = {name: (f"({name})", signature_expression(name)) for name in module.templates}
        for expression in chain(*expressions.values()):
            _checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        options = [os.fsencode(each) for each in _options(module, architecture, kernels)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        report = log.decode(errors="replace").rstrip("\0")
        if status and module.is_users:
            clashes = _OVERLOADED.findall(report)
            taken = {name for name, linkage in clashes if linkage or name in module.templates}
            if taken and not renamed:
                return compile_module(module, architecture, kernels, sorted(taken))
            raise compile_error(module, report)
        if status:
            raise MachineError(f"NVRTC cannot build {module.file} for sm_{architecture}:\n{report}")
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        if not cubin:
            raise UsageError(f"The options of {path.name} give no machine code for a GPU to load.")
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        entries = {
            name: Entry(_lowered(program, kernel), decode_signature(_lowered(program, signature)))
            for name, (kernel, signature) in expressions.items()
        }
        return Build(cubin, ptx.decode(errors="replace"), report, entries)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def ingredients_of(module: Module, architecture: int, kernels: Path) -> object:
    compiler = _options(module, architecture, kernels), _headers(module, kernels), nvrtc_version()
    return source_hash(module, kernels), module, compiler


def _options(module: Module, architecture: int, kernels: Path) -> list[str]:
    """NVRTC takes some options only once, so the module's own replace ours."""
    given = " ".join(module.options)
    options = [] if re.search(r"-std[= ]", given) else ["--std=c++17"]
    options += ["--ptxas-options=-v", *module.options]
    if not re.search(r"-(arch|gpu-architecture)[= ]", given):
        options.append(f"--gpu-architecture=sm_{architecture}")
    folders = include_folders(module, kernels)
    if module.is_users:
        folders += toolkit_folders()
        # As under CuPy, a function with no annotation is a device function.
        options += ["--device-as-default-execution-space"] * ("default" not in given)
    if module.is_users or module.templates:
        options.append(f"--pre-include={_PRELUDE_NAME}")
    options += [f"-I{folder}" for folder in folders]
    return options + [f"-D{name}={value}" for name, value in module.defines]


def _headers(module: Module, kernels: Path) -> dict[str, str]:
    """Those that exist in memory only. A user's own header of the same name comes first."""
    if not (module.is_users or module.templates):
        return {}
    folders = include_folders(module, kernels)
    return {_PRELUDE_NAME: PRELUDE + SIGNATURE_HEADER} | {
        name: text
        for name, text in standard_headers().items()
        if not any((folder / name).is_file() for folder in folders)
    }


def _lowered(program: Any, expression: str) -> str:
    name: bytes = _checked(nvrtc.nvrtcGetLoweredName(program, expression.encode()))[0]
    return name.decode()


def _fetch(program: Any, get_size: Any, get_data: Any) -> bytes:
    data = bytearray(*_checked(get_size(program)))
    _checked(get_data(program, data))
    return bytes(data)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise MachineError(f"NVRTC failed with {result[0].name}.")
    return result[1:]
