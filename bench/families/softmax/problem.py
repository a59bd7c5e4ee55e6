"""A softmax case as the runner sees it."""

import hashlib
from collections.abc import Callable

import numpy as np

from bench.contract.problem import TIMED_FIXTURE, Arrays, Problem
from bench.devices.base import Device, Program
from bench.families.softmax.cases import Case
from bench.families.softmax.checks import DeviceCheck, SoftmaxChecker
from bench.families.softmax.inputs import fixture_input
from bench.families.softmax.layout import Layout
from bench.families.softmax.reference import Reference
from bench.model.plan import Array
from bench.model.variant import Variant
from bench.records.summary import CaseRecord

SAVED_TRACE_ROWS = 128


class SoftmaxProblem(Layout, Problem):
    case: Case
    operation = "softmax"

    def __init__(self, case: Case, seed: int) -> None:
        super().__init__(case, seed)
        self._seed = seed
        self.inputs, self.outputs = {"input": self.input}, {"output": self.output}
        self.copied = self.input, self.output
        self.has_small_traces = case.rows <= SAVED_TRACE_ROWS

    @property
    def sha256(self) -> str:
        kind = f"{self.case.family} {self.case.dtype}".encode()
        return hashlib.sha256(kind + self.row_lengths.tobytes()).hexdigest()

    def record(self) -> CaseRecord:
        record = self.case.record()
        record.tiles = self.tiles
        record.row_lengths = self.row_lengths.tolist() if np.ptp(self.row_lengths) else None
        return record

    def checker(self, values: Arrays) -> SoftmaxChecker:
        return SoftmaxChecker(Reference(self, values["input"]))

    def fixture(self, number: int) -> Arrays:
        return {"input": fixture_input(self, number, self._seed)}

    def input_sha256(self) -> str:
        digest = hashlib.sha256(self.sha256.encode())
        if self.case.input:
            digest.update(self.fixture(TIMED_FIXTURE)["input"].view(np.uint8).data)
        return digest.hexdigest()

    def shaped(self, name: str, values: Array) -> Array:
        return values.reshape(self.rows, -1) if self.case.family == "row" else values

    def quick_check(self, device: Device, values: Arrays) -> Callable[[Variant, Program], bool]:
        return DeviceCheck(device, Reference(self, values["input"])).passes
