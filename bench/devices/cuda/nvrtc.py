"""Builds cubins with NVRTC. It needs no driver, so CI builds exactly what a GPU loads."""

from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from bench.devices.build_cache import cached_build
from bench.errors import MachineError
from bench.model.plan import Module
from bench.paths import KERNELS
from bench.records.kernel_hash import source_hash

# CuPy's own compile path would append -ftz=true. Without contraction, the same source gives the
# same bits wherever it is inlined.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ptxas-options=-v")
MATH_POLICY = {"fmad": "--fmad=false" not in _OPTIONS, "ftz": False, "use_fast_math": False}


class Build(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # in which ptxas reports registers and spills


def nvrtc_version() -> str:
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def supported_architectures() -> list[int]:
    return list(*_checked(nvrtc.nvrtcGetSupportedArchs()))


def cubin_path(module: Module, architecture: int, kernels: Path = KERNELS) -> Path:
    ingredients = (source_hash(kernels), module, architecture, _OPTIONS, nvrtc_version())
    return cached_build(
        f"{module.file}bin",
        ingredients,
        lambda path: path.write_bytes(compile_module(module, architecture, kernels).cubin),
    )


def compile_module(module: Module, architecture: int, kernels: Path = KERNELS) -> Build:
    headers = sorted(kernels.glob("*.cuh"))
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(
            (kernels / module.file).read_bytes(),
            module.file.encode(),
            len(headers),
            [header.read_bytes() for header in headers],
            [header.name.encode() for header in headers],
        )
    )
    options = [*_OPTIONS, f"--gpu-architecture=sm_{architecture}"]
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
