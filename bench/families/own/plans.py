"""The plans of a user's variant: as declared or as a twin, and timed or traced."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bench.devices.base import Device
from bench.errors import UnsupportedError
from bench.families.own.arguments import converted
from bench.families.own.arrays import ArrayHandle, Declared
from bench.families.own.builds import (
    Stamps,
    require_defined,
    require_own_wait,
    require_stamping,
    require_waiting,
    stamps_of,
)
from bench.families.own.case import DEPENDENT_SUFFIX, WHILE_SUFFIX
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.launches import Launches, Step, grid_of
from bench.families.own.loops import with_loop
from bench.families.own.mistakes import blaming
from bench.families.own.task_table import MOST_TASKS, TaskTable
from bench.model.plan import HOPPER, Buffer, Kernel, Launch, Offset, Parameter, Plan, Pointer, Tasks
from bench.model.repeat import Decider
from bench.model.tasks import LAUNCH, TaskGraph, TaskKind, Wait
from bench.records.fields import as_name
from bench.records.traces import stamp_buffer

if TYPE_CHECKING:
    from bench.families.own.problem import WorkloadProblem

# A trace of more tasks takes over a megabyte, and is saved only with `--traces all`.
_SMALL_TRACE = 20_000


def build_plan(
    variant: Launches,
    twin: str | None,
    problem: "WorkloadProblem",
    device: Device,
    traced: bool = False,
) -> Plan:
    """`twin` is the suffix of the twin to build, if any."""
    dependent = twin == DEPENDENT_SUFFIX
    if dependent and device.architecture < HOPPER:
        raise UnsupportedError(f"programmatic dependent launch needs sm_{HOPPER} or later")
    stamps = stamps_of(variant) if traced else None
    plan = _Planner(variant, dependent, stamps, problem, device).plan(
        "while_node" if twin == WHILE_SUFFIX else "host_poll"
    )
    if plan.tasks and plan.tasks.stamps.count > _SMALL_TRACE:
        problem.has_small_traces = False
    return plan


class _Planner:
    def __init__(
        self,
        variant: Launches,
        dependent: bool,
        stamps: Stamps,
        problem: "WorkloadProblem",
        device: Device,
    ) -> None:
        self._variant, self._dependent, self._stamps = variant, dependent, stamps
        self._problem, self._device = problem, device
        self._early = variant.overlappable if dependent else set()
        table = variant.task_table
        self._tasks = table.tasks() if table and stamps else None
        # Scratch with initial values is never reset, so no two plans may share it.
        self._state: dict[Declared, Buffer] = {}
        self._parameters: dict[tuple[Kernel, bool], list[Parameter]] = {}

    def plan(self, decider: Decider) -> Plan:
        steps = self._variant.steps
        for step in {(each.kernel.module, each.kernel.name): each for each in steps}.values():
            if step.kernel.module.is_users:
                with blaming(step.line):
                    require_defined(step.kernel)
        self._require_constants()
        plan = Plan(tuple(map(self._launch, range(len(steps)), steps)), tasks=self._tasks)
        if self._stamps == "blocks":
            plan = _stamping_blocks(plan, steps)
        if loop := self._variant.loop:
            plan = with_loop(plan, loop.body, self._locate(loop.until), loop.limit, decider)
        return replace(plan, allows_races=self._variant.allows_races)

    def _require_constants(self) -> None:
        kernels = (step.kernel for step in self._variant.steps)
        if names := dict.fromkeys(each.name for each in kernels if each.module.is_users):
            module = self._problem.builds.module(self._variant.module, self._device)
            self._problem.constants.require_fitting(module, self._device)
            self._problem.constants.require_set(module, names, self._device)

    def _launch(self, number: int, step: Step) -> Launch:
        builds, is_early = self._problem.builds, number in self._early
        plain = replace(step.kernel, module=builds.module(step.kernel.module, self._device))
        built = builds.module(step.kernel.module, self._device, self._dependent, self._stamps)
        kernel = replace(step.kernel, module=built)
        parameters = self._checked_parameters(plain, kernel, is_early)
        gpu = GpuFacts(self._device, kernel)
        if not gpu.blocks_per_sm:
            raise UnsupportedError(
                f"a block of {kernel.threads:,} threads of {kernel.name} does not fit on an SM. "
                "It has too many registers, too much shared memory or lower __launch_bounds__"
            )
        with blaming(step.line):
            if step.start == "dependent" and self._device.architecture >= HOPPER:
                require_own_wait(plain, self._device)
            arguments = list(map(gpu.resolve, step.arguments))
            launch = Launch(
                kernel,
                grid_of(gpu.resolve(step.grid), kernel),
                converted(kernel.name, arguments, parameters, self._locate),
                "dependent" if is_early else step.start,
                step.stream,
                step.after,
                self._problem.constants.variables_of(kernel, self._device),
            )
        self._require_same_residency(launch, plain)
        return launch

    def _checked_parameters(self, plain: Kernel, kernel: Kernel, is_early: bool) -> list[Parameter]:
        """Return the plain build's parameters, once the other build is shown to be sound."""
        if (key := (kernel, is_early)) not in self._parameters:
            self._parameters[key] = parameters = self._device.parameters(plain)
            if is_early:
                require_waiting(kernel, self._device)
            if self._stamps:
                count = len(parameters) + (self._stamps == "blocks")
                require_stamping(kernel, count, self._device)
        return self._parameters[key]

    def _require_same_residency(self, launch: Launch, plain: Kernel) -> None:
        """Blocks that wait for each other would hang if another build let fewer be resident."""
        device = self._device
        before, now = (device.blocks_per_sm(each) * device.sms for each in (plain, launch.kernel))
        if now < launch.blocks <= before:
            raise UnsupportedError(
                f"in this build, the blocks of {plain.name} no longer fit on the GPU all at once"
            )

    def _locate(self, argument: ArrayHandle | TaskTable) -> Pointer:
        if isinstance(argument, TaskTable):
            return self._tasks.stamps if self._tasks else None
        array = argument.declared
        buffer = self._problem.buffer_of(array, self._device)
        if buffer.initial is not None and not array.is_output:
            buffer = self._state.setdefault(array, replace(buffer))
        return Offset(buffer, argument.offset_bytes) if argument.offset_bytes else buffer


def _stamping_blocks(plan: Plan, steps: list[Step]) -> Plan:
    """Each launch is a kind of task, and gets its part of the stamps as a first argument."""
    launches = plan.launches
    if (count := sum(launch.blocks for launch in launches)) > MOST_TASKS:
        raise UnsupportedError(f"it has {count:,} blocks, and a trace holds {MOST_TASKS:,}")
    stamps, first, seen = stamp_buffer(count), 0, Counter[str]()
    labels = [step.label for step in steps]
    totals = Counter(map(as_name, labels))
    kinds, groups, slots, stamped = list[TaskKind](), {}, {}, []
    for number, (launch, before) in enumerate(zip(launches, plan.predecessors, strict=True)):
        label = labels[number]
        name = as_name(label)
        seen[name] += 1
        # No kernel's name has a point, so each launch gets a name of its own.
        name += f".{seen[name]}" if totals[name] > 1 else ""
        # A kernel that the user made dependent begins early, and waits in a place of its own.
        awaited = [] if steps[number].start == "dependent" else before
        kinds.append(TaskKind(name, label, tuple(Wait(kinds[at].name, None) for at in awaited)))
        groups[name] = np.full(launch.blocks, number)
        slots[name] = np.arange(first, first + launch.blocks)
        own = Offset(stamps, first * stamps.dtype.itemsize)
        stamped.append(replace(launch, arguments=(own, *launch.arguments)))
        first += launch.blocks
    graph = TaskGraph(tuple(kinds), LAUNCH, "block")
    return Plan(tuple(stamped), tasks=Tasks(graph, stamps, groups, slots))
