"""Tunes one case: builds the candidates, drops the unfit, races the rest, keeps the winners."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from bench.contract.problem import TIMED_FIXTURE, Problem
from bench.devices.base import Device, Program
from bench.devices.cuda.calls import Instruments
from bench.errors import UnsupportedError
from bench.measure.output_check import write_inputs
from bench.measure.tuning.elimination import Elimination
from bench.measure.tuning.winners import save_winner
from bench.model.plan import Plan
from bench.model.variant import Config, Variant
from bench.records.rankings import OUT_OF_TIME, WRONG_OUTPUT, CaseTuning, Entry, Ranking
from bench.records.statistics import DIFFERENT_BEYOND

# Past these, no candidate but a default starts compiling, or loading. Racing has the rest of 3 s.
BUILD_SECONDS = 1.3
LOAD_SECONDS = 1.9
_FINAL_ROUNDS = 21


@dataclass(eq=False)
class _Candidate:
    variant: Variant
    entry: Entry
    is_default: bool
    plan: Plan | None = None
    program: Program | None = None


def tune_case(
    problem: Problem,
    variants: Sequence[Variant],
    device: Device,
    instruments: Instruments,
    exhaustive: bool = False,
) -> CaseTuning:
    """Tunes the variants that have configurations. The others are raced against them."""
    started = time.perf_counter()
    deadlines_from = np.inf if exhaustive else started
    fields = [_candidates(variant, problem, device) for variant in variants]
    tunable = [field for field in fields if field[0].variant.configs]
    libraries = [field[0] for field in fields if not field[0].variant.configs]
    rankings = []
    try:
        # Variants take turns, so that a deadline costs each of them only its last candidates.
        _prepare(list(filter(None, chain(*zip_longest(*fields)))), problem, device, deadlines_from)
        prepared = time.perf_counter()
        for field in tunable:
            variant = field[0].variant
            rivals = [] if variant.role == "floor" else libraries
            rankings.append(_rank(field, rivals, instruments))
            if winner := rankings[-1].winner:
                save_winner(variant, problem, device, winner)
    finally:
        device.release()
    seconds = (prepared - started, time.perf_counter() - prepared)
    return CaseTuning(problem.case.name, rankings, *seconds)


def _candidates(variant: Variant, problem: Problem, device: Device) -> list[_Candidate]:
    configs: list[Config] = variant.configs(problem, device) if variant.configs else [{}]
    return [
        _Candidate(variant, Entry(variant.name, config), is_default=config is configs[0])
        for config in configs
    ]


def _prepare(
    candidates: list[_Candidate], problem: Problem, device: Device, deadlines_from: float
) -> None:
    """Gives each candidate a program that is fit to race, or the reason that it was dropped."""

    def attempt(step: Callable[[_Candidate], None], seconds: float, candidate: _Candidate) -> None:
        if not candidate.is_default and time.perf_counter() > deadlines_from + seconds:
            candidate.entry.dropped = candidate.entry.dropped or OUT_OF_TIME
            return
        try:
            step(candidate)
        except UnsupportedError as reason:
            candidate.entry.dropped = str(reason)

    def build(candidate: _Candidate) -> None:
        candidate.plan = candidate.variant.plan(problem, device, candidate.entry.config)
        for launch in candidate.plan.launches:
            device.prebuild(launch.kernel.module)

    def admit(candidate: _Candidate) -> None:
        if candidate.plan is None:
            return
        program = device.load(candidate.plan)
        if any(used.local_bytes for used in program.resources):
            candidate.entry.dropped = "spills registers"
        elif not passes(candidate.variant, program):
            candidate.entry.dropped = WRONG_OUTPUT
        else:
            candidate.program = program

    patience = problem.tuning_patience
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        builds = pool.map(partial(attempt, build, BUILD_SECONDS * patience), candidates)
        values = problem.fixture(TIMED_FIXTURE)
        write_inputs(problem, device, values)
        passes = problem.quick_check(device, values)
        list(builds)
    allowed = dict.fromkeys(("ours", "peers"), LOAD_SECONDS * patience)
    for candidate in candidates:
        # A peer compiles as it loads, which can take minutes. So neither side pays for the other's
        # time. Nor do the peers pay for their defaults, the first of which imports PyTorch.
        own, other = ("peers", "ours") if candidate.variant.role == "peer" else ("ours", "peers")
        before = time.perf_counter()
        attempt(admit, allowed[own], candidate)
        spent = time.perf_counter() - before
        allowed[other] += spent
        if own == "peers" and candidate.is_default:
            allowed[own] += spent


def _rank(field: list[_Candidate], rivals: list[_Candidate], instruments: Instruments) -> Ranking:
    default, winner = field[0], None
    if programs := _programs(field):
        track = Elimination(instruments, next(iter(programs.values())))
        medians, first = track.race(list(programs.values()))
        for candidate, median in zip(programs, medians, strict=True):
            candidate.entry.microseconds = median
        winner = list(programs)[first]

        # The best of many is partly luck, so the finalists' figures come from new samples.
        finalists = _programs([winner, default, *rivals])
        heat = track.heat(list(finalists.values()), _FINAL_ROUNDS)
        samples = dict(zip(finalists, heat, strict=True))
        for candidate, times in samples.items():
            candidate.entry.microseconds, candidate.entry.afresh = float(np.median(times)), True
        gain = np.median(samples[default] / samples[winner]) if default in samples else np.inf
        winner = winner if gain > 1 + DIFFERENT_BEYOND else default
    entries = [copy(each.entry) for each in field + rivals]
    kept = winner.entry.config if winner else None
    return Ranking(default.variant.name, entries, default.entry.config, kept)


def _programs(candidates: list[_Candidate]) -> dict[_Candidate, Program]:
    return {candidate: candidate.program for candidate in candidates if candidate.program}
