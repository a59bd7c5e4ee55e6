"""A workload as the runner sees it."""

import hashlib
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from bench.devices.base import Device, Program
from bench.errors import CheckError, UnsupportedError, UsageError
from bench.families.own.arrays import Declared
from bench.families.own.builds import Builds
from bench.families.own.checks import WorkloadChecker
from bench.families.own.family import DERIVED_SUFFIX, FAMILY, WorkloadCase
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.launch_orders import orders_of
from bench.families.own.poisons import POISONS
from bench.model.family import Variant
from bench.model.modes import STREAM
from bench.model.plan import Array, Buffer, Capacity, Launch, Memory, Plan
from bench.model.problem import TIMED_FIXTURE, Arrays, Checker, Problem, check_run
from bench.records.files import hash_bytes
from bench.records.summary import CaseRecord, Settings


class _Fixture(dict[str, Array]):
    number: int


class WorkloadProblem(Problem):
    case: WorkloadCase
    varies_poison = True

    def __init__(self, case: WorkloadCase, seed: int) -> None:
        self.case, self._work, self._seed = case, case.work, seed
        self.operation, self.builds = case.name, Builds(case.work)
        self._buffers = {
            each: Buffer(each.dtype, prod(each.shape), None, each.name, each.shape)
            for each in (*self._work.inputs, *self._work.outputs)
        }
        self.inputs = {each.name: self._buffers[each] for each in self._work.inputs}
        self.outputs = {each.name: self._buffers[each] for each in self._work.outputs}
        self._described = {each.name: each.description for each in self._buffers}
        self._checker: WorkloadChecker | None = None

    @property
    def sha256(self) -> str:
        return hash_bytes(repr(sorted(self._described.items())).encode())

    def record(self) -> CaseRecord:
        return CaseRecord(
            FAMILY,
            bytes_moved=self.case.bytes_moved,
            arrays=self._described,
            twins=self.case.twins,
            own_input=not any(callable(each.source) for each in self._work.inputs),
        )

    def checker(self, values: Arrays) -> WorkloadChecker:
        """The last one is kept, since making one runs the reference."""
        if self._checker is None or self._checker.inputs is not values:
            self._checker = WorkloadChecker(self._work, self, values)
        return self._checker

    def fixture(self, number: int) -> Arrays:
        values = _Fixture(
            {each.name: _draw(each, self._seed, number) for each in self._work.inputs}
        )
        values.number = number
        return values

    def input_sha256(self) -> str:
        """Functions are drawn with a fixed seed, so this changes with them and not with --seed."""
        digest = hashlib.sha256(self.sha256.encode())
        for array in sorted(self._work.arrays.values(), key=lambda each: each.name):
            if array.is_input:
                digest.update(_draw(array, 0, TIMED_FIXTURE).reshape(-1).view(np.uint8).data)
            elif array.is_output and array.initial is not None:
                digest.update(array.initial.reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def check_sha256(self, values: Arrays) -> str:
        digest = hashlib.sha256()
        for name, array in sorted(self._work.arrays.items()):
            digest.update(repr((name, array.tolerance)).encode())
            digest.update(b"" if array.initial is None else array.initial.tobytes())
        for _, expected in sorted(self.checker(values).expected.items()):
            # A reference that sums on several threads may differ in its last bits from run to run.
            with np.errstate(over="ignore"):
                rounded = expected.astype(np.float32) if expected.dtype.kind == "f" else expected
            digest.update(rounded.tobytes())
        return digest.hexdigest()

    def require_usable(self, device: Device, variants: Sequence[Variant]) -> None:
        for variant in variants:
            if variant.role != "floor":
                # The run itself records why a variant is skipped.
                with suppress(UnsupportedError):
                    variant.plan(self, device)
        if self.checker(self.fixture(TIMED_FIXTURE)).is_right_at_start():
            raise UsageError(
                f"The outputs of {self.case.name} match the reference before any kernel has run, "
                "so no check could fail. Choose other inputs, or a closer tolerance."
            )

    def run_checked(
        self,
        checker: Checker,
        values: Arrays,
        memory: Memory,
        variant: Variant,
        program: Program,
        mode: str,
    ) -> float:
        """The inputs are written again too, because the variant before may have changed them."""
        assert isinstance(checker, WorkloadChecker)
        assert isinstance(values, _Fixture)
        poison = checker.poison = POISONS[values.number, mode]
        for array, buffer in self._buffers.items():
            if array.is_output:
                memory.write(buffer, checker.start_of(array))
            elif array.is_input:
                memory.write(buffer, values[array.name])
            elif array.initial is None:
                memory.write(buffer, poison.filling(buffer.dtype, buffer.count))
            if not array.is_input and array.initial is None:
                memory.mark_unwritten(buffer)
        program.run(mode)
        for output in self.outputs.values():
            memory.require_defined(output)
        return checker.check(variant, program.plan, memory)

    def after_rounds(self, variant: str, device: Device, settings: Settings) -> None:
        """A GPU may hide a missing dependency between streams by luck, so this runs the launches
        one at a time, in the other orders that their dependencies allow.
        """
        own = self._work.variants
        declared = own.get(variant) or own.get(variant.removesuffix(DERIVED_SUFFIX))
        if not declared or len({step.stream for step in declared.steps}) == 1:
            return
        (built,) = (each for each in self.case.variants if each.name == variant)
        plan, checker = built.plan(self, device), self._checker
        assert checker  # the first check came before the rounds
        for order in orders_of(plan, device.parameters, settings.seed):
            program = device.load(_in_one_stream(plan, order))
            try:
                check_run(self, checker, checker.inputs, device.memory, built, program, STREAM.name)
            except CheckError as fault:
                raise CheckError(
                    f"{fault} (with its launches in another order that their streams allow, so "
                    "one of them may lack an `after`)"
                ) from None

    def shaped(self, name: str, values: Array) -> Array:
        return values.reshape(self._work.arrays[name].shape)

    def buffer_of(self, array: Declared, capacity: Capacity) -> Buffer:
        """A scratch array gets its buffer when a plan first names it."""
        if array not in self._buffers:
            shape = array.shape_on(GpuFacts(capacity))
            initial = array.initial
            if initial is not None:
                initial = np.broadcast_to(initial, shape).flatten()
            self._buffers[array] = Buffer(array.dtype, prod(shape), initial, array.name, shape)
        return self._buffers[array]


def _in_one_stream(plan: Plan, order: Sequence[int]) -> Plan:
    def queued(launch: Launch) -> Launch:
        start = "ordinary" if launch.start == "dependent" else launch.start
        return replace(launch, start=start, stream=0, after=())

    launches = plan.launches
    return Plan(tuple(queued(launches[number]) for number in order))


def _draw(array: Declared, seed: int, fixture: int) -> Array:
    """Each input has a generator of its own, so adding one changes no other."""
    return array.draw(np.random.default_rng([seed, fixture, zlib.crc32(array.name.encode())]))
