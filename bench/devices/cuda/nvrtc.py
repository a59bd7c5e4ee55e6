"""Builds cubins with NVRTC. It needs no driver, so CI builds exactly what a GPU loads.

CuPy's own compile path is not used, because it would append -ftz=true to a module's options.
"""

import os
import re
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from bench.devices.cuda.build import Build, Entry
from bench.devices.cuda.diagnostics import compile_error
from bench.devices.cuda.headers import PRELUDE, package_folders, standard_headers, toolkit_folders
from bench.devices.cuda.signatures import SIGNATURE_HEADER, decode_signature, signature_expression
from bench.devices.sources import include_folders
from bench.errors import MachineError, UsageError
from bench.model.plan import Module
from bench.paths import KERNELS

# This option would give a cubin that needs linking, which a driver does not load.
RELOCATING = re.compile(r"(?:-rdc|--relocatable-device-code)=true")
_PRELUDE_NAME = "launchbench_prelude.h"


def nvrtc_version() -> str:
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def supported_architectures() -> list[int]:
    return list(*_checked(nvrtc.nvrtcGetSupportedArchs()))


def settings(module: Module, architecture: int, kernels: Path) -> object:
    """Return all that decides a build, apart from the module and its files."""
    return _options(module, architecture, kernels), _headers(module, kernels), nvrtc_version()


def compile_module(
    module: Module, architecture: int, kernels: Path = KERNELS, prelude: str = ""
) -> Build:
    path, headers = kernels / module.file, _headers(module, kernels)
    if prelude:
        headers[_PRELUDE_NAME] += prelude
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
        return Build(
            cubin, ptx.decode(errors="replace"), report, entries, f"nvrtc {nvrtc_version()}"
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def common_options(module: Module, architecture: int) -> list[str]:
    """nvcc takes these too. Some may be given only once, so the module's own replace ours."""
    given = " ".join(module.options)
    options = [] if re.search(r"-std[= ]", given) else ["--std=c++17"]
    options += ["--ptxas-options=-v", *filterfalse(RELOCATING.fullmatch, module.options)]
    if not re.search(r"-(arch|gpu-architecture)[= ]", given):
        options.append(f"--gpu-architecture=sm_{architecture}")
    return options


def _options(module: Module, architecture: int, kernels: Path) -> list[str]:
    options, folders = common_options(module, architecture), include_folders(module, kernels)
    if module.is_users:
        folders += dict.fromkeys([*toolkit_folders(), *package_folders()])
        # As under CuPy, a function with no annotation is a device function.
        if not any("default" in each for each in module.options):
            options.append("--device-as-default-execution-space")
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
