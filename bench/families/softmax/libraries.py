"""Plans for other people's softmax: cuDNN, and the peers PyTorch and Triton."""

from contextlib import ExitStack

from bench.errors import UnsupportedError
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
        # These need the CUDA packages, and only a GPU binds a call.
        from bench.families.softmax import cudnn, peers

        if library == "cudnn":
            return cudnn.softmax_call(layout, memory, stream, cleanup)
        return peers.softmax_callable(library, layout, config, memory, stream)

    return Plan((LibraryCall(bind),))
