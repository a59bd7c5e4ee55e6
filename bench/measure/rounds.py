"""Times a case's submitters against each other, in rounds that give each a turn."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from bench.devices.base import Program
from bench.devices.cuda.calls import GATE_PATIENCE_NS, call_table, now_ns, time_calls
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import native_calls
from bench.devices.cuda.launching import Row
from bench.measure.batches import FULL_BATCH, MAX_GATED_LAUNCHES, choose_batches, warm_up
from bench.measure.loop import Untimed, time_rounds
from bench.measure.order import balanced_orders
from bench.measure.stopping import take_rounds
from bench.measure.throttling import ThrottleWatch
from bench.model.plan import Array
from bench.records.files import samples_file
from bench.records.folder import CaseResult
from bench.records.samples import Samples
from bench.records.statistics import half_width
from bench.records.summary import (
    AA_CONTROL,
    EMPTY_SYNC,
    FLOORS,
    METRICS,
    Batches,
    Settings,
    Setup,
)

# On an H100, instances of one graph differ by up to 0.3 us a launch, and each keeps its figure.
# That would turn verdicts on small cases, and no number of rounds would show it. So each round
# gets instances of its own, which makes that luck part of the measured noise.
MAX_GRAPH_INSTANCES = 512


@dataclass(frozen=True)
class Submitter:
    """Anything that can be called natively in each of its modes: a plan, or a ctypes callback."""

    calls: Mapping[str, Array]
    launches: int
    # Returns calls like those of graph mode, for another instance of the same graph.
    instantiate: Callable[[], Array] | None = None
    setup: Setup | None = None

    @classmethod
    def of(cls, program: Program) -> Self:
        calls = {str(mode): table for mode, table in program.calls.items()}
        return cls(calls, program.graph_nodes, program.instantiate, program.setup)


class Rules(NamedTuple):
    """How a family is timed."""

    baseline: str
    floors: Collection[str] = FLOORS
    fullest_batch: int = FULL_BATCH
    before_turn: Sequence[Row] = ()


class _Turn(NamedTuple):
    variant: str
    calls: Array
    plain: int
    gated: int
    instantiate: Callable[[], Array] | None
    single_us: float

    @property
    def seconds(self) -> float:
        """At the most, with its settling calls."""
        return (2 * self.plain + self.gated + 1) * self.single_us / 1e6


class Rounds:
    def __init__(
        self,
        device: CudaDevice,
        submitters: Mapping[str, Submitter],
        settings: Settings,
        rules: Rules,
    ) -> None:
        self._instruments = device.instruments
        self._submitters, self._settings, self._rules = submitters, settings, rules
        self._batches: dict[str, Batches] = {}
        self._reset_seconds = 0.0
        self._calls_by_round: list[Array] = []
        self._results: list[Array] = []
        self._positions: list[Array] = []
        twinned = rules.baseline if rules.baseline in submitters else next(iter(submitters))
        self._twin = f"{twinned}_graph"
        self._gpu_before = device.state()
        with native_calls():
            turns = self._warm_up()
            self._turns = turns | {AA_CONTROL: turns[self._twin]}
            self._orders = balanced_orders(len(self._turns), settings.seed)
            watch = ThrottleWatch(device.throttle_reasons, self._now_ns)
            self._untimed = Untimed(
                before_turn=call_table(rules.before_turn),
                before_span=call_table(device.flush_rows() if settings.cold else []),
                after_round=call_table([device.row_calling(watch.after_round), device.stream.sync]),
            )
            self._time_rounds(np.empty((0, len(self._turns)), np.int64))  # compiles the loop
            start = self._now_ns()
            self._stopped_by = take_rounds(
                self._add_rounds, self._widest, lambda: self._now_ns() - start, settings.rounds
            )
            self._sampling_ms = (self._now_ns() - start) / 1e6
        self._throttled = watch.flagged()
        self._gpu_after = device.state()

    def add_to(self, result: CaseResult, variants: Collection[str]) -> None:
        """For these variants alone: those that were still right after the rounds."""
        turns = {name: turn for name, turn in self._turns.items() if turn.variant in variants}
        samples = self._samples().keeping([EMPTY_SYNC, *turns])
        record = result.record
        samples = replace(samples, unverified=record.unverified, unmatched=record.unmatched)
        timings = samples.summarise(self._rules.baseline, self._rules.floors)
        timings.stopped_by, timings.sampling_ms = self._stopped_by, self._sampling_ms
        timings.gpu_before, timings.gpu_after = self._gpu_before, self._gpu_after
        timings.throttled_rounds = self._throttled
        timings.control = samples.control(self._twin) if AA_CONTROL in turns else None
        for variant in variants:
            timings.batches[variant] = self._batches[variant]
            if setup := self._submitters[variant].setup:
                timings.setup[variant] = setup
        for name, turn in turns.items():
            if reason := self._why_missing(turn, samples.of(name, "gated_us")):
                timings.missing_samples[name] = reason
        result.timings = timings
        result.validation.timing_records = timings.samples
        result.files[samples_file(result.name)] = samples.to_csv()

    def _warm_up(self) -> dict[str, _Turn]:
        given = 1 if self._settings.cold else self._settings.batch
        turns = {}
        for variant, submitter in self._submitters.items():
            paces = {}
            for mode, calls in submitter.calls.items():
                with native_calls():
                    reset_us = time_calls(
                        self._instruments, call_table(self._rules.before_turn), False
                    )
                self._reset_seconds = max(self._reset_seconds, reset_us / 1e6)
                with native_calls():
                    paces[mode] = warm_up(self._instruments, calls)
            sizes = self._batches[variant] = choose_batches(
                paces["stream"],
                paces["graph"],
                submitter.launches,
                given,
                self._rules.fullest_batch,
            )
            queued = sizes.gated if sizes.gated_stream is None else sizes.gated_stream
            for mode, calls in submitter.calls.items():
                gated, instantiate = (
                    (sizes.gated, submitter.instantiate) if mode == "graph" else (queued, None)
                )
                turns[f"{variant}_{mode}"] = _Turn(
                    variant, calls, sizes.plain, gated, instantiate, paces[mode].single_us
                )
        return turns

    def _why_missing(self, turn: _Turn, gated_us: Array) -> str | None:
        if not turn.gated:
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
        # Rounded as they will be stored, so that the summary follows from the file exactly.
        self._results.extend(self._time_rounds(orders).round(4))
        self._positions.extend(np.append(0, 1 + np.argsort(order)) for order in orders)

    def _time_rounds(self, orders: Array) -> Array:
        turns = list(self._turns.values())
        results = np.full((len(orders), 1 + len(turns), len(METRICS)), np.nan)
        batches = np.array([(turn.plain, turn.gated) for turn in turns])
        first_calls = np.cumsum([0, *(len(turn.calls) for turn in turns)])
        calls = np.tile(np.concatenate([turn.calls for turn in turns]), (len(orders), 1, 1))
        graphs = [at for at, turn in enumerate(turns) if turn.instantiate]
        for offset, order in enumerate(orders):
            launches = self._graph_launches(len(self._results) + offset, order)
            calls[offset, first_calls[graphs]] = launches[graphs]
        with native_calls(len(orders) * sum(self._reset_seconds + turn.seconds for turn in turns)):
            time_rounds(
                self._instruments, calls, first_calls, batches, self._untimed, orders, results
            )
        return results

    def _graph_launches(self, round_number: int, order: Array) -> Array:
        """A row for each turn, which is blank unless the turn has instances."""
        if round_number < MAX_GRAPH_INSTANCES:
            turns = list(self._turns.values())
            launches = call_table(len(turns) * [()])
            for at in order:
                if instantiate := turns[at].instantiate:
                    (launches[at],) = instantiate()
            self._calls_by_round.append(launches)
        return self._calls_by_round[round_number % MAX_GRAPH_INSTANCES]

    def _widest(self) -> float:
        samples, (baseline, floors, *_) = self._samples(), self._rules
        ratios = samples.completion_ratios() | samples.against(baseline, "gated_us", floors)
        return max(map(half_width, ratios.values()))

    def _samples(self) -> Samples:
        names = [EMPTY_SYNC, *self._turns]
        return Samples(names, np.array(self._positions), np.array(self._results))

    def _now_ns(self) -> int:
        return now_ns(self._instruments)
