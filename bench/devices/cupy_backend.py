"""GPU memory and kernel loading, through CuPy."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import cupy
from cuda.bindings import driver as cu

from bench.devices.base import POISON_BYTE, Memory
from bench.devices.build_cache import source_hash
from bench.devices.driver import checked
from bench.devices.nvrtc import cubin_path, nvrtc_version
from bench.errors import MachineError
from bench.plan import Buffer, Kernel, Module


class GpuMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self._allocations: list[Any] = []

    def release(self) -> None:
        super().release()
        self._allocations.clear()

    def free_bytes(self) -> int:
        return int(checked(cu.cuMemGetInfo())[0])

    def _allocate(self, buffer: Buffer) -> int:
        try:
            # Not from CuPy's pool, whose slack would hide overruns from compute-sanitizer.
            self._allocations.append(cupy.cuda.Memory(buffer.nbytes))
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MachineError(
                f"Cannot allocate {buffer.nbytes:,} bytes on the GPU ({error}). "
                "Free some memory, or choose a smaller case."
            ) from error
        return int(self._allocations[-1].ptr)

    # These two go to the default stream, which the non-blocking one would not wait for.
    def _poison(self, address: int, nbytes: int) -> None:
        checked(cu.cuMemsetD8(address, POISON_BYTE, nbytes))
        checked(cu.cuCtxSynchronize())

    def _copy(self, destination: int, source: int, nbytes: int) -> None:
        checked(cu.cuMemcpy(destination, source, nbytes))
        checked(cu.cuCtxSynchronize())


class CupyBackend:
    def __init__(self, ordinal: int, architecture: int, kernels: Path) -> None:
        cupy.cuda.Device(ordinal).use()
        self.memory: Memory = GpuMemory()
        self._architecture = architecture
        self._kernels = kernels
        self._loaded: dict[Kernel, Any] = {}

    def build(self, module: Module) -> Path:
        return cubin_path(module, self._architecture, self._kernels)

    def function(self, kernel: Kernel) -> int:
        if kernel not in self._loaded:
            path = self.build(kernel.module)
            try:
                self._loaded[kernel] = cupy.RawModule(path=str(path)).get_function(kernel.name)
            except cupy.cuda.driver.CUDADriverError as error:
                raise MachineError(
                    f"The driver cannot load {kernel.module.file} ({error}). Update the driver."
                ) from error
        return int(self._loaded[kernel].kernel.ptr)

    def versions(self) -> dict[str, str]:
        packages = {name: version(name) for name in ("cuda-bindings", "numba")}
        return {"nvrtc": nvrtc_version(), "cupy": cupy.__version__} | packages

    def kernel_hash(self) -> str:
        return source_hash(self._kernels)
