"""What every peer that is written in PyTorch needs: our buffers as tensors, and our stream."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from types import SimpleNamespace
from typing import Any

from bench.errors import UnsupportedError
from bench.model.plan import Buffer, Memory
from bench.redaction import without_this_machine


def versions() -> dict[str, str]:
    found = {}
    for package in ("torch", "triton"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def import_peer(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"{package} cannot be imported: install the extra peers") from error


def torch_on(stream: int) -> Any:
    """Return PyTorch, with our stream as its current one. Triton launches there too."""
    torch = import_peer("torch")
    if not torch.cuda.is_available():
        raise UnsupportedError("the installed PyTorch cannot use this GPU")
    # It is set once, so that no call pays for a context manager.
    torch.cuda.set_stream(torch.cuda.ExternalStream(stream))
    return torch


def tensor_of(buffer: Buffer, memory: Memory) -> Any:
    """Return a flat tensor that shares the buffer's memory."""
    torch = import_peer("torch")
    data = (memory.address_of(buffer), False)
    interface = {"shape": (buffer.nbytes,), "typestr": "|u1", "data": data, "version": 2}
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
    return raw.view(getattr(torch, buffer.dtype.name))


@contextmanager
def skipped_if_it_raises() -> Iterator[None]:
    """Whatever a peer cannot compile or launch, it has not served."""
    try:
        yield
    except Exception as error:
        lines = str(error).strip().split("\n")
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        reason = f"it raised {type(error).__name__}: {without_this_machine(cause)}"
        raise UnsupportedError(reason) from error
