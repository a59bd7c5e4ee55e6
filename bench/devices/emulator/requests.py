"""Describes a launch to the runtime, or refuses one that no GPU would start."""

import ctypes
from collections.abc import Sequence
from math import prod

from bench.devices.emulator.modules import LoadedKernel
from bench.devices.emulator.native import Extent, LaunchRequest
from bench.errors import CheckError, UnsupportedError
from bench.model.plan import Launch, dimensions

# These are an H100's. A user's kernel may count on as many resident blocks as a larger GPU holds.
_LARGE_GPU_SMS, _SM_THREADS, _SM_BLOCKS = 192, 2048, 32
_MOST_THREADS_A_BLOCK, _MOST_SHARED_BYTES, _MOST_BLOCKS_A_CLUSTER = 1024, 227 * 1024, 16
_MOST_BLOCKS_ACROSS = 65535
# So many threads would take the emulator many minutes.
_MOST_THREADS_A_GRID = 2**31


def request_for(
    launch: Launch, kernel: LoadedKernel, arguments: Sequence[bytes], resident: int, may_grow: bool
) -> LaunchRequest:
    """`resident` blocks run at once. With `may_grow`, more start if all of those are waiting."""
    entry, declared = kernel.entry, launch.kernel
    kernel.require_known_instructions()
    cluster = dimensions(tuple(entry.directives.get("reqnctapercluster", ())) or declared.cluster)
    shared = [declared.shared_bytes, *(each.nbytes for each in entry.shared[1:])]
    most_resident = _require_startable(launch, kernel, cluster, sum(shared))
    if launch.start == "cooperative":
        resident = launch.blocks

    parameters = bytearray(sum(entry.parameters[-1]) if entry.parameters else 0)
    if len(arguments) != len(entry.parameters):
        raise CheckError(f"kernel {kernel.name} takes {len(entry.parameters)} arguments")
    for (offset, size), argument in zip(entry.parameters, arguments, strict=True):
        parameters[offset : offset + size] = argument[:size].ljust(size, b"\0")
    return LaunchRequest(
        module=kernel.module.handle,
        parameters=bytes(parameters),
        parameter_bytes=len(parameters),
        shared_bytes=(ctypes.c_uint32 * len(shared))(*shared),
        shared_count=len(shared),
        after=(ctypes.c_uint32 * len(launch.after))(*launch.after),
        after_count=len(launch.after),
        entry=entry.entry,
        slots=entry.slots,
        stack_bytes=entry.stack_bytes + -entry.stack_bytes % 16,
        grid=Extent(*dimensions(launch.grid)),
        block=Extent(*dimensions(declared.block)),
        cluster=Extent(*cluster),
        stream=launch.stream,
        is_dependent=launch.start == "dependent",
        # A GPU starts blocks in order, and scans count on that. Our own kernels must not.
        starts_in_order=declared.module.is_users,
        resident=resident,
        most_resident=most_resident if may_grow else resident,
    )


def _require_startable(
    launch: Launch, kernel: LoadedKernel, cluster: tuple[int, ...], shared_bytes: int
) -> int:
    """Return the most blocks that a GPU could hold at once."""
    threads, grid = launch.kernel.threads, dimensions(launch.grid)
    if launch.blocks * threads > _MOST_THREADS_A_GRID:
        raise UnsupportedError(f"{kernel.name} has too many threads for the emulator")
    directives = kernel.entry.directives
    bound = directives.get("maxntid") or directives.get("reqntid") or [_MOST_THREADS_A_BLOCK]
    a_sm = min(
        _SM_BLOCKS, _SM_THREADS // max(threads, 1), _MOST_SHARED_BYTES // max(shared_bytes, 1)
    )
    most_resident = _LARGE_GPU_SMS * a_sm
    limits = {
        "blocks": (launch.blocks, _MOST_THREADS_A_GRID),
        "blocks along y or z": (max(grid[1:]), _MOST_BLOCKS_ACROSS),
        "threads a block": (threads, min(prod(bound), _MOST_THREADS_A_BLOCK)),
        "blocks a cluster": (prod(cluster), _MOST_BLOCKS_A_CLUSTER),
        "bytes of shared memory": (max(shared_bytes, 1), _MOST_SHARED_BYTES),
    }
    if launch.start == "cooperative" and launch.kernel.module.is_users:
        limits["blocks in a cooperative launch"] = (launch.blocks, most_resident)
    for what, (asked, most) in limits.items():
        if not 1 <= asked <= most:
            raise CheckError(
                f"kernel {kernel.name} cannot start with {asked:,} {what}: "
                f"a GPU takes from 1 to {most:,}"
            )
    if any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise CheckError(
            f"kernel {kernel.name} cannot start: its grid {grid} is not made of whole clusters "
            f"of {cluster}"
        )
    return most_resident
