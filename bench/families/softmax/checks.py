"""The study's numerical checks. Each asks that something hold, so that NaN cannot pass."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bench.contract.problem import Checker
from bench.devices.base import Device, Program
from bench.errors import CheckError, UnsupportedError
from bench.families.softmax.elements import Tolerance
from bench.families.softmax.layout import Layout
from bench.families.softmax.reference import Reference
from bench.model.plan import Array, Buffer, Kernel, Launch, Memory, Plan
from bench.model.variant import Variant

# Small enough for the float64 temporaries to stay in the CPU's cache.
_CHUNK = 1 << 15
_FP32 = Tolerance()
# These run the same code on each task.
_SAME_BITS_AS = {"phased": "separate", "dag": "separate"}
# On some shapes cuDNN keeps exponentials in the output type. In fp16 and bf16 the second rounding
# can exceed the tolerance, which rules it out of that case but is no fault of the run.
_MAY_ROUND_TWICE = ("cudnn",)
_CHECK_THREADS = 256


class SoftmaxChecker(Checker):
    """Besides the reference, each variant must match its own bits in every mode, traced or not."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self.expected = reference, {"output": reference.softmax}
        self._passed: dict[str, tuple[Array, float]] = {}

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        output = memory.read(self._reference.layout.output)
        twin = variant.name if variant.name in self._passed else _SAME_BITS_AS.get(variant.name)
        first = self._passed.get(twin or "")
        self._passed.pop(variant.name, None)  # so that no other is held to a variant that fails
        # Bits that have passed once need no second comparison with float64.
        if not (first and same_bits(output, first[0])):
            error = _check_softmax_of(variant, output, self._reference)
            if first:
                raise CheckError(f"the output is not bit-identical to the first output of {twin}")
            first = output, error
        for each in plan.intermediates:
            values = each.decode(memory.read(each.buffer))
            check_close(each.name, values, getattr(self._reference, each.name))
        self._passed[variant.name] = first
        return first[1]


def check_close(
    what: str,
    values: Array,
    expected: Array,
    tolerance: Tolerance = _FP32,
    locate: Callable[[int], str] = "index {}".format,
) -> float:
    """Returns the largest error as a share of the tolerance."""
    worst = 0.0
    for start in range(0, len(expected), _CHUNK):
        got, right = values[start : start + _CHUNK], expected[start : start + _CHUNK]
        with np.errstate(invalid="ignore"):
            shares = np.abs(got - right) / (tolerance.absolute + tolerance.relative * np.abs(right))
        shares[got == right] = 0  # the max of a masked tile is -inf on both sides
        if not (largest := float(shares.max())) <= 1:
            at = int(np.argmin(shares <= 1))
            raise CheckError(
                f"{what} at {locate(start + at)} is {got[at]:.8g}, not {right[at]:.8g}"
            )
        worst = max(worst, largest)
    return worst


def check_softmax(output: Array, reference: Reference) -> float:
    layout = reference.layout
    output, tolerance = output.astype(np.float32, copy=False), layout.element.tolerance
    worst = check_close("the output", output, reference.softmax, tolerance, layout.locate)
    for holds, fault in (
        (output >= 0, "is negative"),
        ((output == 0) | (reference.input > -np.inf), "is masked but not zero"),
    ):
        if not holds.all():
            raise CheckError(f"the output at {layout.locate(int(holds.argmin()))} {fault}")
    sums = np.add.reduceat(output, layout.row_starts, dtype=np.float64)
    sums_to_one = np.abs(sums - 1) <= tolerance.of_row_sum(layout.row_lengths)
    if not sums_to_one.all():
        row = sums_to_one.argmin()
        raise CheckError(f"row {row} of the output sums to {sums[row]:.8g}, not 1")
    return worst


def _check_softmax_of(variant: Variant, output: Array, reference: Reference) -> float:
    """A variant that may round twice is ruled out by an error of two roundings, and not failed."""
    try:
        return check_softmax(output, reference)
    except CheckError as fault:
        once = reference.layout.element.tolerance
        if variant.name not in _MAY_ROUND_TWICE or once == _FP32:
            raise
        twice = Tolerance(2 * once.rounding, 2 * once.underflow)
        values = output.astype(np.float32)
        check_close("the output", values, reference.softmax, twice, reference.layout.locate)
        raise UnsupportedError(f"it misses the tolerance of one rounding, as {fault}") from fault


def same_bits(first: Array, second: Array) -> bool:
    unsigned = f"u{first.itemsize}"
    return np.array_equal(first.view(unsigned), second.view(unsigned))


class DeviceCheck:
    """The tuner has many outputs to check, so this compares them on the device."""

    def __init__(self, device: Device, reference: Reference) -> None:
        layout, tolerance = reference.layout, reference.layout.element.tolerance
        self._memory = device.memory
        self._output, self._reference = layout.output, reference
        self._is_wrong = Buffer.holding(np.zeros(1, np.uint32))

        def against(expected: Array, absolute: float, relative: float) -> Program:
            buffer = Buffer.holding(expected.astype(np.float32, copy=False))
            launch = check_launch(layout, buffer, absolute, relative, self._is_wrong, device.sms)
            return device.load(Plan((launch,)))

        self._softmax = against(reference.softmax, tolerance.absolute, tolerance.relative)
        self._copy = against(reference.input, 0, 0)

    def passes(self, variant: Variant, program: Program) -> bool:
        """Raises UnsupportedError where `run` would skip the variant for rounding twice."""
        self._memory.reset(self._output)
        self._memory.reset(self._is_wrong)
        program.run("graph")
        (self._copy if variant.role == "floor" else self._softmax).run("stream")
        is_wrong = self._memory.read(self._is_wrong)[0]
        if is_wrong and variant.name in _MAY_ROUND_TWICE:
            with suppress(CheckError):
                _check_softmax_of(variant, self._memory.read(self._output), self._reference)
        return not is_wrong


def check_launch(
    layout: Layout, expected: Buffer, absolute: float, relative: float, is_wrong: Buffer, sms: int
) -> Launch:
    module = layout.module("device_check.cu", THREADS=_CHECK_THREADS)
    kernel = Kernel(module, "device_check", _CHECK_THREADS)
    bounds = (np.int64(layout.elements), np.float32(absolute), np.float32(relative))
    return Launch(kernel, 4 * sms, (layout.output, expected, *bounds, is_wrong))
