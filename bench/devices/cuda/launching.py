"""Kernel launches as native calls, on one stream or forked over several."""

from collections.abc import Mapping, Sequence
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
    config = _config(geometry)
    config.hStream = cu.CUstream(stream)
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
    row = (entry_point("cuLaunchKernelEx"), config.getPtr(), function, arguments, extra)
    return Call(row, config)


def allow_large_cluster(function: int, geometry: Geometry, blocks: int) -> None:
    """For a kernel that declares clusters beyond the portable size, which not every GPU can run."""
    allowed = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
    (refused,) = cu.cuFuncSetAttribute(function, allowed, 1)
    # The launch's configuration may leave out a cluster size that the kernel itself declares.
    failed, resident = cu.cuOccupancyMaxActiveClusters(function, _config(geometry))
    if refused or failed or not resident:
        raise UnsupportedError(f"this GPU cannot run a cluster of {blocks} such blocks")


def new_stream() -> int:
    return int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))


class Forks:
    """Streams by number, from the origin on, and the calls that fork and join them."""

    def __init__(self, origin: int) -> None:
        self._streams = {0: origin}
        self._events: dict[int, int] = {}

    def streams(self, count: int) -> Mapping[int, int]:
        for number in range(count):
            if number not in self._streams:
                self._streams[number] = new_stream()
            if count > 1 and number not in self._events:
                untimed = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
                self._events[number] = int(checked(cu.cuEventCreate(untimed)))
        return self._streams

    def around(self, rows: Sequence[Row], count: int) -> list[Row]:
        """No stream starts before the origin's earlier work ends, and the origin waits for all."""
        if count == 1:
            return list(rows)
        streams, events, others = self.streams(count), self._events, range(1, count)
        record, wait = entry_point("cuEventRecord"), entry_point("cuStreamWaitEvent")
        return [
            (record, events[0], streams[0]),
            *((wait, streams[other], events[0]) for other in others),
            *rows,
            *((record, events[other], streams[other]) for other in others),
            *((wait, streams[0], events[other]) for other in others),
        ]


def _config(geometry: Geometry) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
    config.sharedMemBytes = geometry.shared_bytes
    return config


def _attribute(name: str) -> Any:
    attribute = cu.CUlaunchAttribute()
    attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute
