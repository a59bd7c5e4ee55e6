"""Unrolls the plans of a case, warm or cold, and proves each unrolled graph before it is timed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil, log2

from bench.contract.problem import Problem
from bench.devices.base import Memory, Program
from bench.devices.cuda.calls import call_table
from bench.devices.cuda.device import CudaDevice
from bench.errors import CheckError, UnsupportedError
from bench.measure.buffer_copies import (
    MAX_COPIES,
    BufferCopies,
    OneCopy,
    copies_needed,
    copies_that_fit,
)
from bench.measure.output_check import LoadedVariant, OutputCheck
from bench.measure.unrolling import MAX_NODES, UnrolledGraph, Unroller
from bench.model.modes import GRAPH, STREAM
from bench.model.plan import Array, Plan
from bench.model.tolerance import Tolerance
from bench.records.summary import Settings


class UnrolledPlans:
    def __init__(
        self, device: CudaDevice, problem: Problem, settings: Settings, check: OutputCheck
    ) -> None:
        self._device, self._problem, self._check = device, problem, check
        self._is_cold, self._batch = settings.cold, None if settings.cold else settings.batch
        # Plans that need about as many copies share them.
        self._copies: dict[int, BufferCopies] = {}
        self._room_for = copies_that_fit(device.memory) if settings.cold else 1

    def refresh_copies(self) -> None:
        for copies in self._copies.values():
            copies.refresh()

    def unroll(self, loaded: LoadedVariant) -> UnrolledGraph:
        """Raises CheckError if the graph is wrong, and UnsupportedError if there can be none."""
        device, program = self._device, loaded.program
        most_calls, most_copies = self._limits(program.plan)
        unroller = Unroller(device, program, self._batch, most_calls)
        checked: Memory = device.memory
        rows = [program.calls[STREAM.name].tolist()]
        if (count := min(unroller.calls, most_copies)) > 1:
            kept = min(most_copies, 2 ** ceil(log2(count)))
            shared = self._copies.setdefault(kept, BufferCopies(device.memory, kept))
            copies = [OneCopy(shared, number) for number in range(count)]
            rows = [device.rows_of(copy.moved(program.plan)) for copy in copies]
            # Whatever loads or allocates on first use must do so before capture.
            self._run(call_table([row for each in rows for row in each]))
            shared.refresh()
            checked = copies[-1]
        graph = unroller.of_rows(rows)
        if unroller.calls > 1:
            with device.briefly():
                self._prove(loaded, graph, checked, repeats=unroller.calls // count)
        return graph

    def _limits(self, plan: Plan) -> tuple[int, int]:
        """Return the most calls in its graph, and the most copies that they take turns on."""
        if not self._is_cold:
            return MAX_NODES, 1
        # A user's kernel may touch only a few rows of a large table. Its copies would then never
        # push each other out of L2, however large they are, so none may be used twice.
        if any(launch.kernel.module.is_users for launch in plan.launches):
            return self._room_for, self._room_for
        needed = copies_needed(plan, self._problem.case.bytes_moved, self._device.l2_bytes)
        # The same holds if there are too few copies to fill L2 several times.
        return (MAX_NODES, needed) if needed <= MAX_COPIES else (MAX_COPIES, MAX_COPIES)

    def _prove(
        self, loaded: LoadedVariant, graph: UnrolledGraph, memory: Memory, repeats: int
    ) -> None:
        """`repeats` of the graph's calls work on the buffers in `memory`."""
        launch, program = graph.instantiate(), loaded.program
        try:
            whole = partial(self._run, launch, graph.microseconds)
            self._check.check_in(memory, loaded, _running(program, whole))
            return
        except CheckError as error:
            fault = CheckError(f"{error} (with {graph.shape.calls} calls in one graph)")
            if loaded.variant.role == "floor":
                raise fault from error

        def launch_singly() -> None:
            for _ in range(repeats):
                program.run(GRAPH.name)

        # Work that updates its own input is not meant to give the same answer when it is repeated.
        outputs, originals = self._problem.outputs, self._device.memory
        found = {name: memory.read(buffer) for name, buffer in outputs.items()}
        try:
            self._check.check_in(originals, loaded, _running(program, launch_singly))
        except CheckError:
            for name, buffer in outputs.items():
                if Tolerance().mismatch(originals.read(buffer), found[name]):
                    raise UnsupportedError(
                        f"it could not be checked, as {name} changes with each call, and differs "
                        f"between {repeats} calls in one graph and {repeats} graph launches"
                    ) from None
        else:
            raise fault

    def _run(self, calls: Array, expected_us: float = 0) -> None:
        self._device.stream.time(calls, then_sync=True, expected_us=expected_us)


def _running(program: Program, run: Callable[[], None]) -> Program:
    return replace(program, run=lambda mode: run())
