"""Times a case's submitters against each other, in rounds that give each a turn."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from bench.devices.base import Program
from bench.devices.cuda.calls import CALL_WORDS, GATE_PATIENCE_NS, call_table, now_ns, time_calls
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import native_calls, optional_work
from bench.devices.cuda.launching import Row
from bench.errors import UnsupportedError
from bench.measure.batches import FULL_BATCH, choose_batches, warm_up
from bench.measure.schedule import balanced_orders, take_rounds
from bench.measure.throttling import ThrottleWatch
from bench.measure.timed_loop import Untimed, time_rounds
from bench.measure.unrolled_rounds import UnrolledRounds
from bench.measure.unrolling import UnrolledGraph
from bench.model.modes import Series
from bench.model.plan import Array
from bench.records.files import samples_file
from bench.records.folder import CaseResult
from bench.records.samples import Samples
from bench.records.statistics import half_width
from bench.records.summary import (
    AA_CONTROL,
    EMPTY_SYNC,
    MAX_GATED_LAUNCHES,
    METRICS,
    UNROLLED,
    Batches,
    CaseRecord,
    Settings,
    Setup,
)
from bench.redaction import without_folders

# On an H100, instances of one graph differ by up to 0.3 us a launch, and each keeps its figure.
# That would turn verdicts on small cases, and no number of rounds would show it. So each round
# gets instances of its own, which makes that luck part of the measured noise.
MAX_GRAPH_INSTANCES = 512


@dataclass(frozen=True)
class Submitter:
    """Anything that can be called natively in each of its modes: a plan, or a ctypes callback."""

    calls: Mapping[str, Array]
    launches: int
    # For each mode that is a graph: returns calls like the mode's, for another instance.
    instantiate: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    setup: Setup | None = None
    # The graph for `unrolled_us`, or why there is none.
    unrolled: UnrolledGraph | str = "it has no graph"
    # The modes whose calls wait for the GPU. Behind a gate, they would wait until it expires.
    waiting_modes: Collection[str] = ()

    @classmethod
    def of(cls, program: Program, unroll: Callable[[], UnrolledGraph]) -> Self:
        submitter = cls(program.calls, program.graph_nodes, program.instantiate, program.setup)
        try:
            with optional_work():
                return replace(submitter, unrolled=unroll())
        except UnsupportedError as reason:
            return replace(submitter, unrolled=without_folders(str(reason)))


class _Turn(NamedTuple):
    variant: str
    calls: Array
    plain: int
    gated: int
    instantiate: Callable[[], Array] | None
    single_us: float

    @property
    def seconds(self) -> float:
        """A turn takes at most this long, with its settling calls."""
        return (2 * self.plain + self.gated + 1) * self.single_us / 1e6


class Rounds:
    def __init__(
        self,
        device: CudaDevice,
        submitters: Mapping[str, Submitter],
        settings: Settings,
        record: CaseRecord,
        fullest_batch: int = FULL_BATCH,
        before_turn: Sequence[Row] = (),
    ) -> None:
        self._instruments = device.instruments
        self._submitters, self._settings, self._record = submitters, settings, record
        self._fullest_batch, self._before_turn = fullest_batch, call_table(before_turn)
        self._batches: dict[str, Batches] = {}
        self._reset_seconds = 0.0
        self._calls_by_round: list[list[Array]] = []
        self._results: list[Array] = []
        self._positions: list[Array] = []
        twinned = record.baseline if record.baseline in submitters else next(iter(submitters))
        self._twin = Series.graph(str(twinned))
        self._gpu_before = device.state()
        with native_calls():
            turns = self._warm_up()
            self._turns = turns | {AA_CONTROL: turns[str(self._twin)]}
            self._orders = balanced_orders(len(self._turns), settings.seed)
            watch = self._watch = ThrottleWatch(device.throttle_reasons, self._now_ns)
            self._untimed = Untimed(
                before_turn=self._before_turn,
                before_span=call_table(device.flush_rows() if settings.cold else []),
                after_round=call_table([device.row_calling(watch.after_round), device.stream.sync]),
            )
            graphs = {
                str(Series.graph(variant)): each.unrolled for variant, each in submitters.items()
            }
            graphs[AA_CONTROL] = graphs[str(self._twin)]
            self._unrolled = UnrolledRounds(device, graphs, self._untimed, settings.rounds)
            self._time_rounds(np.empty((0, len(self._turns)), np.int64))  # compiles the loop
            start = self._now_ns()
            self._stopped_by = take_rounds(
                self._add_rounds, self._widest, lambda: self._now_ns() - start, settings.rounds
            )
            self._sampling_ms = (self._now_ns() - start) / 1e6
        self._throttled = watch.flagged()
        self._gpu_after = device.state()

    def add_to(self, result: CaseResult, variants: Collection[str]) -> None:
        """Add the timings of these variants, which were still right after the rounds."""
        turns = {name: turn for name, turn in self._turns.items() if turn.variant in variants}
        samples = self._samples().keeping([EMPTY_SYNC, *turns]).of_case(self._record)
        timings = samples.summarise(self._record)
        timings.stopped_by, timings.sampling_ms = self._stopped_by, self._sampling_ms
        timings.gpu_before, timings.gpu_after = self._gpu_before, self._gpu_after
        timings.throttled_rounds = self._throttled
        timings.control = samples.control(self._twin) if AA_CONTROL in turns else None
        for variant in variants:
            timings.batches[variant] = self._batches[variant]
            if setup := self._submitters[variant].setup:
                timings.setup[variant] = setup
            if isinstance(
                graph := self._unrolled.graphs[str(Series.graph(variant))], UnrolledGraph
            ):
                timings.unrolled[variant] = graph.shape
        timings.unrolled_rounds = self._unrolled.rounds
        for name, turn in turns.items():
            if reason := self._why_missing(name, turn, samples.of(name, "gated_us")):
                timings.missing_samples[name] = reason
            if reason := self._unrolled.why_missing(name, samples.of(name, UNROLLED)):
                timings.missing_unrolled[name] = reason
        result.timings = timings
        result.validation.timing_records = timings.samples
        result.files[samples_file(result.name)] = samples.to_csv()

    def _warm_up(self) -> dict[str, _Turn]:
        given = 1 if self._settings.cold else self._settings.batch
        turns = {}
        for variant, submitter in self._submitters.items():
            paces = {}
            for name, table in submitter.calls.items():
                with native_calls():
                    reset_us = time_calls(self._instruments, self._before_turn, False)
                self._reset_seconds = max(self._reset_seconds, reset_us / 1e6)
                with native_calls():
                    paces[name] = warm_up(self._instruments, table)
            sizes = self._batches[variant] = choose_batches(
                paces.get("stream", paces["graph"]),
                paces["graph"],
                submitter.launches,
                given,
                self._fullest_batch,
            )
            queued = sizes.gated if sizes.gated_stream is None else sizes.gated_stream
            for mode in self._record.modes:
                if (calls := submitter.calls.get(mode.name)) is None:
                    continue
                gated = sizes.gated if mode.is_graph else queued
                if mode.name in submitter.waiting_modes:
                    gated = 0
                instantiate = submitter.instantiate.get(mode.name)
                turns[str(Series(variant, mode.name))] = _Turn(
                    variant, calls, sizes.plain, gated, instantiate, paces[mode.name].single_us
                )
        return turns

    def _why_missing(self, name: str, turn: _Turn, gated_us: Array) -> str | None:
        if not turn.gated:
            waiting = self._submitters[turn.variant].waiting_modes
            if name in (str(Series(turn.variant, mode)) for mode in waiting):
                return "no gated_us: a call waits for the GPU, so it cannot queue behind a gate"
            if self._submitters[turn.variant].launches > MAX_GATED_LAUNCHES:
                return f"no gated_us: a gate holds at most {MAX_GATED_LAUNCHES} launches"
            return "no gated_us: the host takes too long to queue one call behind a gate"
        if expired := int(np.isnan(gated_us).sum()):
            return (
                f"no gated_us in {expired} of {len(gated_us)} rounds: the gate expired, "
                f"because the host took over {GATE_PATIENCE_NS // 10**6} ms to queue the batch"
            )
        return None

    def _add_rounds(self, count: int) -> None:
        orders = np.array(list(islice(self._orders, count)))
        results, names = self._time_rounds(orders), list(self._turns)
        for offset, order in enumerate(orders):
            unrolled = self._unrolled.take_round(names[at] for at in order)
            for name, taken in unrolled.items():
                results[offset, 1 + names.index(name), METRICS.index(UNROLLED)] = taken
            if unrolled:
                self._watch.after_samples_of(len(self._results) + offset)
        # Rounded as they will be stored, so that the summary follows from the file exactly.
        self._results.extend(results.round(4))
        self._positions.extend(np.append(0, 1 + np.argsort(order)) for order in orders)

    def _time_rounds(self, orders: Array) -> Array:
        turns = list(self._turns.values())
        results = np.full((len(orders), 1 + len(turns), len(METRICS)), np.nan)
        batches = np.array([(turn.plain, turn.gated) for turn in turns])
        first_calls = np.cumsum([0, *(len(turn.calls) for turn in turns)])
        calls = np.empty((len(orders), first_calls[-1], CALL_WORDS), np.uint64)
        for offset, order in enumerate(orders):
            calls[offset] = self._calls_of_round(len(self._results) + offset, order)
        with native_calls(len(orders) * sum(self._reset_seconds + turn.seconds for turn in turns)):
            time_rounds(
                self._instruments, calls, first_calls, batches, self._untimed, orders, results
            )
        return results

    def _calls_of_round(self, round_number: int, order: Array) -> Array:
        """Return every turn's calls. The graphs' instances are made in the order of their turns."""
        if round_number < MAX_GRAPH_INSTANCES:
            turns = list(self._turns.values())
            calls = [turn.calls for turn in turns]
            for at in order:
                if instantiate := turns[at].instantiate:
                    calls[at] = instantiate()
            self._calls_by_round.append(calls)
        return np.concatenate(self._calls_by_round[round_number % MAX_GRAPH_INSTANCES])

    def _widest(self) -> float:
        samples, record = replace(self._samples(), modes=self._record.modes), self._record
        ratios = samples.completion_ratios(main_only=True)
        ratios |= samples.against(record.baseline, "gated_us", record.floors)
        return max(map(half_width, ratios.values()))

    def _samples(self) -> Samples:
        names = [EMPTY_SYNC, *self._turns]
        results = np.array(self._results)
        for name in self._unrolled.given_up:
            results[:, names.index(name), METRICS.index(UNROLLED)] = np.nan
        return Samples(names, np.array(self._positions), results)

    def _now_ns(self) -> int:
        return now_ns(self._instruments)
