"""One case of any family from start to end: load, check, time, change the input, check again."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE, Arrays
from bench.contract.registry import family_of
from bench.devices.base import Device, Program
from bench.devices.sources import sources_of
from bench.errors import CheckError, DeviceFaultError, UnsupportedError
from bench.measure.output_check import LoadedVariant, OutputCheck, load_variant, write_inputs
from bench.measure.planning import PlannedVariant, fingerprint, plan_variant, prebuild
from bench.measure.tuning.winners import choose_config
from bench.model.modes import USUAL_MODES, Mode
from bench.model.plan import Array
from bench.model.variant import Case, Variant
from bench.records.files import arrays_file, graph_file, trace_file
from bench.records.folder import CaseResult
from bench.records.summary import ChosenConfig, Settings
from bench.redaction import without_folders

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice
    from bench.measure.rounds import Rounds

STAGES = ("building", "checking", "timing", "checking again")


def run_case(
    case: Case,
    variants: Sequence[Variant],
    device: Device,
    settings: Settings,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> CaseResult:
    building, checking, timing, checking_again = STAGES
    try:
        on_stage(building)
        run = CaseRun(case, device, settings)
        run.load(variants)
        on_stage(checking)
        check = run.check(TIMED_FIXTURE, run.timed_input, USUAL_MODES)
        on_stage(timing)
        run.time(check)
        # Its reference is as large as the next check's.
        del check
        on_stage(checking_again)
        # State left by the old input would show only in the first launch, so the graph has it now.
        run.check(CHANGED_FIXTURE, run.problem.fixture(CHANGED_FIXTURE), USUAL_MODES[::-1])
        return run.finish()
    finally:
        device.release()


def record_program(result: CaseResult, name: str, program: Program) -> None:
    result.record.resources[name] = program.resources
    result.graph_nodes[name] = program.graph_nodes
    result.files[graph_file(result.name, name)] = program.graph_dot.encode()


def _modes_of(program: Program, modes: Sequence[Mode]) -> list[Mode]:
    if possible := [mode for mode in modes if mode.is_graph or not program.plan.is_graph_only]:
        return possible
    raise UnsupportedError("it runs only as a graph")


class CaseRun:
    """A variant that is skipped or fails at any stage is recorded so, and leaves `loaded`."""

    def __init__(self, case: Case, device: Device, settings: Settings) -> None:
        self._family, self._device, self._settings = family_of(case), device, settings
        self.problem = self._family.problem(case, settings.seed)
        self.result = CaseResult(case.name, self.problem.record(), summarise=self._family.summarise)
        self.result.record.describe(self._family.variants_of(case))
        self.loaded: dict[str, LoadedVariant] = {}
        self._chosen: dict[str, ChosenConfig | None] = {}
        self._arrays: dict[str, dict[str, Array]] = {}
        self._rounds: Rounds | None = None

    @cached_property
    def timed_input(self) -> Arrays:
        return self.problem.fixture(TIMED_FIXTURE)

    def plan(self, variants: Sequence[Variant]) -> dict[str, PlannedVariant]:
        problem, device, record = self.problem, self._device, self.result.record
        planned = {}
        for variant in variants:
            with self._recording_outcome(name := variant.name):
                choice = self._chosen[name] = choose_config(variant, problem, device)
                config = choice.parameters if choice else None
                planned[name] = plan_variant(variant, problem, device, config)
                record.plan_sha256[name] = fingerprint(planned[name], problem, device.kernels)
                modules = (launch.kernel.module for launch in planned[name].plan.launches)
                if users := next((each for each in modules if each.is_users), None):
                    record.compilers[name] = device.compiled(users).compiler
        return planned

    def load(self, variants: Sequence[Variant]) -> None:
        device, record = self._device, self.result.record
        # Loading launches each program once, so the input must be there already.
        write_inputs(self.problem, device, self.timed_input)
        record.check_sha256 = self.problem.check_sha256(self.timed_input)
        planned = self.plan(variants)
        prebuild(planned.values(), device)
        for name, each in planned.items():
            with self._recording_outcome(name):
                self.loaded[name] = load_variant(each, device)
                record.sources[name] = sources_of(each.plan, device.kernels)
                if choice := self._chosen[name]:
                    record.configs[name] = choice
                if each.variant.role == "peer" or each.plan.through_cupy:
                    record.through_python.append(name)
                if each.plan.allows_races:
                    record.allows_races.append(name)

    def check(self, fixture: int, values: Arrays, modes: Sequence[Mode]) -> OutputCheck:
        check = OutputCheck(self._device, self.problem, fixture, values, self.result.validation)
        for name, loaded in list(self.loaded.items()):
            with self._recording_outcome(name):
                check.check(loaded, _modes_of(loaded.program, modes))
                is_kept = fixture == TIMED_FIXTURE and self._settings.keep_arrays
                if is_kept and loaded.variant.role != "floor":
                    self._arrays[name] = self.outputs()
        return check

    def outputs(self) -> dict[str, Array]:
        """Read the outputs as the last run left them."""
        return {name: self._device.memory.read(each) for name, each in self.problem.outputs.items()}

    def time(self, check: OutputCheck) -> None:
        """`check` is that of the timed input, which the unrolled graphs must pass too."""
        if self._device.instruments is None or not self.loaded:
            return
        from bench.measure.batches import FULL_BATCH
        from bench.measure.rounds import Rounds, Submitter
        from bench.measure.unrolled_plans import UnrolledPlans

        gpu = cast("CudaDevice", self._device)
        plans, submitters = UnrolledPlans(gpu, self.problem, self._settings, check), {}
        for name, loaded in list(self.loaded.items()):
            with self._recording_outcome(name):
                submitters[name] = Submitter.of(loaded.program, partial(plans.unroll, loaded))
        if not submitters:
            return
        # A check may have left other values in an input that the work updates in place.
        write_inputs(self.problem, gpu, self.timed_input)
        plans.refresh_copies()
        fullest = self.problem.fullest_batch or FULL_BATCH
        self._rounds = Rounds(gpu, submitters, self._settings, self.result.record, fullest)
        for name in submitters:
            with self._recording_outcome(name):
                self.problem.after_rounds(name, gpu, self._settings)

    def finish(self) -> CaseResult:
        result = self.result
        for name, loaded in self.loaded.items():
            result.record.passed[name] = loaded.worst_error
            if loaded.why_untraced:
                result.record.untraced[name] = without_folders(loaded.why_untraced)
            record_program(result, name, loaded.program)
            self._add_traces(loaded)
        if self._rounds and self.loaded:
            self._rounds.add_to(result, list(self.loaded))
        self.problem.add_findings(result)
        if self._settings.keep_arrays and self.problem.case.bytes_moved:
            self._add_arrays()
        return result

    @contextmanager
    def _recording_outcome(self, variant: str) -> Iterator[None]:
        try:
            yield
            return
        except UnsupportedError as reason:
            self.result.record.skipped[variant] = without_folders(str(reason))
        except CheckError as fault:
            self.result.record.failed[variant] = without_folders(str(fault))
        except DeviceFaultError as fault:
            fault.add_note(f"The variant {variant} of {self.result.name} was running.")
            raise
        self.loaded.pop(variant, None)

    def _add_traces(self, loaded: LoadedVariant) -> None:
        result, saving = self.result, self._settings.traces
        saved = saving == "all" or (saving == "small" and self.problem.has_small_traces)
        emulated = self._device.instruments is None
        for file, trace in loaded.traces.items():
            result.record.task_graphs[loaded.variant.name] = trace.graph
            facts = self._family.trace_facts(trace)
            result.traces.append(
                trace.record(result.name, file, facts, emulated=emulated, saved=saved)
            )
            if saved:
                result.files[trace_file(result.name, file)] = trace.to_csv()

    def _add_arrays(self) -> None:
        """The main or only output is saved as VARIANT, and any other as VARIANT.OUTPUT."""
        named = [(name, name, values) for name, values in self.timed_input.items()]
        for variant, outputs in self._arrays.items():
            for name, values in outputs.items():
                is_main = len(outputs) == 1 or name == self.problem.main_output
                is_plain = is_main and variant not in self.timed_input
                named.append((variant if is_plain else f"{variant}.{name}", name, values))
        arrays: dict[str, Any] = {
            # An .npz file cannot name bfloat16, and float32 holds it exactly.
            key: self.problem.shaped(
                name, each.astype(np.float32) if each.dtype.kind == "V" else each
            )
            for key, name, each in named
        }
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        self.result.files[arrays_file(self.result.name)] = archive.getvalue()
