"""GPU memory, kernel loading and launches from Python, through CuPy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cupy
from cuda.bindings import driver as cu

from bench.devices.base import Memory
from bench.devices.cuda.compilers import cached_compile, cubin_path
from bench.devices.cuda.driver import checked
from bench.devices.cuda.nvrtc import nvrtc_version
from bench.errors import MachineError
from bench.model.plan import Buffer, Kernel, Launch, Module, dimensions, pack_arguments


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
    def fill(self, address: int, nbytes: int, byte: int) -> None:
        checked(cu.cuMemsetD8(address, byte, nbytes))
        checked(cu.cuCtxSynchronize())

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        checked(cu.cuMemcpy(destination, source, nbytes))
        checked(cu.cuCtxSynchronize())


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CupyBackend:
    """The memory and the loaded kernels of the current context."""

    def __init__(self, ordinal: int, architecture: int, kernels: Path) -> None:
        cupy.cuda.Device(ordinal).use()
        self.memory: Memory = GpuMemory()
        self._architecture = architecture
        self.kernels = kernels
        self._loaded: dict[Kernel, Any] = {}

    def build(self, module: Module) -> Path:
        return cubin_path(module, self._architecture, self.kernels)

    def function(self, kernel: Kernel) -> int:
        if kernel not in self._loaded:
            path, symbol = self.build(kernel.module), kernel.name
            if symbol in kernel.module.templates:
                build = cached_compile(kernel.module, self._architecture, self.kernels)
                symbol = build.entries[symbol].symbol
            try:
                self._loaded[kernel] = cupy.RawModule(path=str(path)).get_function(symbol)
            except cupy.cuda.driver.CUDADriverError as error:
                raise MachineError(
                    f"The driver cannot load {Path(kernel.module.file).name} ({error}). "
                    "Update the driver."
                ) from error
        return int(self._loaded[kernel].kernel.ptr)

    def variable_address(self, module: Module, symbol: str) -> int:
        """CuPy loads each path once, so this is the very module that the kernels come from."""
        return int(cupy.RawModule(path=str(self.build(module))).get_global(symbol).ptr)

    def python_launcher(self, launches: Sequence[tuple[Launch, int]]) -> Callable[[], None]:
        """Return a function that makes each launch on its stream, as a Python program would."""
        streams = {handle: self.stream_object(handle) for handle in {on for _, on in launches}}
        prepared = []
        for launch, handle in launches:
            self.function(launch.kernel)
            arguments = tuple(each[0] for each in pack_arguments(launch, self.memory.address_of))
            shape = dimensions(launch.grid), dimensions(launch.kernel.block)
            prepared.append((self._loaded[launch.kernel], *shape, arguments, streams[handle]))

        def launch_all() -> None:
            for kernel, grid, block, arguments, stream in prepared:
                kernel(grid, block, arguments, stream=stream)

        return launch_all

    def stream_object(self, handle: int) -> AbstractContextManager[Any]:
        """Return a context in which the stream is current."""
        stream: AbstractContextManager[Any] = cupy.cuda.Stream.from_external(_Stream(handle))
        return stream

    @contextmanager
    def private_pool(self, blocks: list[Any]) -> Iterator[None]:
        """Give arrays new memory meanwhile, which lives as long as it stays in `blocks`."""

        def allocate(nbytes: int) -> Any:
            # A capture forbids cudaMalloc, since a replay would not repeat it. None needs to.
            relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            before = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
            try:
                blocks.append(cupy.cuda.Memory(nbytes))
            finally:
                checked(cu.cuThreadExchangeStreamCaptureMode(before))
            return cupy.cuda.MemoryPointer(blocks[-1], 0)

        pool = cupy.cuda.MemoryPool(allocate)
        with cupy.cuda.using_allocator(pool.malloc):
            yield

    def versions(self) -> dict[str, str]:
        packages = {name: version(name) for name in ("cuda-bindings", "numba")}
        return {"nvrtc": nvrtc_version(), "cupy": cupy.__version__} | packages
