"""Plans for other people's softmax: cuDNN, and the peers PyTorch and Triton."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from bench.errors import UnsupportedError
from bench.families.pytorch import import_peer, skipped_if_it_raises, tensor_of, torch_on
from bench.families.sizes import ceil_div
from bench.families.softmax.layout import Layout
from bench.model.plan import BoundCall, Capacity, LibraryCall, Memory, Plan
from bench.model.variant import Config

# The most elements that one Triton program holds. It loops over a wider row, and reads it twice.
_WIDEST_HELD = 32768


def cudnn(layout: Layout, capacity: Capacity) -> Plan:
    if layout.elements >= 2**31:
        raise UnsupportedError("cuDNN takes tensors of fewer than 2^31 elements")
    return _plan("cudnn", layout, {})


def torch(layout: Layout, capacity: Capacity) -> Plan:
    return _plan("torch", layout, {})


def triton(layout: Layout, capacity: Capacity, config: Config) -> Plan:
    return _plan("triton", layout, config)


def triton_configs(layout: Layout, capacity: Capacity) -> list[Config]:
    """Narrow rows share a program, and small cases spread over more warps."""
    span = min(1 << (layout.cols - 1).bit_length(), _WIDEST_HELD)
    rows = (
        max(1, 1024 // span) if layout.rows * span >= 1024 * capacity.sms else max(1, 128 // span)
    )
    usual = 8 if span <= 1024 and layout.rows * span <= 2**19 else 32
    warps = (min(32, ceil_div(rows * span, 32 * values)) for values in (usual, 4, 8, 16, 32, 64))
    return [{"rows": rows, "span": span, "warps": count} for count in dict.fromkeys(warps)]


def _plan(library: str, layout: Layout, config: Config) -> Plan:
    def bind(memory: Memory, stream: int, cleanup: ExitStack) -> BoundCall:
        if library != "cudnn":
            return softmax_callable(library, layout, config, memory, stream)
        # This needs the CUDA packages, and only a GPU binds a call.
        from bench.families.softmax.cudnn import softmax_call

        return softmax_call(layout, memory, stream, cleanup)

    return Plan((LibraryCall(bind),))


def softmax_callable(
    library: str, layout: Layout, config: Config, memory: Memory, stream: int
) -> Callable[[], object]:
    """Return PyTorch's or Triton's softmax, on our buffers and our stream."""
    torch = torch_on(stream)
    x, y = (
        tensor_of(each, memory).view(layout.rows, layout.cols)
        for each in (layout.input, layout.output)
    )
    launch: Callable[[], object] = partial(torch.softmax, x, 1, out=y)
    if library == "triton":
        import_peer("triton")
        from bench.families.softmax.triton_softmax import launcher

        launch = launcher(x, y, **config)
    with skipped_if_it_raises():
        launch()
    return launch
