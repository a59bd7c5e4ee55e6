"""What a loop case is, and how its name spells it."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from bench.errors import UsageError
from bench.families.sizes import ceil_div
from bench.records.summary import CaseRecord

LOOP_FORM = "loop-SIDE-ITERATIONS"
MIN_SIDE, MAX_SIDE, MAX_ITERATIONS = 2, 16_384, 10_000
# NumPy takes minutes to check a solve that updates this many cells.
MAX_UPDATES = 10**11
CELL_BYTES, VECTOR_CELLS = 4, 4
_NUMBER = "(0|[1-9][0-9]{0,30})"
_NAME = re.compile(f"loop-{_NUMBER}-{_NUMBER}")


@dataclass(frozen=True, order=True)
class LoopCase:
    family: ClassVar[Literal["loop"]] = "loop"
    side: int
    # Of the timed input.
    iterations: int

    @property
    def name(self) -> str:
        return f"loop-{self.side}-{self.iterations}"

    @property
    def sizes(self) -> dict[str, int]:
        return {"side": self.side, "iterations": self.iterations}

    @property
    def pitch(self) -> int:
        """The cells of a row in memory, where it is padded to whole vectors."""
        return VECTOR_CELLS * ceil_div(self.side, VECTOR_CELLS)

    @property
    def bytes_moved(self) -> int:
        """Each iteration reads the grid once and writes it once."""
        return 2 * CELL_BYTES * self.side**2

    @property
    def changed_iterations(self) -> int:
        """About a quarter more are run. The difference is odd, so they end in the other buffer."""
        return self.iterations + 1 + 2 * (self.iterations // 8)

    @property
    def cap(self) -> int:
        """No variant does more iterations than this, whatever its input."""
        return 2 * self.iterations + 8


def case_from_name(name: str) -> LoopCase | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    side, iterations = map(int, match.groups())
    for is_allowed, rule in (
        (MIN_SIDE <= side <= MAX_SIDE, f"a grid's side is {MIN_SIDE} to {MAX_SIDE:,} cells"),
        (1 <= iterations <= MAX_ITERATIONS, f"a loop has 1 to {MAX_ITERATIONS:,} iterations"),
        (iterations <= side**2, f"a grid of this side converges within {side**2:,} iterations"),
        (iterations * side**2 <= MAX_UPDATES, f"a solve updates at most {MAX_UPDATES:,} cells"),
    ):
        if not is_allowed:
            raise UsageError(f"There is no case {name}: {rule}.")
    return LoopCase(side, iterations)


def case_of_record(record: CaseRecord | None) -> LoopCase | None:
    """Return None for a case of another family, and for one whose stored sizes are unusable."""
    if record is None or record.family != LoopCase.family:
        return None
    side, iterations = (record.sizes.get(key, 0) for key in ("side", "iterations"))
    return LoopCase(side, iterations) if side and iterations else None
