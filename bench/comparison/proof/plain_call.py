"""Finds what a plain call does that its capture would not: it may wait, or run other operations.

Libraries ask PyTorch whether they are being captured, and then take another path. Hugging Face
models do so to avoid looking at the values of an attention mask.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.comparison.sites import Site, site_of_caller
from bench.comparison.state.autograd_graphs import gradients_on_other_streams
from bench.comparison.state.find_arrays import Named
from bench.devices.cuda.calls import GATE_PATIENCE_NS
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import native_calls
from bench.formatting import listed
from bench.measure.timed_loop import time_call_and_sync, time_gated
from bench.model.plan import Array

_Call = Callable[[], object]
# Every spelling of `torch.cuda.is_current_stream_capturing` ends in this global of that module.
_QUESTION = "_cuda_isCurrentStreamCapturing"


@dataclass
class PlainCall:
    # The file and line at which it waits for the GPU. It is empty if the place is not known.
    waits_at: str | None = None
    replays_a_graph: bool = False
    # The parameters whose gradients it adds up on another stream.
    stale_parameters: list[str] = field(default_factory=list)
    # PyTorch's operations that run more often in a plain call, and in a capture.
    only_plain: list[str] = field(default_factory=list)
    only_captured: list[str] = field(default_factory=list)
    # Each place at which it would wait under capture too, and the optimizers that it steps.
    waits_in_capture: list[Site] = field(default_factory=list)
    optimizers: list[Any] = field(default_factory=list)

    @property
    def waits(self) -> bool:
        return self.waits_at is not None

    @property
    def has_other_operations(self) -> bool:
        return bool(self.only_plain or self.only_captured)

    @property
    def other_operations(self) -> str:
        sides = ("a plain call", self.only_plain), ("the capture", self.only_captured)
        return ", and ".join(f"{who} runs more of {listed(ones, 3)}" for who, ones in sides if ones)


def watched(call: _Call, reset: _Call, tensors: Iterable[Named]) -> PlainCall:
    """Watch one plain call of work that uses PyTorch and is warmed up."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    cuda, seen, questions = sys.modules["torch"].cuda, PlainCall(), list[None]()
    stream, is_capturing = cuda.current_stream(), getattr(cuda.graphs, _QUESTION)

    def answer() -> object:
        questions.append(None)
        return is_capturing()

    def replay(graph: object, usual: Callable[[object], None] = cuda.CUDAGraph.replay) -> None:
        # On another stream, the timing would not wait for it.
        seen.replays_a_graph |= cuda.current_stream() == stream
        usual(graph)

    reset()
    with (
        _replaced(cuda.graphs, _QUESTION, answer),
        _replaced(cuda.CUDAGraph, "replay", replay),
        gradients_on_other_streams(tensors) as seen.stale_parameters,
        register_optimizer_step_pre_hook(lambda each, *_: seen.optimizers.append(each)),
        _noting_waits() as waits,
    ):
        call()
    seen.waits_at = waits[0].place if waits else None
    seen.waits_in_capture = waits
    if questions and not seen.replays_a_graph:
        # Work that raises when it believes in a capture is refused by the real one, with the cause.
        with suppress(Exception):
            plain = _operations(call, reset)
            with _noting_waits() as captured_waits:
                captured = _operations(as_if_captured(call), reset)
            seen.waits_in_capture = captured_waits
            seen.only_plain, seen.only_captured = _more(plain, captured), _more(captured, plain)
    return seen


def as_if_captured(call: _Call) -> _Call:
    """Runs at once the very operations that a capture would record."""

    def pretending() -> object:
        with _replaced(sys.modules["torch"].cuda.graphs, _QUESTION, lambda: True):
            return call()

    return pretending


def waits_behind_the_gate(device: CudaDevice, calls: Array) -> bool:
    """Find a wait in any library, but not its place. The calls must fit in the driver's queue.

    A quick call that twice fails to return while the GPU is held is waiting for the GPU.
    """
    with native_calls():
        enqueue_us, _ = time_call_and_sync(device.instruments, calls)
        return 4000 * enqueue_us < GATE_PATIENCE_NS and all(
            np.isnan(time_gated(device.instruments, calls, 1)) for _ in range(2)
        )


@contextmanager
def _noting_waits() -> Iterator[list[Site]]:
    cuda, waits = sys.modules["torch"].cuda, list[Site]()
    usual = cuda.get_sync_debug_mode()

    def note(message: object, *_: object, **__: object) -> None:
        if "called a synchronizing" in str(message):
            waits.append(site_of_caller(sys._getframe()))

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note
        cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            cuda.set_sync_debug_mode(usual)


def _operations(call: _Call, reset: _Call) -> Counter[str]:
    """Count operations with the legacy profiler. A dispatch mode would turn `torch.compile` off."""
    from torch.autograd import profiler_legacy

    autograd = sys.modules["torch"].autograd
    reset()
    with warnings.catch_warnings(action="ignore"):
        autograd._enable_profiler_legacy(profiler_legacy.profile().config())
    try:
        call()
    finally:
        threads = autograd._disable_profiler_legacy()
    names = (event.name() for events in threads for event in events)
    return Counter(name.removeprefix("aten::") for name in names if name.startswith("aten::"))


def _more(these: Counter[str], those: Counter[str]) -> list[str]:
    """Return what `these` has more of. Long names come first, since they are whole kernels."""
    return sorted(these - those, key=lambda name: (name in those, -len(name), name))


@contextmanager
def _replaced(holder: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, usual)
