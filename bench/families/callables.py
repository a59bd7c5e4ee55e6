"""The family of the cases that `compare` records. They come from callables, not plans."""

from typing import Any, NoReturn

from bench.contract.family import Family
from bench.errors import UsageError
from bench.records.format1 import COMPARISON_FAMILY, COMPARISON_MODES


class Callables(Family):
    name = COMPARISON_FAMILY
    modes = COMPARISON_MODES
    views = "bench.comparison.views:ComparisonViews"

    def problem(self, case: Any, seed: int) -> NoReturn:
        raise UsageError("A callable is measured by `compare`.")
