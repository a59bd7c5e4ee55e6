"""Checks a variant's outputs against the reference, and that it left its inputs alone."""

from math import prod

import numpy as np

from bench.contract.problem import Arrays, Checker, Problem
from bench.errors import CheckError
from bench.families.own.arrays import Declared
from bench.families.own.poisons import Poison
from bench.families.own.reference import Reference
from bench.families.own.task_table import require_no_strays
from bench.families.own.workload import Workload
from bench.model.numerics import is_float
from bench.model.plan import Array, Memory, Plan
from bench.model.tolerance import Judgement
from bench.model.variant import Variant

_FROM_POISON = (
    "were computed from memory or a variable that nothing had written. An array that a kernel "
    "adds to needs `zero` first"
)


class WorkloadChecker(Checker):
    def __init__(self, work: Workload, problem: Problem, inputs: Arrays) -> None:
        self._work, self._problem, self.inputs = work, problem, inputs
        self._reference = Reference(work, inputs)
        self.expected = self._reference.expected
        # That of the run that is being checked.
        self.poison = Poison.NAN
        # Most runs give the very bits of the run before, which then need no judging.
        self._last_passed: dict[str, tuple[Array, float]] = {}

    def start_of(self, output: Declared) -> Array:
        """Return what an output holds before a checked run."""
        if output.is_input:
            return self.inputs[output.name]
        if output.initial is not None:
            return output.initial
        filling = self.poison.filling(output.dtype, prod(output.shape))
        if self.poison is not Poison.NAN or is_float(output.dtype):
            return filling
        # Integers have no NaN, so an element whose right value has a NaN's bits gets zero.
        is_right = _bits(self.expected[output.name]).reshape(-1) == _bits(filling)
        _bits(filling)[is_right] = 0
        return filling

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        worst = max(self._check_output(output, memory) for output in self._work.outputs)
        for name, values in self.inputs.items():
            found = memory.read(self._problem.inputs[name])
            if name not in self.expected and (changed := _differing(values, found)).any():
                raise CheckError(
                    f"it overwrote its input {name}, first at {_place(changed, values.shape)}, "
                    "so each timed call would get other values. Declare the array with `inout`, "
                    "or work on a `copy` of it"
                )
        if plan.tasks:
            require_no_strays(plan.tasks, memory.read(plan.tasks.stamps))
        return worst

    def is_right_at_start(self) -> bool:
        """Return whether a kernel that does nothing would pass."""
        starts = ((each, self.start_of(each)) for each in self._work.outputs)
        return not any(self._judge(output, start).mismatch for output, start in starts)

    def _check_output(self, output: Declared, memory: Memory) -> float:
        found = memory.read(self._problem.outputs[output.name])
        if (last := self._last_passed.get(output.name)) and not _differing(last[0], found).any():
            return last[1]
        # The other poisons may be right values, so only this one shows what was not written.
        is_poisoned = self.poison is Poison.NAN and not output.is_input and output.initial is None
        if is_poisoned and (unwritten := ~_differing(self.start_of(output), found)).any():
            raise CheckError(
                f"{output.name} still holds its poison in {np.count_nonzero(unwritten):,} of "
                f"{found.size:,} elements, first at {_place(unwritten, output.shape)}. They "
                f"were not written, or {_FROM_POISON}"
            )
        mismatch, share = self._judge(output, found)
        if mismatch and self.poison is not Poison.NAN:
            mismatch += f". Memory that nothing had written held {self.poison.value} in this check"
        elif mismatch and is_float(found.dtype) and np.isnan(found).any():
            mismatch += f". Perhaps its NaNs {_FROM_POISON}"
        if mismatch:
            raise CheckError(f"{output.name} {mismatch}")
        self._last_passed[output.name] = found, share
        return share

    def _judge(self, output: Declared, found: Array) -> Judgement:
        expected = self.expected[output.name]
        if output.dtype.kind == "b":
            # NumPy would take any byte but zero for True.
            return output.tolerance.judge(_bits(expected), _bits(found).reshape(expected.shape))
        return self._reference.judge(output, found.reshape(expected.shape))


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _differing(first: Array, second: Array) -> Array:
    """Return, for each element, whether its bytes differ."""
    kind = f"u{first.itemsize}" if first.itemsize in (1, 2, 4, 8) else f"V{first.itemsize}"
    differing: Array = first.reshape(-1).view(kind) != second.reshape(-1).view(kind)
    return differing


def _place(marked: Array, shape: tuple[int, ...]) -> list[int]:
    return [int(each) for each in np.unravel_index(marked.argmax(), shape or (1,))]
