"""Builds cubins with NVRTC. It needs no driver, so CI builds exactly what a GPU loads.

CuPy's own compile path is not used, because it would append -ftz=true to a module's options.
"""

from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from bench.devices.build_cache import cached_build
from bench.devices.sources import include_folders, source_hash
from bench.errors import MachineError
from bench.model.plan import Module
from bench.paths import KERNELS

_OPTIONS = ("--std=c++17", "--ptxas-options=-v")


class Build(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # in which ptxas reports registers and spills


def nvrtc_version() -> str:
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def supported_architectures() -> list[int]:
    return list(*_checked(nvrtc.nvrtcGetSupportedArchs()))


def cubin_path(module: Module, architecture: int, kernels: Path = KERNELS) -> Path:
    ingredients = (source_hash(module, kernels), module, architecture, _OPTIONS, nvrtc_version())
    return cached_build(
        f"{Path(module.file).stem}.cubin",
        ingredients,
        lambda path: path.write_bytes(compile_module(module, architecture, kernels).cubin),
    )


def compile_module(module: Module, architecture: int, kernels: Path = KERNELS) -> Build:
    path = kernels / module.file
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(path.read_bytes(), bytes(Path(path.name)), 0, [], [])
    )
    options = [*_OPTIONS, *module.options, f"--gpu-architecture=sm_{architecture}"]
    options += [f"-I{folder}" for folder in include_folders(module, kernels)]
    options += [f"-D{name}={value}" for name, value in module.defines]
    try:
        encoded = [option.encode() for option in options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        report = log.decode(errors="replace").rstrip("\0")
        if status:
            raise MachineError(f"NVRTC cannot build {module.file} for sm_{architecture}:\n{report}")
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return Build(cubin, ptx.decode(), report)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, get_size: Any, get_data: Any) -> bytes:
    data = bytearray(*_checked(get_size(program)))
    _checked(get_data(program, data))
    return bytes(data)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise MachineError(f"NVRTC failed with {result[0].name}.")
    return result[1:]
