"""Calls a user's reference, and works out how closely a kernel can be expected to match it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from bench.contract.problem import Arrays
from bench.errors import UsageError, unknown
from bench.families.own.arrays import Declared, is_numeric
from bench.families.own.workload import Workload
from bench.model.noise import Noise, Nudge, size_of_inputs
from bench.model.numerics import differences, is_float, rounding_step
from bench.model.plan import Array
from bench.model.tolerance import Judgement
from bench.user_code import theirs

_NUDGES = 2
# A sum that is taken one term after another errs by many times what one rounding of its inputs
# moves it.
_ROUNDINGS = 32


class Reference:
    def __init__(self, work: Workload, inputs: Arrays) -> None:
        self._work, self._inputs = work, inputs
        self._nudged_runs = cache(self._run_nudged)
        self.expected = self._evaluate(_widened)
        for name, values in self.expected.items():
            if is_float(values.dtype) and (undefined := np.isnan(values)).any():
                raise UsageError(
                    f"The reference gives NaN in {np.count_nonzero(undefined):,} elements of "
                    f"{name}, and NaN never passes. Choose inputs for which it is defined."
                )

    def judge(self, output: Declared, found: Array) -> Judgement:
        """The reference is called again only for values that do not pass without noise."""
        expected, tolerance = self.expected[output.name], output.tolerance
        plain = tolerance.judge(expected, found)
        if not (plain.mismatch and tolerance.admits_noise(output.dtype)):
            return plain
        noise = Noise(expected, size_of_inputs(self._inputs.values()))
        is_double = output.dtype in (np.float64, np.complex128)
        for moved in self._nudged_runs(np.dtype(np.float64 if is_double else np.float32)):
            noise.add(differences(expected, moved[output.name]))
        return tolerance.judge(expected, found, noise)

    def _run_nudged(self, precision: np.dtype[Any]) -> list[Arrays]:
        """Return nothing if the reference insists on its inputs, as on rows that sum to one."""

        def nudge(seed: int, values: Array) -> Array:
            return Nudge(_widened(values), _ROUNDINGS * rounding_step(precision), seed).times(1)

        with suppress(Exception), np.errstate(all="ignore"):
            converters = (partial(nudge, seed) for seed in range(_NUDGES))
            return [self._evaluate(each, floats_only=True) for each in converters]
        return []

    def _evaluate(self, convert: Callable[[Array], Array], floats_only: bool = False) -> Arrays:
        """The reference gets copies, so it may work in place."""
        given = {name: self._inputs[name] for name in self._work.reference_arguments()}
        given = {k: convert(v) if is_float(v.dtype) else v.copy() for k, v in given.items()}
        returned = theirs(lambda: self._work.reference(**given))
        outputs = {each.name: each for each in self._work.outputs}
        if not isinstance(returned, Mapping):
            if len(outputs) > 1 or returned is None or isinstance(returned, tuple):
                form = ", ".join(f"'{name}': ..." for name in outputs)
                raise UsageError(f"The reference must return its outputs by name: {{{form}}}.")
            returned = dict.fromkeys(outputs, returned)
        for name in returned.keys() - outputs.keys():
            raise unknown("output", str(name), outputs, "The reference returns it.")
        if missing := [name for name in outputs if name not in returned]:
            raise UsageError(f"The reference does not return the output {missing[0]}.")
        return {
            name: _expected(output, returned[name])
            for name, output in outputs.items()
            if is_float(output.dtype) or not floats_only
        }


def _widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _expected(output: Declared, returned: object) -> Array:
    about = f"The reference's {output.name}"
    try:
        values = np.asarray(returned)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{about} is no NumPy array: {error}") from None
    if not is_numeric(values.dtype) or (values.dtype.kind == "c") > (output.dtype.kind == "c"):
        raise UsageError(f"{about} holds {values.dtype}, but the output is {output.description}.")
    shapes = [tuple(size for size in each if size != 1) for each in (values.shape, output.shape)]
    # Kernels often see a matrix as a flat array. Two different matrices are a mistake.
    is_flat = min(map(len, shapes)) <= 1 and values.size == np.prod(output.shape)
    if shapes[0] != shapes[1] and not is_flat:
        raise UsageError(
            f"{about} has the shape {values.shape}, but the output is {output.description}."
        )
    values = np.ascontiguousarray(values).reshape(output.shape or 1)
    if is_float(output.dtype):
        return _widened(values.astype(np.complex128) if output.dtype.kind == "c" else values)
    with np.errstate(invalid="ignore"):
        whole = values.astype(output.dtype)
    if not np.array_equal(whole, values):
        raise UsageError(
            f"{about} has values that {output.dtype} cannot hold. Round or convert them in the "
            "reference, as the kernel should."
        )
    return whole
