"""Kernel launches as native calls, on one stream or forked over several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from bench.devices.cuda.driver import checked, entry_point
from bench.errors import UnsupportedError
from bench.model.plan import Start

Row = tuple[int, ...]

# An attribute's name in CUlaunchAttributeID, and the member of its value that switches it on.
_SWITCHES = {
    "cooperative": ("COOPERATIVE", "cooperative"),
    "dependent": ("PROGRAMMATIC_STREAM_SERIALIZATION", "programmaticStreamSerializationAllowed"),
}


class Call(NamedTuple):
    row: Row
    # Whatever the row's addresses point to, which must outlive its use.
    pointed_to: object


class Geometry(NamedTuple):
    grid: Sequence[int]
    block: Sequence[int]
    shared_bytes: int = 0
    cluster: Sequence[int] | None = None


def launch_call(
    function: int,
    geometry: Geometry,
    stream: int,
    starts: Sequence[Start],
    arguments: int,
    extra: int = 0,
) -> Call:
    """`arguments` and `extra` are addresses, as cuLaunchKernelEx takes them."""
    config = _config(geometry, starts)
    config.hStream = cu.CUstream(stream)
    row = (entry_point("cuLaunchKernelEx"), config.getPtr(), function, arguments, extra)
    return Call(row, config)


def allow_shared_memory(function: int, nbytes: int) -> None:
    """A block gets over 48 KiB in all only if its function asks. The limit is never lowered."""
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    if nbytes and nbytes > checked(cu.cuFuncGetAttribute(limit, function)):
        (refused,) = cu.cuFuncSetAttribute(function, limit, nbytes)
        if refused:
            raise UnsupportedError(
                f"this GPU cannot give a block {nbytes:,} bytes of dynamic shared memory"
            )


def prefer_carveout(function: int, percent: int) -> None:
    carveout = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
    checked(cu.cuFuncSetAttribute(function, carveout, percent))


def allow_large_cluster(function: int, geometry: Geometry, blocks: int) -> None:
    """Allow a cluster beyond the portable size, which not every GPU can run."""
    allowed = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
    (refused,) = cu.cuFuncSetAttribute(function, allowed, 1)
    # The launch's configuration may leave out a cluster size that the kernel itself declares.
    failed, resident = cu.cuOccupancyMaxActiveClusters(function, _config(geometry))
    if refused or failed or not resident:
        raise UnsupportedError(f"this GPU cannot run a cluster of {blocks} such blocks")


def _config(geometry: Geometry, starts: Sequence[Start] = ()) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
    config.sharedMemBytes = geometry.shared_bytes
    attributes = []
    for name, member in (_SWITCHES[start] for start in starts if start in _SWITCHES):
        attributes.append(_attribute(name))
        setattr(attributes[-1].value, member, 1)
    if geometry.cluster:
        attributes.append(_attribute("CLUSTER_DIMENSION"))
        size = attributes[-1].value.clusterDim
        size.x, size.y, size.z = geometry.cluster
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def _attribute(name: str) -> Any:
    attribute = cu.CUlaunchAttribute()
    attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute
