"""What a host call does, from its name in the CUDA runtime, the CUDA driver or HIP."""

import re
from enum import IntEnum


class Role(IntEnum):
    OTHER = 0
    GRAPH_LAUNCH = 1
    SYNC = 2
    BLOCKING_COPY = 3
    ALLOCATION = 4
    QUERY = 5
    # It waits for the device, though its name does not say so.
    FREE = 6
    BEGIN_CAPTURE = 7
    END_CAPTURE = 8
    INSTANTIATE = 9


_SUFFIXES = re.compile(r"(_v\d+|_ptsz|_ptds|_spt)+$")
_ROLES = {
    Role.GRAPH_LAUNCH: "GraphLaunch",
    Role.SYNC: "(Device|Ctx|Thread|Stream|Event)Synchronize",
    Role.BLOCKING_COPY: r"(Drv)?Memcpy(?!.*Async)\w*",
    Role.ALLOCATION: "(Malloc|HostAlloc|HostMalloc|Mem(Host)?Alloc)"
    "(Host|Managed|Pitch|Array|3D|3DArray)?",
    Role.FREE: "(Free|HostFree|MemFree)(Host|Array)?",
    Role.QUERY: "(Stream|Event)Query",
    Role.BEGIN_CAPTURE: r"StreamBeginCapture\w*",
    Role.END_CAPTURE: "StreamEndCapture",
    Role.INSTANTIATE: r"Graph(Instantiate\w*|Upload)",
}
_KERNEL_LAUNCH = re.compile(r"(cuda|cu|hip)(Ext)?(Module)?Launch(Cooperative)?Kernel\w*")


def launches_kernel(name: str) -> bool:
    return bool(_KERNEL_LAUNCH.fullmatch(name))


def plain_name(name: str) -> str:
    """Strip the version and the mark of a per-thread default stream."""
    return _SUFFIXES.sub("", name)


def role_of(name: str) -> Role:
    matches = (role for role, form in _ROLES.items() if re.fullmatch(f"(cuda|cu|hip){form}", name))
    return next(matches, Role.OTHER)
