"""A workload as the runner sees it."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from bench.contract.problem import (
    CHANGED_FIXTURE,
    TIMED_FIXTURE,
    Arrays,
    Checker,
    Problem,
    check_run,
)
from bench.devices.base import Device, Program
from bench.errors import CheckError, UnsupportedError, UsageError
from bench.families.own.arrays import Declared
from bench.families.own.builds import Builds, stamps_of
from bench.families.own.case import DEPENDENT_SUFFIX, FAMILY, WorkloadCase
from bench.families.own.checks import WorkloadChecker
from bench.families.own.constants import Constants
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.launch_orders import orders_of
from bench.families.own.launches import Launches
from bench.families.own.loops import forget_passes, passes_made, require_same_passes
from bench.families.own.poisons import POISONS
from bench.model.modes import GRAPH, STREAM
from bench.model.plan import Array, Buffer, Capacity, Launch, Memory, Plan
from bench.model.variant import Variant
from bench.records.files import hash_bytes
from bench.records.folder import CaseResult
from bench.records.summary import CaseRecord, LoopRecord, Settings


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
        filling = (each.array for each in self._work.constants.values())
        timed_values = {each.name: _draw(each, seed, TIMED_FIXTURE) for each in filling}
        self.constants = Constants(self._work, self.builds, timed_values)
        # By variant, the plan with a loop that was checked first, which is the one that is timed.
        self._loops: dict[str, Plan] = {}
        # By a user's variant and the input: its passes, and the way that was first to make them.
        self._passes: dict[tuple[Launches | None, int], tuple[int, str]] = {}
        if any(each.loop for each in self._work.variants.values()):
            # One solve is already a batch of launches.
            self.fullest_batch = 1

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
        declared = {each: own for each in variants if (own := self.case.declared(each.name))}
        twins = [each for each in declared if each.name not in self._work.variants]
        self._plan_each((each for each in declared if each not in twins), device)
        wanted = (
            (own.module, each in twins and each.name.endswith(DEPENDENT_SUFFIX), stamps)
            for each, own in declared.items()
            for stamps in (None, stamps_of(own) if each.is_traced else None)
        )
        self.builds.prebuild(wanted, device)
        self._plan_each(twins, device)
        if self.checker(self.fixture(TIMED_FIXTURE)).is_right_at_start():
            raise UsageError(
                f"The outputs of {self.case.name} match the reference before any kernel has run, "
                "so no check could fail. Choose other inputs, or a closer tolerance."
            )

    def _plan_each(self, variants: Iterable[Variant], device: Device) -> None:
        for variant in variants:
            # The run itself records why a variant is skipped.
            with suppress(UnsupportedError):
                variant.plan(self, device)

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
        if program.plan.repeat:
            forget_passes(program.plan, memory)
        with self.constants.filled(program.plan, values, memory):
            program.run(mode)
        passes = passes_made(program.plan, memory) if program.plan.repeat else None
        for output in self.outputs.values():
            memory.require_defined(output)
        error = checker.check(variant, program.plan, memory)
        if passes:
            self._loops.setdefault(variant.name, program.plan)
            key, way = (self.case.declared(variant.name), values.number), f"{variant.name} ({mode})"
            require_same_passes(passes, *self._passes.setdefault(key, (passes, way)))
        if passes and (values.number, mode) == (CHANGED_FIXTURE, GRAPH.name):
            # A second call follows as the timed calls do, so that the emulator checks those too.
            program.run(mode)
            passes_made(program.plan, memory)
        return error

    def add_findings(self, result: CaseResult) -> None:
        record = result.record
        for variant in (each for each in record.passed if each in self._loops):
            plan = self._loops[variant]
            passes, _ = self._passes[self.case.declared(variant), TIMED_FIXTURE]
            by_host = 0 if plan.is_graph_only else len(plan.one_pass(0).steps)
            record.loops[variant] = LoopRecord(passes, by_host)

    def after_rounds(self, variant: str, device: Device, settings: Settings) -> None:
        if variant in self._loops:
            # The count has gone on since the last check, and so covers every timed call.
            passes_made(self._loops[variant], device.memory)
        self._check_other_orders(variant, device, settings.seed)

    def _check_other_orders(self, variant: str, device: Device, seed: int) -> None:
        """A GPU may hide a missing dependency between streams by luck, so this runs the launches
        one at a time, in the other orders that their dependencies allow.
        """
        declared = self.case.declared(variant)
        if not declared or len({step.stream for step in declared.steps}) == 1:
            return
        (built,) = (each for each in self.case.variants if each.name == variant)
        plan, checker = built.plan(self, device), self._checker
        assert checker  # the first check came before the rounds
        mode = GRAPH if plan.is_graph_only else STREAM
        for order in orders_of(plan, device.parameters, seed):
            program = device.load(_in_one_stream(plan, order))
            try:
                check_run(self, checker, checker.inputs, device.memory, built, program, mode.name)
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
    return replace(plan, steps=tuple(queued(launches[number]) for number in order))


def _draw(array: Declared, seed: int, fixture: int) -> Array:
    """Each input has a generator of its own, so adding one changes no other."""
    return array.draw(np.random.default_rng([seed, fixture, zlib.crc32(array.name.encode())]))
