"""Compiles all of a case's kernels at once, which on many cores takes as long as the slowest."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from bench.devices.base import Device
from bench.errors import BenchError, UnsupportedError
from bench.measure.tuning.winners import choose_config
from bench.model.family import Variant
from bench.model.plan import Module
from bench.model.problem import Problem


def prebuild(variants: Sequence[Variant], problem: Problem, device: Device) -> None:
    """It reports no failure. Loading meets the same one again, and knows whose it is."""
    modules: dict[Module, None] = {}
    for variant in variants:
        with suppress(BenchError, UnsupportedError):
            chosen = choose_config(variant, problem, device)
            config = chosen.parameters if chosen else None
            for options in ({}, {"traced": True}) if variant.is_traced else ({},):
                plan = variant.plan(problem, device, config, **options)
                modules |= {launch.kernel.module: None for launch in plan.launches}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for module in modules:
            pool.submit(device.prebuild, module)
