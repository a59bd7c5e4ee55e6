"""Our stream, as a user's CuPy and PyTorch code sees it: current, and capturing into own pools."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver as cu

from bench.devices.cuda.calls import now_ns
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import checked
from bench.devices.cuda.timed_stream import no_collection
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
        cleanup.enter_context(self.object)
        cleanup.enter_context(_spare_cupy_generators())
        self._random_state: Any = None
        self.adopt_torch()
        if self._torch:
            self._random_state = self._torch.cuda.get_rng_state()

    def adopt_torch(self) -> None:
        """To be tried again after a first call, in which PyTorch may start to use the GPU."""
        torch = sys.modules.get("torch")
        if self._torch is None and torch and torch.cuda.is_initialized():
            self._torch = torch
            stream = torch.cuda.ExternalStream(self.device.stream.handle)
            self._cleanup.enter_context(torch.cuda.stream(stream))

    def wait(self) -> None:
        """For every stream."""
        with waiting():
            checked(cu.cuCtxSynchronize())

    def restore_random_state(self) -> None:
        """Takes PyTorch's random numbers on the GPU back to where they were at the beginning."""
        if self._random_state is not None:
            self._torch.cuda.set_rng_state(self._random_state)
        elif (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            # It began to use the GPU during a call, so no number had been drawn before.
            torch.cuda.manual_seed(torch.cuda.initial_seed())

    def capture(self, function: Callable[[], object]) -> Capture:
        """However the function ends, the stream is out of capture afterwards."""
        capture, instruments = Capture(), self.device.instruments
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
