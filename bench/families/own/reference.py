"""Calls a user's reference, and works out how closely a kernel can be expected to match it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from math import inf

import numpy as np

from bench.contract.problem import Arrays
from bench.errors import UsageError, unknown
from bench.families.own.arrays import Declared, is_numeric
from bench.families.own.workload import Workload
from bench.model.numerics import differences, is_float, nudged, typical_size, usual_difference
from bench.model.plan import Array
from bench.model.tolerance import Judgement, Tolerance, default_rtol, is_narrow
from bench.user_code import theirs

_NUDGES = 2
# An error of less than this share of the closest tolerance needs no estimate of the noise.
_CLEAR_PASS = 0.1
# A sum that is taken one term after another errs by many times what one rounding of its inputs
# moves it. The larger factor applies only while it stays within a few rtol of the larger elements.
_TIMES_THE_MOVEMENT, _TIMES_FOR_LONG_SUMS, _MOST_RTOLS = 8, 128, 3
# An output has no cancellation if no rounding moves any element by more than this share of rtol.
_STEADY = 0.1
# Below this size, an intermediate value in fp32 may have been flushed to zero.
_UNDERFLOW = 1e-30
# Near a change of sign, usual formulas for tanh, sin or erf have a small absolute error. This
# share of the usual atol is some thirty roundings of a typical element in fp32.
_NEAR_ZERO = 1 / 25


class Reference:
    def __init__(self, work: Workload, inputs: Arrays) -> None:
        self._work, self._inputs = work, inputs
        self.expected = self._evaluate(_widened)
        for name, values in self.expected.items():
            if is_float(values.dtype) and (undefined := np.isnan(values)).any():
                raise UsageError(
                    f"The reference gives NaN in {np.count_nonzero(undefined):,} elements of "
                    f"{name}, and NaN never passes. Choose inputs for which it is defined."
                )

    def judge(self, output: Declared, found: Array) -> Judgement:
        """The reference is called again only if the closest check is not clearly passed."""
        expected, tolerance = self.expected[output.name], output.tolerance
        if tolerance != Tolerance() or not is_float(output.dtype):
            return tolerance.judge(expected, found)
        rtol, least_atol = default_rtol(output.dtype), inf
        if not is_narrow(rtol):
            has_one_sign = expected.dtype.kind != "c" and not expected.min() < 0 < expected.max()
            least_atol = _UNDERFLOW if has_one_sign else _NEAR_ZERO * rtol * typical_size(expected)
        closest = tolerance.judge(expected, found, least_atol=least_atol)
        if (not closest.mismatch and closest.worst_share < _CLEAR_PASS) or np.isnan(found).any():
            return closest
        moved = [each[output.name] for each in self._nudged_runs(output)]
        if not is_narrow(rtol) and self._is_steady(output, moved, rtol):
            return closest
        return tolerance.judge(expected, found, _noise(expected, moved, rtol))

    def _is_steady(self, output: Declared, moved: list[Array], rtol: float) -> bool:
        """Whether every element, however small, is known to its relative precision."""
        expected = self.expected[output.name]
        if all(np.array_equal(each, expected) for each in moved):
            return False  # whole numbers are not nudged, so nothing has been learnt
        # In fp32 the formula's own cancellation shows, such as that of 1 + tanh(x).
        rounded = [each[output.name] for each in self._single_runs if output.dtype == np.float32]
        allowed = _STEADY * rtol * np.abs(expected) + _UNDERFLOW
        return all(np.all(differences(expected, each) <= allowed) for each in (*moved, *rounded))

    def _nudged_runs(self, output: Declared) -> list[Arrays]:
        is_double = output.dtype in (np.float64, np.complex128)
        return self._nudged_in_double if is_double else self._nudged_in_single

    @cached_property
    def _nudged_in_single(self) -> list[Arrays]:
        return self._nudged_in(np.float32)

    @cached_property
    def _nudged_in_double(self) -> list[Arrays]:
        return self._nudged_in(np.float64)

    def _nudged_in(self, precision: type) -> list[Arrays]:
        random = np.random.default_rng(0)

        def nudge(values: Array) -> Array:
            if values.dtype.kind == "c":
                return nudge(values.real) + 1j * nudge(values.imag)
            return _widened(nudged(values.astype(precision), random))

        return self._attempts(nudge, _NUDGES)

    @cached_property
    def _single_runs(self) -> list[Arrays]:
        return self._attempts(lambda values: values.astype(np.float32), 1)

    def _attempts(self, convert: Callable[[Array], Array], count: int) -> list[Arrays]:
        """Empty if the reference insists on its inputs, such as a symmetric matrix."""
        with suppress(Exception), np.errstate(all="ignore"):
            return [self._evaluate(convert, floats_only=True) for _ in range(count)]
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


def _noise(expected: Array, moved: list[Array], rtol: float) -> float:
    """What rounding may add to any element, beyond the usual atol."""
    movement = max((usual_difference(expected, each) for each in moved), default=0.0)
    if not np.isfinite(movement):
        return 0.0
    larger = usual_difference(np.nan_to_num(expected, posinf=0, neginf=0), np.zeros_like(expected))
    for_long_sums = min(_TIMES_FOR_LONG_SUMS * movement, _MOST_RTOLS * rtol * larger)
    noise = max(_TIMES_THE_MOVEMENT * movement, for_long_sums)
    # A narrow type's tolerance has room for usual rounding, and more would hide real errors.
    return 0.0 if is_narrow(rtol) and noise <= rtol * typical_size(expected) else noise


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
