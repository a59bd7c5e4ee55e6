"""The loop family."""

from bench.contract.family import Family
from bench.families.floors import EMPTY
from bench.families.loop import cases
from bench.families.loop.cases import CELL_BYTES, LoopCase
from bench.model.variant import Variant, lazily, planned_in

_PLANS = "bench.families.loop.plans"
# The host holds both inputs, the reference's two grids for each, and what a check reads back.
_GRIDS_ON_DEVICE, _GRIDS_ON_HOST = 3, 8


class Loops(Family):
    name = "loop"
    name_forms = cases.LOOP_FORM
    problem_class = "bench.families.loop.problem:LoopProblem"
    views = "bench.families.loop.views:LoopViews"
    variants = (
        planned_in(_PLANS, "host", "the host decides after each iteration", colour="orange"),
        planned_in(
            _PLANS,
            "unrolled",
            "the host decides after several iterations",
            is_tunable=True,
            colour="green",
        ),
        Variant(
            "while", "a WHILE node decides", lazily(f"{_PLANS}:while_node"), colour="vermilion"
        ),
        planned_in(_PLANS, "tail", "a graph launches itself from the device", colour="purple"),
        planned_in(_PLANS, "persistent", "one cooperative kernel", is_tunable=True, colour="blue"),
        EMPTY,
    )

    def case_from_name(self, name: str) -> LoopCase | None:
        return cases.case_from_name(name)

    def memory_needed(self, case: LoopCase) -> tuple[int, int]:
        grid_bytes = CELL_BYTES * case.side * case.pitch
        return _GRIDS_ON_DEVICE * grid_bytes, _GRIDS_ON_HOST * grid_bytes
