"""One case from start to end: load, prove, time, change the input, prove again."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.devices.base import Device
from bench.errors import CheckError, UnsupportedError
from bench.families.softmax.inputs import CHANGED_FIXTURE, TIMED_FIXTURE, fixture_input
from bench.families.softmax.layout import Layout
from bench.families.softmax.variants import Variant
from bench.measure.output_check import Contender, OutputCheck, load_contender
from bench.measure.timing import record_program, time_programs
from bench.measure.tuning.winners import choose_config
from bench.model.modes import MODES
from bench.model.plan import Array, Mode
from bench.records.files import arrays_file, trace_file
from bench.records.folder import CaseResult
from bench.records.summary import BASELINES, CaseRecord, Settings

if TYPE_CHECKING:
    from bench.measure.rounds import Rounds

SAVED_TRACE_ROWS = 128
STAGES = ("building", "checking", "timing", "checking again")


def run_case(
    layout: Layout,
    variants: Sequence[Variant],
    device: Device,
    settings: Settings,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> CaseResult:
    run = _CaseRun(layout, device, settings)
    building, checking, timing, checking_again = STAGES
    try:
        on_stage(building)
        timed_input = fixture_input(layout, TIMED_FIXTURE, settings.seed)
        # Loading launches each program once, so the input must be there already.
        device.memory.write(layout.input, timed_input)
        run.load(variants)
        on_stage(checking)
        run.prove(TIMED_FIXTURE, timed_input, MODES)
        on_stage(timing)
        run.time()
        on_stage(checking_again)
        # State left by the old input would show only in the first launch, so the graph has it now.
        changed_input = fixture_input(layout, CHANGED_FIXTURE, settings.seed)
        run.prove(CHANGED_FIXTURE, changed_input, MODES[::-1])
        return run.finish()
    finally:
        device.release()


class _CaseRun:
    def __init__(self, layout: Layout, device: Device, settings: Settings) -> None:
        self._layout = layout
        self._device = device
        self._settings = settings
        self._result = CaseResult(layout.case.name, _describe(layout))
        self._contenders: dict[str, Contender] = {}
        self._arrays: dict[str, Array] = {}
        self._rounds: Rounds | None = None

    def load(self, variants: Sequence[Variant]) -> None:
        record = self._result.record
        for variant in variants:
            chosen = choose_config(variant, self._layout, self._device)
            config = chosen.parameters if chosen else None
            try:
                contender = load_contender(variant, self._layout, self._device, config)
            except UnsupportedError as reason:
                record.skipped[variant.name] = str(reason)
                continue
            self._contenders[variant.name] = contender
            if chosen:
                record.configs[variant.name] = chosen
            if variant.is_peer:
                record.through_python.append(variant.name)

    def prove(self, fixture: int, values: Array, modes: Sequence[Mode]) -> None:
        record = self._result.record
        proof = OutputCheck(self._device, self._layout, fixture, values, self._result.validation)
        for name, contender in list(self._contenders.items()):
            try:
                proof.check(contender, modes)
                continue
            except UnsupportedError as reason:
                record.skipped[name] = str(reason)
            except CheckError as fault:
                record.failed[name] = str(fault)
            del self._contenders[name]
        if fixture == TIMED_FIXTURE and self._settings.keep_arrays:
            self._arrays = {"input": values} | proof.outputs

    def time(self) -> None:
        programs = {name: contender.program for name, contender in self._contenders.items()}
        baseline = BASELINES[self._layout.case.family]
        self._rounds = time_programs(self._device, programs, self._settings, baseline)

    def finish(self) -> CaseResult:
        result = self._result
        for name, contender in self._contenders.items():
            result.record.passed[name] = contender.worst_error
            record_program(result, name, contender.program)
            self._add_traces(contender)
        if self._rounds and self._contenders:
            self._rounds.add_to(result, list(self._contenders))
        if self._arrays:
            self._add_arrays()
        return result

    def _add_traces(self, contender: Contender) -> None:
        result, saving = self._result, self._settings.traces
        saved = saving == "all" or (saving == "small" and self._layout.rows <= SAVED_TRACE_ROWS)
        emulated = self._device.instruments is None
        for file, trace in contender.traces.items():
            result.traces.append(trace.record(result.name, file, emulated=emulated, saved=saved))
            if saved:
                result.files[trace_file(result.name, file)] = trace.to_csv()

    def _add_arrays(self) -> None:
        case = self._layout.case
        shape = (case.rows, -1) if case.family == "row" else (-1,)
        # An .npz file cannot name bfloat16, and float32 holds it exactly.
        stored = np.float32 if case.dtype == "bf16" else self._layout.element.dtype
        arrays: dict[str, Any] = {
            name: each.astype(stored, copy=False).reshape(shape)
            for name, each in self._arrays.items()
        }
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        self._result.files[arrays_file(case.name)] = archive.getvalue()


def _describe(layout: Layout) -> CaseRecord:
    return CaseRecord(
        family=layout.case.family,
        rows=layout.rows,
        elements=layout.elements,
        tiles=layout.tiles,
        bytes_moved=layout.case.bytes_moved,
        row_lengths=layout.row_lengths.tolist() if np.ptp(layout.row_lengths) else None,
        dtype=layout.case.dtype,
        own_input=layout.case.input is not None,
    )
