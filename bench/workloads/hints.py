"""Which cache hints a case gets."""

from bench.plan import Capacity
from bench.workloads.layout import Layout


def fits_in_l2(layout: Layout, capacity: Capacity) -> bool:
    return layout.case.bytes_moved <= capacity.l2_bytes


def cache_hints(layout: Layout, capacity: Capacity) -> dict[str, int]:
    """Streaming loads help from memory, but would push out an input that could stay in L2."""
    return {"STREAM_LOADS": not fits_in_l2(layout, capacity), "STREAM_STORES": True}
