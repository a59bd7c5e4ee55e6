"""PyTorch's and Triton's softmax on our buffers and our stream, as Python callables."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from types import SimpleNamespace
from typing import Any

from bench.errors import UnsupportedError
from bench.families.softmax.layout import Layout
from bench.model.family import Config
from bench.model.plan import Buffer, Memory
from bench.redaction import without_this_machine


def versions() -> dict[str, str]:
    found = {}
    for package in ("torch", "triton"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def softmax_callable(
    library: str, layout: Layout, config: Config, memory: Memory, stream: int
) -> Callable[[], object]:
    torch = _import("torch")
    if not torch.cuda.is_available():
        raise UnsupportedError("the installed PyTorch cannot use this GPU")

    def tensor(buffer: Buffer) -> Any:
        data = (memory.address_of(buffer), False)
        interface = {"shape": (buffer.nbytes,), "typestr": "|u1", "data": data, "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
        return raw.view(getattr(torch, buffer.dtype.name)).view(layout.rows, layout.cols)

    x, y = tensor(layout.input), tensor(layout.output)
    # Set once, so that no call pays for a context manager. Triton launches there too.
    torch.cuda.set_stream(torch.cuda.ExternalStream(stream, x.device))
    launch: Callable[[], object] = partial(torch.softmax, x, 1, out=y)
    if library == "triton":
        _import("triton")
        from bench.families.softmax.triton_softmax import launcher

        launch = launcher(x, y, **config)
    try:
        launch()
    except Exception as error:  # whatever a peer cannot compile or launch, it has not served
        lines = str(error).strip().split("\n")
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        reason = f"it raised {type(error).__name__}: {without_this_machine(cause)}"
        raise UnsupportedError(reason) from error
    return launch


def _import(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"{package} cannot be imported: install the extra peers") from error
