"""Proves variants right on one input: their outputs and their traces, in every mode."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.contract.problem import Arrays, Problem, check_run
from bench.devices.base import Device, Memory, Program
from bench.errors import CheckError, UnsupportedError
from bench.measure.planning import PlannedVariant
from bench.model.modes import GRAPH, Mode
from bench.model.variant import Variant
from bench.records.summary import Validation
from bench.records.traces import Trace


@dataclass
class LoadedVariant:
    variant: Variant
    program: Program
    traced: Program | None = None
    why_untraced: str | None = None
    worst_error: float = 0.0
    # By the name of the file that each would be saved in.
    traces: dict[str, Trace] = field(default_factory=dict)


def load_variant(planned: PlannedVariant, device: Device) -> LoadedVariant:
    program = device.load(planned.plan)
    loaded = LoadedVariant(planned.variant, program, why_untraced=planned.why_untraced)
    if planned.traced:
        try:
            loaded.traced = device.load(planned.traced)
        except UnsupportedError as reason:
            loaded.why_untraced = str(reason)
    return loaded


def write_inputs(problem: Problem, device: Device, values: Arrays) -> None:
    for name, buffer in problem.inputs.items():
        device.memory.write(buffer, values[name])


class OutputCheck:
    """Writes an input to the device; `check` then raises for any variant that is wrong on it."""

    def __init__(
        self, device: Device, problem: Problem, fixture: int, values: Arrays, counts: Validation
    ) -> None:
        self._memory, self._problem, self._values = device.memory, problem, values
        self._fixture, self._counts = fixture, counts
        self._is_emulated = device.instruments is None
        self.checker = problem.checker(values)
        write_inputs(problem, device, values)

    def check(self, loaded: LoadedVariant, modes: Sequence[Mode]) -> None:
        checked = traced = modes
        if self._is_emulated:
            # The emulator runs all modes alike, and finds a race without meeting it.
            checked = modes if self._problem.varies_poison else modes[:1]
            traced = [] if loaded.traces else [GRAPH]
        for mode in modes:
            try:
                if mode in checked:
                    self.check_in(self._memory, loaded, loaded.program, mode.name)
                if loaded.traced and mode in traced:
                    self._check_trace(loaded, loaded.traced, mode.name)
            except CheckError as error:
                fixture = f", fixture {self._fixture}" if self._values else ""
                raise CheckError(f"{error} ({mode.name} mode{fixture})") from error

    def check_in(
        self, memory: Memory, loaded: LoadedVariant, program: Program, mode: str = GRAPH.name
    ) -> None:
        """Checks one run of a program, whose buffers are in `memory`."""
        variant = loaded.variant
        error = check_run(self._problem, self.checker, self._values, memory, variant, program, mode)
        loaded.worst_error = max(loaded.worst_error, error)
        if variant.role != "floor" or variant.check:
            self._counts.output_checks += 1
        self._counts.intermediate_checks += len(program.plan.intermediates)

    def _check_trace(self, loaded: LoadedVariant, traced: Program, mode: str) -> None:
        tasks = traced.plan.tasks
        assert tasks  # a traced variant's plan has them
        self._memory.reset(tasks.stamps)
        self.check_in(self._memory, loaded, traced, mode)
        trace = Trace.from_stamps(self._memory.read(tasks.stamps), tasks)
        trace.check()
        self._counts.trace_checks += 1
        loaded.traces[f"{loaded.variant.name}_{mode}_{self._fixture}_trace.csv"] = trace
