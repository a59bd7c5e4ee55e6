"""Streaming cache hints, as parameters of a tunable variant."""

from collections.abc import Iterable

from bench.contract.problem import Problem
from bench.model.plan import Capacity
from bench.model.variant import Config


def fits_in_l2(problem: Problem, capacity: Capacity) -> bool:
    return problem.case.bytes_moved <= capacity.l2_bytes


def with_hints(
    shapes: Iterable[Config], problem: Problem, capacity: Capacity, rereads: bool = False
) -> list[Config]:
    """Give each distinct shape the usual cache hints, and the first, the default, all others.

    Streaming loads help from memory, but would push out an input that could stay in L2.
    """
    usual = int(not (rereads or fits_in_l2(problem, capacity)))
    hints = [{"ld_cs": loads, "st_cs": stores} for stores in (1, 0) for loads in (usual, 1 - usual)]
    default, *others = {tuple(shape.items()): shape for shape in shapes}.values()
    return [default | hint for hint in hints] + [shape | hints[0] for shape in others]


def hint_defines(config: Config) -> dict[str, int]:
    return {"STREAM_LOADS": config["ld_cs"], "STREAM_STORES": config["st_cs"]}
