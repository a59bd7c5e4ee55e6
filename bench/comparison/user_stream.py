"""Our stream, as a user's CuPy and PyTorch code sees it: current, and capturing into own pools."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver as cu

from bench.comparison.out_of_memory import release_cached_memory
from bench.devices.cuda.calls import call_table, now_ns
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import checked
from bench.devices.cuda.graphs import Graph
from bench.devices.cuda.launching import Row
from bench.devices.cuda.timed_stream import no_collection
from bench.errors import DeviceFaultError, UnsupportedError
from bench.watchdog import waiting

_THREAD_LOCAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@dataclass
class Capture:
    """Memory that was allocated during the capture is the graph's for as long as this lives."""

    graph: int = 0
    microseconds: float = 0.0
    # What the driver said at the end, and what the callable raised.
    status: str = ""
    error: Exception | None = None
    returned: object = None
    cupy_blocks: list[Any] = field(default_factory=list)
    torch_graph: Any = None
    # PyTorch's generators on the GPU that the graph may draw from.
    generators: list[Any] = field(default_factory=list)

    def seed_replay(self) -> None:
        """PyTorch's graph has no kernels, but its replay tells ours where random numbers start."""
        if self.torch_graph:
            self.torch_graph.replay()


class UserStream:
    def __init__(self, device: CudaDevice, cleanup: ExitStack) -> None:
        """The stream is current until `cleanup` closes."""
        self.device = device
        self._cleanup = cleanup
        self._torch: Any = None
        # What the user has queued on other streams, such as making the inputs.
        self.wait()
        cleanup.callback(cu.cuCtxSynchronize)
        self.object = device.backend.stream_object(device.stream.handle)
        cleanup.callback(_release_after_all, self.object)
        cleanup.enter_context(self.object)
        cleanup.enter_context(_spare_cupy_generators())
        self._random_state: Any = None
        self.adopt_torch()
        if self._torch:
            self._random_state = self._torch.cuda.get_rng_state()

    def adopt_torch(self) -> None:
        """Make our stream PyTorch's. Try again after a first call, which may start PyTorch."""
        torch = sys.modules.get("torch")
        if self._torch is None and torch and torch.cuda.is_initialized():
            self._torch = torch
            stream = torch.cuda.ExternalStream(self.device.stream.handle)
            self._cleanup.enter_context(torch.cuda.stream(stream))

    @property
    def uses_torch(self) -> bool:
        return self._torch is not None

    def wait(self) -> None:
        """Wait for every stream."""
        with waiting():
            checked(cu.cuCtxSynchronize())

    def restore_random_state(self) -> None:
        """Takes PyTorch's random numbers on the GPU back to where they were at the beginning."""
        if self._random_state is not None:
            self._torch.cuda.set_rng_state(self._random_state)
        elif (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            # It began to use the GPU during a call, so no number had been drawn before.
            torch.cuda.manual_seed(torch.cuda.initial_seed())

    def capture(self, function: Callable[[], object], generators: Iterable[Any] = ()) -> Capture:
        """However the function ends, the stream is out of capture afterwards."""
        capture, instruments = Capture(), self.device.instruments
        if self._torch:
            gpu = self._torch.cuda.current_device()
            on_gpu = (each for each in generators if each.device.type == "cuda")
            own = (each for each in on_gpu if each.device.index in (None, gpu))
            capture.generators = list(
                dict.fromkeys([self._torch.cuda.default_generators[gpu], *own])
            )
        release_cached_memory(self.object)
        with (
            no_collection(),
            self.device.backend.private_pool(capture.cupy_blocks),
            self._begun(capture),
        ):
            start = now_ns(instruments)
            try:
                capture.returned = function()
            except Exception as error:
                capture.error = error
            finally:
                status, graph = cu.cuStreamEndCapture(self.device.stream.handle)
                capture.microseconds = (now_ns(instruments) - start) / 1000
        capture.status, capture.graph = (status.name, 0) if status else ("", int(graph))
        return capture

    def seeding_rows(self, capture: Capture) -> list[Row]:
        """Return what PyTorch launches before each replay of a graph that draws random numbers.

        It fills one word with the seed and one with the offset, for each generator in use. These
        are the same kernels, on words of our own, so that compiled code can launch them.
        """
        offsets = [each.get_offset() for each in capture.generators]
        capture.seed_replay()
        pairs = zip(capture.generators, offsets, strict=True)
        in_use: int = sum(each.get_offset() != offset for each, offset in pairs)
        if not in_use:
            return []
        words = [self._torch.ones(1, dtype=self._torch.int64, device="cuda") for _ in range(2)]
        self._cleanup.callback(words.clear)
        fill = self.device.row_calling(lambda: [word.fill_(1) for word in words])
        graph = Graph(self.device.own_graph(self.device.stream.capture([fill])[0]))
        try:
            rows = [self.device.keep(each) for each in graph.as_launches(self.device.stream.handle)]
            self.device.stream.time(call_table(rows), then_sync=True)
        except (UnsupportedError, DeviceFaultError):  # the driver will not launch them alone
            rows = [fill]
        return in_use * rows

    def end_any_capture(self) -> None:
        """Ctrl-C may come just after one has begun, and until it ends no array can be copied."""
        status, graph = cu.cuStreamEndCapture(self.device.stream.handle)
        if not status:
            cu.cuGraphDestroy(graph)

    @contextmanager
    def _begun(self, capture: Capture) -> Iterator[None]:
        handle = self.device.stream.handle
        if not self._torch:
            checked(cu.cuStreamBeginCapture(handle, _THREAD_LOCAL))
            yield
            return
        # Only a capture that PyTorch begins gets its private pool and replayable random numbers.
        capture.torch_graph = self._torch.cuda.CUDAGraph()
        # Left to the collector, it could free cuBLAS's workspace under a later comparison's graph.
        self._cleanup.callback(capture.torch_graph.reset)
        # From 2.14 on, PyTorch registers a generator when it is used, and warns if we do.
        for generator in capture.generators[1:] if self._torch.__version__ < (2, 14) else ():
            capture.torch_graph.register_generator_state(generator)
        stream = self._torch.cuda.current_stream()
        capture.torch_graph.capture_begin(capture_error_mode="thread_local")
        try:
            yield
        finally:
            # PyTorch gets an empty capture to end. Ending a failed one would raise halfway, and
            # leave its allocator and its generator capturing for good.
            checked(cu.cuStreamBeginCapture(handle, _THREAD_LOCAL))
            with self._torch.cuda.stream(stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")
                capture.torch_graph.capture_end()


def _release_after_all(stream: object) -> None:
    """What is cached for our stream is of no use to the user's."""
    with suppress(Exception):  # after a fault, which this must not hide
        release_cached_memory(stream)


@contextmanager
def _spare_cupy_generators() -> Iterator[None]:
    """The state of CuPy's global generators cannot be saved, so the work draws from new ones.

    CuPy makes those when they are first used. Its public way to swap them would load cuRAND.
    """
    generators = getattr(sys.modules.get("cupy.random._generator"), "_random_states", {})
    users = dict(generators)
    generators.clear()
    try:
        yield
    finally:
        generators.clear()
        generators.update(users)
