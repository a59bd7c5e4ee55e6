"""Makes the plans of a case's variants, and compiles all their kernels at once."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.contract.problem import Problem
from bench.devices.base import Device
from bench.errors import UnsupportedError
from bench.model.plan import Plan
from bench.model.variant import Config, Variant


@dataclass
class PlannedVariant:
    variant: Variant
    plan: Plan
    traced: Plan | None = None
    why_untraced: str | None = None


def plan_variant(
    variant: Variant, problem: Problem, device: Device, config: Config | None = None
) -> PlannedVariant:
    planned = PlannedVariant(variant, variant.plan(problem, device, config))
    if variant.is_traced:
        try:
            planned.traced = variant.plan(problem, device, config, traced=True)
        except UnsupportedError as reason:
            planned.why_untraced = str(reason)
    return planned


def prebuild(variants: Iterable[PlannedVariant], device: Device) -> None:
    """It reports no failure. Loading meets the same one again, and knows whose it is."""
    plans = (plan for each in variants for plan in (each.plan, each.traced) if plan)
    modules = dict.fromkeys(launch.kernel.module for plan in plans for launch in plan.launches)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for module in modules:
            pool.submit(device.prebuild, module)
