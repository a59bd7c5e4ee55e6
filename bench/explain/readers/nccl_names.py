"""Which kernels are NCCL's, and which operation each is."""

import re

OPERATIONS = (
    *("AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Broadcast", "SendRecv", "Reduce"),
    *("Send", "Recv", "Gather", "Scatter", "other"),
)
# A kernel of the user's that only takes an NCCL type as an argument is no collective.
_NCCL = re.compile(r"(void |_Z\d+)?(\w+::|\(anonymous namespace\)::)*(nccl[A-Z]|rccl|msccl)")


def is_collective(kernel: str) -> bool:
    return bool(_NCCL.match(kernel))


def operation_in(name: str) -> int:
    """A place in OPERATIONS, from a kernel's name or from PyTorch's, such as all_gather_base."""
    plain = name.lower().replace("_", "")
    found = (at for at, each in enumerate(OPERATIONS) if each.lower() in plain)
    return next(found, len(OPERATIONS) - 1)
