"""Proves variants right on one input: outputs, intermediates and traces, in both modes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.devices.base import Device, Program
from bench.errors import CheckError
from bench.families.softmax.checks import check_close, check_copy, check_softmax_of, same_bits
from bench.families.softmax.layout import Layout
from bench.families.softmax.reference import Reference
from bench.families.softmax.variants import Variant
from bench.model.plan import Array, Mode
from bench.records.summary import Config, Validation
from bench.records.traces import Trace


@dataclass
class Contender:
    """A variant, loaded for one case."""

    variant: Variant
    program: Program
    traced: Program | None = None
    worst_error: float = 0.0
    traces: dict[str, Trace] = field(default_factory=dict)


def load_contender(
    variant: Variant, layout: Layout, device: Device, config: Config | None = None
) -> Contender:
    program = device.load(variant.plan(layout, device, config))
    if variant.ordering is None:
        return Contender(variant, program)
    return Contender(
        variant, program, device.load(variant.plan(layout, device, config, traced=True))
    )


class OutputCheck:
    """Writes an input to the device; `check` then raises for any variant that is wrong on it."""

    def __init__(
        self, device: Device, layout: Layout, fixture: int, values: Array, counts: Validation
    ) -> None:
        self._memory = device.memory
        self._layout = layout
        self._fixture = fixture
        self._counts = counts
        self._input = values
        self._reference = Reference(layout, values)
        self.outputs: dict[str, Array] = {}
        self._errors: dict[str, float] = {}
        self._memory.write(layout.input, values)

    def check(self, contender: Contender, modes: Sequence[Mode]) -> None:
        for mode in modes:
            try:
                self._check_program(contender, contender.program, mode)
                self._check_trace(contender, mode)
            except CheckError as error:
                self.outputs.pop(contender.variant.name, None)
                raise CheckError(f"{error} ({mode} mode, fixture {self._fixture})") from error

    def _check_program(self, contender: Contender, program: Program, mode: Mode) -> None:
        self._memory.reset(self._layout.output)
        for intermediate in program.plan.intermediates:
            if intermediate.buffer.initial is None:
                self._memory.reset(intermediate.buffer)
        program.run(mode)
        if contender.variant.output == "nothing":
            return
        error = self._check_output(contender.variant, self._memory.read(self._layout.output))
        contender.worst_error = max(contender.worst_error, error)
        self._counts.output_checks += 1
        for intermediate in program.plan.intermediates:
            values = intermediate.decode(self._memory.read(intermediate.buffer))
            check_close(intermediate.name, values, getattr(self._reference, intermediate.name))
            self._counts.intermediate_checks += 1

    def _check_output(self, variant: Variant, output: Array) -> float:
        if variant.output == "input":
            check_copy(output, self._input)
            return 0.0
        twin = variant.name if variant.name in self.outputs else variant.same_bits_as
        if twin in self.outputs and same_bits(output, self.outputs[twin]):
            # Bits that have passed once need no second comparison with float64.
            output, error = self.outputs[twin], self._errors[twin]
        else:
            error = check_softmax_of(variant, output, self._reference)
            if twin in self.outputs:
                raise CheckError(f"the output is not bit-identical to the first output of {twin}")
        self.outputs[variant.name], self._errors[variant.name] = output, error
        return error

    def _check_trace(self, contender: Contender, mode: Mode) -> None:
        traced, variant = contender.traced, contender.variant
        if not (traced and traced.plan.stamps and variant.ordering):
            return
        self._memory.reset(traced.plan.stamps)
        self._check_program(contender, traced, mode)
        trace = Trace.from_stamps(self._memory.read(traced.plan.stamps), self._layout.tile_rows)
        trace.check(variant.ordering)
        self._counts.trace_checks += 1
        contender.traces[f"{variant.name}_{mode}_{self._fixture}_trace.csv"] = trace
