"""A hash of all that decides a variant's measurement, by which a resumed run knows its own work."""

from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from bench.contract.problem import Problem
from bench.devices.sources import source_of
from bench.measure.planning import PlannedVariant
from bench.model.plan import Buffer, LibraryCall, Module
from bench.records.files import hash_bytes


def fingerprint(planned: PlannedVariant, problem: Problem, kernels: Path) -> str:
    """It goes through every field of every step, and so needs no change when a step gains one."""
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
