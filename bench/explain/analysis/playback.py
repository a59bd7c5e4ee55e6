"""Plays a step's launches against the GPU's work, to find how long the step takes.

Between two waits of the host, the GPU finishes at the latest, over all launches, of the time that
the launch is made plus the work from it onwards. A step without a wait takes as long as the slower
of the host and the GPU.
"""

import numpy as np

from bench.explain.analysis.sample import Sample
from bench.model.plan import Array


class Playback:
    def __init__(self, sample: Sample, round_trip_ns: float) -> None:
        self._count = sample.count
        opens = sample.after_wait.copy()
        if not sample.follows:
            opens[sample.firsts] = True
        # The repeats are played as a ring, which is cut at a wait.
        self._turn = -int(opens.argmax())
        self._openers = np.flatnonzero(opens)
        self._firsts = self._openers + self._turn
        since_wait, between = sample.since_wait[self._openers], sample.between[self._openers]
        self._share_before_wait = 1 - since_wait / np.maximum(1, between)
        # A step that follows no other is timed from the start of its first work.
        self._is_timed = sample.follows | ~np.isin(self._openers, sample.firsts)
        self._latency = round_trip_ns * self._is_timed

    def step_ns(self, gpu: Array, between: Array, call: Array) -> float:
        """Play each piece of work's time on the GPU, and the host's before its call and in it."""
        host, firsts = between + call, self._firsts
        if not len(firsts):
            return float(max(gpu.sum(), host.sum())) / self._count
        # What the host does before a wait runs beside the GPU's work. What follows it does not.
        early = between[self._openers] * self._share_before_wait * self._is_timed
        host[self._openers] = host[self._openers] * self._is_timed - early
        if self._turn:
            gpu, host = np.roll(gpu, self._turn), np.roll(host, self._turn)
        # How much later than the GPU could start it each launch is made.
        lateness = np.cumsum(host - gpu)
        lateness += gpu
        delay = np.maximum.reduceat(lateness, firsts) - (lateness[firsts] - host[firsts])
        finished = self._latency + delay + np.add.reduceat(gpu, firsts)
        arrived = np.add.reduceat(host, firsts) + np.roll(early, -1)
        return float(np.maximum(finished, arrived).sum()) / self._count
