"""A quick check of an output against the reference, made on the device."""

from contextlib import suppress

import numpy as np

from bench.devices.base import Device, Program
from bench.errors import CheckError
from bench.families.softmax.checks import MAY_ROUND_TWICE, check_softmax_of
from bench.families.softmax.layout import Layout
from bench.families.softmax.reference import Reference
from bench.model.plan import Array, Buffer, Kernel, Launch, Plan
from bench.model.variant import Variant

_THREADS = 256


class DeviceCheck:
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
        if is_wrong and variant.name in MAY_ROUND_TWICE:
            with suppress(CheckError):
                check_softmax_of(variant, self._memory.read(self._output), self._reference)
        return not is_wrong


def check_launch(
    layout: Layout, expected: Buffer, absolute: float, relative: float, is_wrong: Buffer, sms: int
) -> Launch:
    kernel = Kernel(layout.module("device_check.cu", THREADS=_THREADS), "device_check", _THREADS)
    bounds = (np.int64(layout.elements), np.float32(absolute), np.float32(relative))
    return Launch(kernel, 4 * sms, (layout.output, expected, *bounds, is_wrong))
