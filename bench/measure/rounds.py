"""Warm-ups, batch sizes, and how many rounds to time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal, Self

import numpy as np

from bench.devices.base import Program
from bench.devices.calls import GATE_PATIENCE_NS, Instruments, now_ns, time_calls
from bench.devices.driver import native_errors
from bench.measure.loop import time_rounds
from bench.measure.order import balanced_orders
from bench.plan import MODES, Array, Mode
from bench.records.samples import Samples
from bench.records.statistics import half_width
from bench.records.summary import EMPTY_SYNC, METRICS, Batches, CaseTimings, Settings

WARM_UPS = 10
MIN_ROUNDS = 21
FULL_BATCH = 32
# A variant too slow for a full batch in this time gets a shorter one.
BATCH_BUDGET_US = 6400
# The driver's queue holds about a thousand launches. Past that the host blocks until the gate
# expires.
MAX_GATED_LAUNCHES = 256
TARGET_HALF_WIDTH = 0.01
CASE_BUDGET_NS = 2_000_000_000
# On an H100, instances of one graph differ by up to 0.3 us a launch, and each keeps its figure.
# That would turn verdicts on small cases, and no number of rounds would show it. So each round
# gets instances of its own, which makes that luck part of the measured noise.
MAX_GRAPH_INSTANCES = 512
# Control returns to Python about this often, so that Ctrl-C is heard.
_STRETCH_NS = 250_000_000


@dataclass(frozen=True)
class Submitter:
    """Anything that can be called natively in both modes: a plan, or a ctypes callback."""

    calls: Mapping[Mode, Array]
    launches: int
    # Returns calls like those of graph mode, for another instance of the same graph.
    instantiate: Callable[[], Array] | None = None

    @classmethod
    def of(cls, program: Program) -> Self:
        return cls(program.calls, program.graph_nodes, program.instantiate)


class Rounds:
    """Times a case's submitters against each other."""

    def __init__(
        self,
        instruments: Instruments,
        submitters: Mapping[str, Submitter],
        settings: Settings,
        baseline: str,
    ) -> None:
        self._instruments = instruments
        self._settings = settings
        self._baseline = baseline
        self._names = [EMPTY_SYNC, *(f"{name}_{mode}" for name in submitters for mode in MODES)]
        tables = [submitter.calls[mode] for submitter in submitters.values() for mode in MODES]
        self._calls = np.concatenate(tables)
        self._first_calls = np.cumsum([0, *map(len, tables)])
        self._orders = balanced_orders(len(tables), settings.seed)
        self._instantiators = [
            submitter.instantiate if mode == "graph" else None
            for submitter in submitters.values()
            for mode in MODES
        ]
        self._calls_by_round: list[Array] = []
        self._results: list[Array] = []
        self._positions: list[Array] = []
        with native_errors():
            self._batches = {name: self._warm_up(each) for name, each in submitters.items()}
            self._time_rounds(np.empty((0, len(tables)), np.int64))  # compiles the loop
            self._stopped_by = self._measure()

    def outcome(self, variants: list[str]) -> tuple[Samples, CaseTimings]:
        """For these variants alone: those that were still right after the rounds."""
        samples = self._samples().keeping(variants)
        timings = samples.summarise(self._baseline)
        timings.stopped_by = self._stopped_by
        timings.batches = {variant: self._batches[variant] for variant in variants}
        for name in samples.names[1:]:
            if expired := int(np.isnan(samples.of(name, "gated_us")).sum()):
                timings.missing_samples[name] = (
                    f"no gated_us in {expired} of {timings.rounds} rounds: the gate expired, "
                    f"because the host took over {GATE_PATIENCE_NS // 10**6} ms to queue the batch"
                )
        return samples, timings

    def _warm_up(self, submitter: Submitter) -> Batches:
        single_us = max(
            min(time_calls(self._instruments, table, True) for _ in range(WARM_UPS))
            for table in submitter.calls.values()
        )
        batch = self._settings.batch or int(np.clip(BATCH_BUDGET_US // single_us, 1, FULL_BATCH))
        gated = min(batch, max(1, MAX_GATED_LAUNCHES // max(1, submitter.launches)))
        return Batches(batch, gated)

    def _measure(self) -> Literal["rounds", "precision", "time"]:
        start = now_ns(self._instruments)
        goal = self._settings.rounds or MIN_ROUNDS
        stretch = 1
        while True:
            self._add_rounds(min(stretch, goal - len(self._results)))
            done, spent = len(self._results), now_ns(self._instruments) - start
            stretch = max(1, _STRETCH_NS * done // spent)
            if done >= MIN_ROUNDS and spent >= CASE_BUDGET_NS and not self._settings.rounds:
                return "precision" if self._is_precise() else "time"
            if done < goal:
                continue
            if self._settings.rounds:
                return "rounds"
            if self._is_precise():
                return "precision"
            # Each look is a chance to stop on a lucky interval, so look seldom.
            goal *= 2

    def _add_rounds(self, count: int) -> None:
        orders = np.array(list(islice(self._orders, count)))
        # Rounded as they will be stored, so that the summary follows from the file exactly.
        self._results.extend(self._time_rounds(orders).round(4))
        self._positions.extend(np.append(0, 1 + np.argsort(order)) for order in orders)

    def _time_rounds(self, orders: Array) -> Array:
        results = np.full((len(orders), len(self._names), len(METRICS)), np.nan)
        sizes = [(batches.plain, batches.gated) for batches in self._batches.values()]
        batches = np.repeat(sizes, len(MODES), axis=0)
        calls = np.empty((len(orders), *self._calls.shape), self._calls.dtype)
        for offset, order in enumerate(orders):
            calls[offset] = self._calls_of(len(self._results) + offset, order)
        time_rounds(self._instruments, calls, self._first_calls, batches, orders, results)
        return results

    def _calls_of(self, round_number: int, order: Array) -> Array:
        if round_number < MAX_GRAPH_INSTANCES:
            calls = self._calls.copy()
            for submitter in order:
                if instantiate := self._instantiators[submitter]:
                    first, end = self._first_calls[submitter : submitter + 2]
                    calls[first:end] = instantiate()
            self._calls_by_round.append(calls)
        return self._calls_by_round[round_number % MAX_GRAPH_INSTANCES]

    def _is_precise(self) -> bool:
        samples = self._samples()
        ratios = samples.completion_ratios() | samples.gated_ratios(self._baseline)
        return all(half_width(ratio) <= TARGET_HALF_WIDTH for ratio in ratios.values())

    def _samples(self) -> Samples:
        return Samples(self._names, np.array(self._positions), np.array(self._results))
