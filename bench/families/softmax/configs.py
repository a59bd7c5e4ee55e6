"""What the variants that hold rows in registers share."""

from bench.families.softmax.layout import Layout
from bench.model.plan import Kernel

_REGISTERS_AN_SM = 65536
# A thread needs about this many registers beside the values that it holds.
_OTHER_REGISTERS = 24


def fits_in_registers(values: int, threads: int, blocks_per_sm: int) -> bool:
    """Whether an SM can hold that many blocks. No GPU since sm_75 holds under 1,024 threads."""
    resident = threads * blocks_per_sm
    return resident <= 1024 and resident * (values + _OTHER_REGISTERS) <= _REGISTERS_AN_SM


def team_kernel(name: str, layout: Layout, lanes: int, threads: int, **defines: int) -> Kernel:
    """A kernel whose rows are each held by `lanes` threads: see team.cuh."""
    module = layout.module(f"{name}.cu", LANES=lanes, THREADS=threads, **defines)
    return Kernel(module, name, threads, cluster=max(1, lanes // threads))
