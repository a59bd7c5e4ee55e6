"""The loop family."""

from typing import TYPE_CHECKING

from bench.contract.family import Family
from bench.families.floors import EMPTY
from bench.families.loop import cases
from bench.families.loop.cases import CELL_BYTES, LoopCase
from bench.model.variant import Variant, lazily

if TYPE_CHECKING:
    from bench.contract.problem import Problem

_PLANS = "bench.families.loop.plans"
# The host holds both inputs, the reference's two grids for each, and what a check reads back.
_GRIDS_ON_DEVICE, _GRIDS_ON_HOST = 3, 8


class Loops(Family):
    name = "loop"
    name_forms = cases.LOOP_FORM
    views = "bench.families.loop.views:LoopViews"
    variants = (
        Variant(
            "host",
            "the host decides after each iteration",
            lazily(f"{_PLANS}:host"),
            colour="orange",
        ),
        Variant(
            "unrolled",
            "the host decides after several iterations",
            lazily(f"{_PLANS}:unrolled"),
            lazily(f"{_PLANS}:unrolled_configs"),
            colour="green",
        ),
        Variant(
            "while", "a WHILE node decides", lazily(f"{_PLANS}:while_node"), colour="vermilion"
        ),
        Variant(
            "tail",
            "a graph launches itself from the device",
            lazily(f"{_PLANS}:tail"),
            colour="purple",
        ),
        Variant(
            "persistent",
            "one cooperative kernel",
            lazily(f"{_PLANS}:persistent"),
            lazily(f"{_PLANS}:persistent_configs"),
            colour="blue",
        ),
        EMPTY,
    )

    def problem(self, case: LoopCase, seed: int) -> "Problem":
        from bench.families.loop.problem import LoopProblem

        return LoopProblem(case, seed)

    def case_from_name(self, name: str) -> LoopCase | None:
        return cases.case_from_name(name)

    def memory_needed(self, case: LoopCase) -> tuple[int, int]:
        grid_bytes = CELL_BYTES * case.side * case.pitch
        return _GRIDS_ON_DEVICE * grid_bytes, _GRIDS_ON_HOST * grid_bytes
