"""Races programs by their GPU time in graph mode, dropping the clear losers as it goes."""

from collections.abc import Sequence

import numpy as np

from bench.devices.base import Program
from bench.devices.cuda.calls import Instruments, submit, time_calls
from bench.devices.cuda.driver import native_calls
from bench.measure.batches import FULL_BATCH
from bench.measure.timed_loop import time_gated
from bench.model.plan import Array

# After this many samples, drop what is this much slower than the leader. The first margin allows
# for the luck of a single graph instance.
_CUTS = ((1, 1.25), (3, 1.1), (7, 1.04), (15, 1.015), (31, 1.0))
_BATCH_US = 600
_WARM_LAUNCHES = 3


class Elimination:
    """One batch size for all, since a batch's fixed cost is shared among its launches."""

    def __init__(self, instruments: Instruments, typical: Program) -> None:
        self._instruments = instruments
        self._random = np.random.default_rng(0)
        with native_calls():
            single_us = min(time_calls(instruments, typical.calls["graph"], True) for _ in range(3))
        self._batch = int(np.clip(_BATCH_US // single_us, 1, FULL_BATCH))

    def race(self, programs: Sequence[Program]) -> tuple[list[float], int]:
        """Return each program's median over the samples that it lasted for, and the survivor."""
        samples: list[list[float]] = [[] for _ in programs]
        running = list(range(len(programs)))
        for count, margin in _CUTS:
            self._sample_until(count, programs, samples, running)
            medians = np.array([np.median(samples[index]) for index in running])
            running = [
                index
                for index, median in zip(running, medians, strict=True)
                if median <= margin * medians.min()
            ]
            if len(running) == 1:
                break
        return [float(np.median(each)) for each in samples], running[0]

    def heat(self, programs: Sequence[Program], count: int) -> Array:
        """Take fresh samples, as [program, round], and drop nobody."""
        samples: list[list[float]] = [[] for _ in programs]
        self._sample_until(count, programs, samples, list(range(len(programs))))
        return np.array(samples)

    def _sample_until(
        self,
        count: int,
        programs: Sequence[Program],
        samples: list[list[float]],
        running: list[int],
    ) -> None:
        while len(samples[running[0]]) < count:
            for index in self._random.permutation(running):
                samples[index].append(self._sample(programs[index]))

    def _sample(self, program: Program) -> float:
        calls = program.instantiate["graph"]()
        with native_calls():
            submit(calls, _WARM_LAUNCHES)  # uploads the instance, and leaves L2 as it likes it
            microseconds = time_gated(self._instruments, calls, self._batch)
        return np.inf if np.isnan(microseconds) else microseconds
