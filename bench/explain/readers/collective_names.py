"""Which kernels communicate between GPUs, and which operation each is."""

import re

from bench.kernel_names import base_name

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


def is_collective(kernel: str) -> bool:
    return bool(_NCCL.match(kernel) or _OTHER_LIBRARY.search(base_name(kernel, 200)))


def operation_in(name: str) -> int:
    """A place in OPERATIONS, from a kernel's name or from PyTorch's, such as all_gather_base."""
    plain = name.lower().replace("_", "").replace("crossdevicereduce", "allreduce")
    found = (at for at, each in enumerate(OPERATIONS) if each.lower() in plain)
    return next(found, len(OPERATIONS) - 1)
