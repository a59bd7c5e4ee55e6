"""The problem that one case poses with one seed: its buffers, its inputs and its right answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from bench.devices.base import Device, Program
from bench.errors import CheckError
from bench.model.plan import Array, Buffer, Memory, Plan
from bench.model.variant import Case, Variant
from bench.records.folder import CaseResult
from bench.records.summary import CaseRecord, Settings

# The timed input, and the one that replaces it for the second check. They are numbered as in the
# study, so that trace files have the same names as its.
TIMED_FIXTURE, CHANGED_FIXTURE = 2, 3

Arrays = Mapping[str, Array]


class Checker(ABC):
    """Knows the right answer for one fixture."""

    # The reference's values, by the name of each output that has some.
    expected: Arrays = MappingProxyType({})

    @abstractmethod
    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        """Check the last run, and return its largest error as a share of the tolerance.

        Raises CheckError if the variant is wrong, and UnsupportedError if it is only ruled out.
        """


class Problem(ABC):
    case: Case
    # Every variant of the case reads and writes these same buffers.
    inputs: Mapping[str, Buffer] = {}
    outputs: Mapping[str, Buffer] = {}
    # Of several outputs, the one that --keep-arrays saves under the variant's own name.
    main_output: str | None = None
    # Multiplies the time that the tuner may take to build and check the candidates.
    tuning_patience = 1.0
    # Whether each mode is checked with another poison, so that no check repeats another.
    varies_poison = False
    # Whether its traces are saved by default.
    has_small_traces = True
    # The most calls that a batch holds by default, if that is fewer than usual.
    fullest_batch: int | None = None
    # What it computes, in a word.
    operation = "work"

    @property
    @abstractmethod
    def sha256(self) -> str:
        """Two cases have the same hash exactly when kernels see the same shapes and types."""

    @abstractmethod
    def record(self) -> CaseRecord:
        """Return the family's part of the record. The runner adds roles, modes and outcomes."""

    @abstractmethod
    def checker(self, values: Arrays) -> Checker: ...

    def fixture(self, number: int) -> Arrays:
        """Return the contiguous values of each input."""
        return {}

    def input_sha256(self) -> str:
        """Hash the shape and any values that no seed gives. Raise if those are unusable."""
        return self.sha256

    def check_sha256(self, values: Arrays) -> str | None:
        """Hash whatever a user gave that decides the check of these inputs."""
        return None

    def require_usable(self, device: Device, variants: Sequence[Variant]) -> None:  # noqa: B027
        """Raise UsageError for a mistake in what a user gave, before a run writes anything."""

    def prepare(self, memory: Memory, plan: Plan, values: Arrays) -> None:
        """Poison what the plan must write, so that nothing stale can pass the next check."""
        written = (each.buffer for each in plan.intermediates if each.buffer.initial is None)
        for buffer in (*self.outputs.values(), *written):
            memory.reset(buffer)

    def run_checked(
        self,
        checker: Checker,
        values: Arrays,
        memory: Memory,
        variant: Variant,
        program: Program,
        mode: str,
    ) -> float:
        self.prepare(memory, program.plan, values)
        program.run(mode)
        for output in self.outputs.values():
            memory.require_defined(output)
        return checker.check(variant, program.plan, memory)

    def shaped(self, name: str, values: Array) -> Array:
        """Return an input or an output in the shape that a user would expect."""
        return values

    @cached_property
    def copied(self) -> tuple[Buffer, Buffer]:
        """What the floor `copy` reads and writes, which together is what the work moves."""
        count = max(1, self.case.bytes_moved // 2)
        source = np.frombuffer(np.random.default_rng(0).bytes(count), np.uint8)
        return Buffer.holding(source), Buffer.empty(np.uint8, count)

    def quick_check(self, device: Device, values: Arrays) -> Callable[[Variant, Program], bool]:
        """Return the check for the tuner's many candidates, which may raise UnsupportedError."""
        checker = self.checker(values)

        def passes(variant: Variant, program: Program) -> bool:
            try:
                check_run(self, checker, values, device.memory, variant, program, "graph")
            except CheckError:
                return False
            return True

        return passes

    def after_rounds(self, variant: str, device: Any, settings: Settings) -> None:  # noqa: B027
        """Takes more checks or timings on a GPU. It may raise CheckError."""

    def add_findings(self, result: CaseResult) -> None:  # noqa: B027
        """Adds what its own checks and timings found out about the variants that passed."""


def check_run(
    problem: Problem,
    checker: Checker,
    values: Arrays,
    memory: Memory,
    variant: Variant,
    program: Program,
    mode: str,
) -> float:
    """Runs a variant once and checks it. Returns its error as a share of the tolerance."""
    if variant.check:
        variant.check(problem, memory, lambda: program.run(mode))
    elif variant.role == "floor":
        program.run(mode)
    else:
        return problem.run_checked(checker, values, memory, variant, program, mode)
    return 0.0
