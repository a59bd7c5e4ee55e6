"""The plans of the decode variants."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from bench.errors import CheckError, UnsupportedError
from bench.families.decode.kernel_arguments import (
    Scratch,
    activations,
    model_defines,
    step_argument,
)
from bench.families.decode.kernel_geometry import PDL_OVERLAP, Geometry
from bench.families.decode.operations import (
    Operation,
    fused_operations,
    most_items,
    separate_operations,
    tasks_of,
)
from bench.families.decode.problem import DecodeProblem
from bench.model.plan import (
    HOPPER,
    Argument,
    Array,
    Buffer,
    Capacity,
    Intermediate,
    Launch,
    Module,
    Plan,
)
from bench.model.variant import Config

# Polls before a wait of the megakernel gives up. They take seconds, and a whole step milliseconds.
PATIENCE = 2**22
# Without this, NVRTC 13.0 takes a lambda that has an `auto` parameter for host code.
_DEVICE_LAMBDAS = "--device-as-default-execution-space"


def separate(
    problem: DecodeProblem, capacity: Capacity, config: Config, traced: bool = False
) -> Plan:
    shape, geometry = problem.shape, Geometry(problem.shape, capacity, config)
    build = _Build("separate", problem, geometry, separate_operations(geometry), traced)
    # Mirrors `Temporaries` in separate.cu.
    sizes = {"normed": shape.hidden, "update": shape.hidden, "gate": shape.mlp, "up": shape.mlp}
    temporaries = {name: Buffer.empty(np.float32, size) for name, size in sizes.items()}
    return build.kernels("", temporaries)


def fused(problem: DecodeProblem, capacity: Capacity, config: Config, traced: bool = False) -> Plan:
    geometry = Geometry(problem.shape, capacity, config)
    build = _Build("fused", problem, geometry, fused_operations(geometry), traced)
    return build.kernels("fused_", {})


def fused_pdl(
    problem: DecodeProblem, capacity: Capacity, config: Config, traced: bool = False
) -> Plan:
    if capacity.architecture < HOPPER:
        raise UnsupportedError(f"programmatic dependent launch needs sm_{HOPPER} or later")
    geometry = Geometry(problem.shape, capacity, config, PDL_OVERLAP)
    build = _Build("fused", problem, geometry, fused_operations(geometry), traced)
    return build.kernels("fused_", {}, is_dependent=True)


def megakernel(
    problem: DecodeProblem,
    capacity: Capacity,
    config: Config,
    traced: bool = False,
    patience: int = PATIENCE,
) -> Plan:
    geometry = Geometry(problem.shape, capacity, config)
    build = _Build("megakernel", problem, geometry, fused_operations(geometry), traced)
    module = build.module(PERSISTENT=1, PATIENCE=patience)
    kernel = geometry.kernel(module, "megakernel", geometry.block_threads)
    launches, gave_up = (Buffer.holding(np.zeros(1, np.uint32)) for _ in range(2))
    step = step_argument(problem, build.scratch._replace(launches=launches, gave_up=gave_up))
    launch = Launch(kernel, geometry.blocks, (step,), "cooperative")
    return Plan((launch,), (Intermediate("gave_up", gave_up, _require_zero),), build.tasks)


def _require_zero(gave_up: Array) -> Array:
    if gave_up.any():
        raise CheckError("a block of the megakernel gave up waiting for another block's result")
    return gave_up


def _require_written(name: str, values: Array) -> Array:
    if np.any(values.view(f"i{values.itemsize}") == -1):
        raise CheckError(f"part of the vector `{name}` still holds the poison of the check")
    return values


class _Build:
    """What the plans of all four variants have in common."""

    def __init__(
        self,
        file: str,
        problem: DecodeProblem,
        geometry: Geometry,
        operations: Sequence[Operation],
        traced: bool,
    ) -> None:
        geometry.require_supported()
        self._file, self._problem, self._geometry = file, problem, geometry
        self._operations, self._stamps_waits = operations, file != "separate"
        is_persistent = file == "megakernel"
        self.tasks = tasks_of(operations, self._stamps_waits, is_persistent) if traced else None
        scratch = activations(problem, geometry.config["splits"], geometry.blocks, is_persistent)
        self.scratch: Scratch = scratch._replace(stamps=self.tasks.stamps if self.tasks else None)

    def module(self, **defines: int) -> Module:
        geometry, config = self._geometry, self._geometry.config
        usual = {
            "THREADS": geometry.threads,
            "BLOCKS": geometry.blocks,
            "RESIDENT_BLOCKS": geometry.resident_blocks,
            "HEADER_BYTES": geometry.header_bytes,
            "SHARED_BYTES": geometry.shared_bytes,
            "STAGES": config["stages"],
            "DEPTH": config["depth"],
            "PREFETCH": config["prefetch"],
            "STREAM_LOADS": config["ld_cs"],
            "TASK_HEADS": config["task_heads"],
            "SPLITS": config["splits"],
            "EARLY_TRIGGER": config.get("early_trigger", 0),
            "WORKERS_FENCE": config.get("workers_fence", 0),
            "POLL_KIB": config.get("poll_kib", 0),
            "PERSISTENT": 0,
            "DEPENDENT_LAUNCH": 0,
            "PATIENCE": 1,
            "TRACED": self.tasks is not None,
            "STAMPS_WAITS": self._stamps_waits,
            "MOST_ITEMS": most_items(self._operations),
        }
        all_defines = model_defines(self._problem) | usual | defines
        return Module.of(f"decode/{self._file}.cu", _DEVICE_LAMBDAS, **all_defines)

    def kernels(
        self, prefix: str, temporaries: Mapping[str, Buffer], is_dependent: bool = False
    ) -> Plan:
        """Return a plan with a launch for each operation."""
        geometry, module = self._geometry, self.module(DEPENDENT_LAUNCH=is_dependent)
        step = step_argument(self._problem, self.scratch)
        launches, more = [], [tuple(temporaries.values())] if temporaries else []
        for number, operation in enumerate(self._operations):
            threads = geometry.block_threads if operation.streams else geometry.threads
            kernel = geometry.kernel(module, prefix + operation.kernel, threads)
            # Even a block without rows of the head posts a candidate.
            grid = geometry.blocks if operation.kind == "head" else operation.items
            arguments: list[Argument] = [step, np.int32(operation.layer), np.int32(number), *more]
            # The first kernel starts in the ordinary way, so that one step never overlaps another.
            overlaps = is_dependent and number > 0
            launches.append(
                Launch(kernel, grid, tuple(arguments), "dependent" if overlaps else "ordinary")
            )
        written = self.scratch._replace(stamps=None)._asdict()
        if temporaries:
            # The residual stream then stays in `after_layers`.
            written |= {"after_attention": None, "after_mlp": None, **temporaries}
        # The check poisons these, so that no kernel can pass on what an earlier launch left.
        intermediates = (
            Intermediate(name, buffer, partial(_require_written, name))
            for name, buffer in written.items()
            if buffer
        )
        return Plan(tuple(launches), tuple(intermediates), self.tasks)
