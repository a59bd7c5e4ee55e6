"""What a kernel does, as far as its name says."""

import re
from enum import IntEnum

from bench.kernel_names import base_name


class KernelKind(IntEnum):
    UNKNOWN = 0
    # Elementwise work, a norm, a copy or a reduction.
    SIMPLE = 1
    # A matrix product, a convolution or attention.
    MATRIX = 2
    # A collective, a sort or a scan, which no other kernel could take in.
    GLOBAL = 3


_MATRIX = re.compile(
    r"(?i)gemm|gemv|matmul|matvec|nvjet|cutlass|cijk_|[^a-z]b?mm[^a-z]|[^a-z](x|wg?)?mma|conv(?!ert)|winograd"
    r"|[dw]grad|cudnn_|fmha|flash_(fwd|bwd|attn)|marlin|triton_tem"
)
_ATTENTION = re.compile(r"(?i)attention|attn")
_GLOBAL = re.compile(r"(?i)sort|scan|topk|fft")
# These may stand anywhere in a name, and the short words only between other characters.
_SIMPLE = re.compile(
    r"(?i)elementwise|pointwise|norm|reduce|softmax|copy|memcpy|memset|triton_+(poi|red|per)|cupy_"
    r"|activat|[gs][ei]lu|relu|sigmoid|dropout|residual|rotary|embed|gather|scatter|index|quant"
    r"|convert|transpose|argm(ax|in)|multi_tensor|reshape|catarray"
    r"|[^a-z](add|sub|mul|div|scale|bias|sum|mean|max|min|exp|sqrt|tanh|cast|fill|cat|rope|act"
    r"|s?axpy|bn|mask|clamp)[^a-z]"
)
OPERATIONS = (
    *("AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Broadcast", "SendRecv", "Reduce"),
    *("Send", "Recv", "Gather", "Scatter", "other"),
)
# A kernel of the user's that only takes an NCCL type as an argument is no collective.
_NCCL = re.compile(
    r"(void |_Z\d+)?(\w+::|\(anonymous namespace\)::)*(nccl[A-Z]|rccl|msccl|deep_ep::)"
)
# Frameworks have collectives of their own, over symmetric memory or NVSHMEM.
_OTHER_LIBRARY = re.compile(
    r"(?i)(?<!block)(?<!warp)(?<!block_)(?<!warp_)all_?(reduce|gather|to_?all)|reduce_?scatter"
    r"|cross_device_reduce|^nvshmem|send_?recv"
)
_LONGEST_READ = 1000


def is_collective(kernel: str) -> bool:
    return bool(_NCCL.match(kernel) or _OTHER_LIBRARY.search(base_name(kernel, 200)))


def operation_in(name: str) -> int:
    """Find a collective in OPERATIONS by its kernel's name or by PyTorch's, such as all_gather."""
    plain = name.lower().replace("_", "").replace("crossdevicereduce", "allreduce")
    found = (at for at, each in enumerate(OPERATIONS) if each.lower() in plain)
    return next(found, len(OPERATIONS) - 1)


def kind_of(name: str) -> KernelKind:
    """The function's own name counts first, since template arguments can name anything."""
    if is_collective(name):
        return KernelKind.GLOBAL
    for text in (f" {base_name(name, _LONGEST_READ)} ", f" {name[:_LONGEST_READ]} "):
        # Inductor lists the operators that a kernel came from, such as addmm, in its name.
        if re.match(r" triton_+(poi|red|per)", text):
            return KernelKind.SIMPLE
        for form, kind in (
            (_MATRIX, KernelKind.MATRIX),
            (_GLOBAL, KernelKind.GLOBAL),
            (_SIMPLE, KernelKind.SIMPLE),
            (_ATTENTION, KernelKind.MATRIX),
        ):
            if form.search(text):
                return kind
    return KernelKind.UNKNOWN
