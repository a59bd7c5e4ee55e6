"""Measures how much of an output is rounding noise, by moving the inputs by one rounding.

An output whose true value is zero, such as the gradient of a bias before a batch norm, holds
nothing else. Its own size is then no scale for a tolerance.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Generic, TypeVar

import numpy as np

from bench.comparison.arrays import DeviceArray
from bench.errors import BenchError
from bench.model.numerics import nudged, typical_size, usual_difference, wide_chunks
from bench.model.plan import Array
from bench.model.tolerance import default_rtol, is_narrow

_TRIES, _TIMES_THE_MOVEMENT = 2, 8
_Contents = Mapping[DeviceArray, Array]
_Run = TypeVar("_Run")


class RoundingNoise(Generic[_Run]):
    """Nothing is called until an allowance is asked for."""

    def __init__(self, inputs: _Contents, run_from: Callable[[_Contents], _Run]) -> None:
        self._inputs, self._run_from = inputs, run_from
        self._runs_for = cache(self._runs)

    def allowance(
        self, values: Array, rtol: float, pick: Callable[[_Run], Iterable[Array]]
    ) -> float:
        """What rounding may add to `values`, which `pick` finds in a run."""
        runs, input_size = self._runs_for(rtol)
        moved = (each for run in runs for each in pick(run) if each.shape == values.shape)
        movement = max((usual_difference(values, each) for each in moved), default=0.0)
        # An output that moves by much of an input's size has crossed a threshold instead.
        most = float(np.sqrt(rtol)) * input_size
        # A narrow type's tolerance has room for usual rounding, and more would hide real errors.
        is_usual = is_narrow(rtol) and movement <= rtol * typical_size(values)
        return 0.0 if is_usual or movement > most else min(_TIMES_THE_MOVEMENT * movement, most)

    def _runs(self, rtol: float) -> tuple[list[_Run], float]:
        """Inputs of a coarser type than the output's stay, or they would hide real errors."""
        inputs = {
            array: values
            for array, values in self._inputs.items()
            if array.dtype.kind != "c"
            and 0 < default_rtol(array.dtype) <= rtol
            # A mask such as -1e9 is made of whole numbers, and says nothing of the inputs' size.
            and any(np.any(each != np.round(each)) for each in wide_chunks(values))
        }
        runs = []
        for random in map(np.random.default_rng, range(_TRIES if inputs else 0)):
            moved = {array: nudged(values, random) for array, values in inputs.items()}
            try:
                runs.append(self._run_from(moved))
            except BenchError:
                raise
            except Exception:  # the work insists on its inputs, such as a symmetric matrix
                return [], 0.0
        return runs, max(map(typical_size, inputs.values()), default=0.0)
