"""What the tunable variants share in choosing their configurations."""

from collections.abc import Iterable

from bench.families.softmax.layout import Layout
from bench.model.plan import Capacity, Kernel
from bench.records.summary import Config

# Clusters and programmatic dependent launch both begin here.
HOPPER = 90
_REGISTERS_AN_SM = 65536
# A thread needs about this many registers beside the values that it holds.
_OTHER_REGISTERS = 24


def fits_in_l2(layout: Layout, capacity: Capacity) -> bool:
    return layout.case.bytes_moved <= capacity.l2_bytes


def fits_in_registers(values: int, threads: int, blocks_per_sm: int) -> bool:
    """Whether an SM can hold that many blocks. No GPU since sm_75 holds under 1,024 threads."""
    resident = threads * blocks_per_sm
    return resident <= 1024 and resident * (values + _OTHER_REGISTERS) <= _REGISTERS_AN_SM


def with_hints(
    shapes: Iterable[Config], layout: Layout, capacity: Capacity, rereads: bool = False
) -> list[Config]:
    """Each distinct shape with the usual cache hints, and the first, the default, with all others.

    Streaming loads help from memory, but would push out an input that could stay in L2.
    """
    usual = int(not (rereads or fits_in_l2(layout, capacity)))
    hints = [{"ld_cs": loads, "st_cs": stores} for stores in (1, 0) for loads in (usual, 1 - usual)]
    default, *others = {tuple(shape.items()): shape for shape in shapes}.values()
    return [default | hint for hint in hints] + [shape | hints[0] for shape in others]


def team_kernel(name: str, layout: Layout, lanes: int, threads: int, **defines: int) -> Kernel:
    """A kernel whose rows are each held by `lanes` threads: see team.cuh."""
    module = layout.module(f"{name}.cu", LANES=lanes, THREADS=threads, **defines)
    return Kernel(module, name, threads, cluster=max(1, lanes // threads))


def hint_defines(config: Config) -> dict[str, int]:
    return {"STREAM_LOADS": config["ld_cs"], "STREAM_STORES": config["st_cs"]}
