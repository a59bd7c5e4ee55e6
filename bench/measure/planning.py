"""Makes the plans of a case's variants, hashes them, and compiles all their kernels at once."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import numpy as np

from bench.contract.problem import Problem
from bench.devices.base import Device
from bench.devices.sources import source_of
from bench.errors import UnsupportedError
from bench.model.plan import Buffer, LibraryCall, Module, Plan
from bench.model.variant import Config, Variant
from bench.records.files import hash_bytes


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
    """Compile, and report no failure. Loading meets the same one again, and knows whose it is."""
    plans = (plan for each in variants for plan in (each.plan, each.traced) if plan)
    modules = dict.fromkeys(launch.kernel.module for plan in plans for launch in plan.launches)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for module in modules:
            pool.submit(device.prebuild, module)


def fingerprint(planned: PlannedVariant, problem: Problem, kernels: Path) -> str:
    """Hash all that decides a variant's measurement, so that a resumed run knows its own work.

    This goes through every field of every step, and so needs no change when a step gains one.
    """
    # A buffer has no address yet, so it goes by its name, or else by when it is first used.
    names = {buffer: name for name, buffer in (*problem.inputs.items(), *problem.outputs.items())}
    modules: dict[Module, object] = {}

    def plain(value: object) -> object:
        if isinstance(value, Buffer):
            return names.setdefault(value, str(len(names))), value.dtype, value.count
        if isinstance(value, Module):
            if value not in modules:
                # A user's defines are among the options of the source, without their folders.
                modules[value] = source_of(value, kernels), () if value.is_users else value.defines
            return modules[value]
        if isinstance(value, LibraryCall):
            return "library"
        if isinstance(value, np.generic | np.ndarray):
            return value.dtype, value.tobytes()
        if is_dataclass(value):
            return [plain(getattr(value, each.name)) for each in fields(value)]
        return list(map(plain, value)) if isinstance(value, tuple | list) else value

    plan = planned.plan
    return hash_bytes(repr((plain(plan.steps), plan.repeat, planned.traced is None)).encode())
