"""What a user may say about the checks of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.comparison.work import Work
from bench.errors import UsageError, unknown
from bench.model.tolerance import Tolerance
from bench.records.fields import as_name

REFERENCE = "the reference"


@dataclass(frozen=True)
class CheckOptions:
    # The right outputs, a function that returns them, or the name of one of the callables.
    reference: object = None
    rtol: float | None = None
    atol: float | None = None
    outputs_differ: bool = False
    allow_changes: bool = False
    # The arrays that get new values for each call, or a function that returns them.
    inputs: object = None
    # What holds the arrays that need not agree between callables, or a function that returns it.
    scratch: object = None

    def __post_init__(self) -> None:
        Tolerance(self.rtol, self.atol)  # refuses what is no tolerance
        if self.outputs_differ and (self.reference is not None or self.has_tolerance):
            raise UsageError(
                "Outputs that are meant to differ are not compared, so `reference`, `rtol` and "
                "`atol` would have no effect. Leave out one or the other."
            )

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def standard(self, works: Sequence[Work]) -> Work:
        """Return what the callables are held to, which is one of them or the reference."""
        reference, first = self.reference, works[0]
        if reference is None:
            if self.has_tolerance and len(works) == 1:
                raise UsageError(
                    "`rtol` and `atol` apply between callables. Give a second one, or a "
                    "`reference`. A graph is always held closely to its own calls."
                )
            return first
        for work in works:
            is_named = isinstance(reference, str) and work.name == as_name(reference)
            if is_named or work.function is reference:
                return work
        if isinstance(reference, str):
            names = [work.name for work in works]
            raise unknown("reference", reference, names, f"There are {', '.join(names)}.")
        function = reference if callable(reference) else lambda: reference
        return Work(REFERENCE, function, first.outputs, first.reset)
