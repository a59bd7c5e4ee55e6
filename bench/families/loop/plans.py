"""The five ways to run a solve. They share one sweep, and differ in who decides to go on."""

from dataclasses import replace

import numpy as np

from bench.families.loop.cases import VECTOR_CELLS, LoopCase
from bench.families.loop.problem import PROGRESS_WORDS, TIMED_OUT, LoopProblem
from bench.families.sizes import ceil_div
from bench.model.plan import (
    HOPPER,
    Argument,
    Buffer,
    Capacity,
    Intermediate,
    Kernel,
    Launch,
    Module,
    Plan,
)
from bench.model.repeat import GO_ON, STOP, Repeat
from bench.model.variant import Config

_THREADS, _PERSISTENT_THREADS = 256, 1024
_PATCH_ROWS = (1, 2, 4)
# The default comes first. All are even, which early loads rely on.
_SWEEPS_A_PASS = (16, 2, 4, 8, 32, 64)
# The device puts its own handle in the place of this argument.
_HANDLE = np.uint64(0)


def host(problem: LoopProblem, capacity: Capacity) -> Plan:
    return unrolled(problem, capacity, {"sweeps": 1, "dependent": 0, "early_loads": 0})


def unrolled(problem: LoopProblem, capacity: Capacity, config: Config) -> Plan:
    count, is_dependent = config["sweeps"], config["dependent"]
    defines = {"GO_ON": GO_ON, "STOP": STOP, "DEPENDENT_LAUNCH": is_dependent}
    sweep, progress = _sweep(problem, capacity, "host.cu", "sweep", **defines)
    # The first kernel of a pass cannot know whether it is the first of the solve.
    later, _ = _sweep(problem, capacity, "host.cu", "sweep", config["early_loads"], **defines)
    launches = [
        replace(
            later if place else sweep,
            arguments=(*sweep.arguments, np.uint32(place)),
            start="dependent" if is_dependent and place else "ordinary",
        )
        for place in range(count)
    ]
    last = _answering(launches.pop())
    launches.append(replace(last, kernel=replace(last.kernel, name="sweep_and_answer")))
    repeat = Repeat("host_poll", ceil_div(problem.case.cap, count))
    return Plan(tuple(launches), (progress,), repeat=repeat)


def unrolled_configs(problem: LoopProblem, capacity: Capacity) -> list[Config]:
    """With early loads, the kernels after the end of a solve read the grid, so it must be small."""
    starts = (1, 0) if capacity.architecture >= HOPPER else (0,)
    is_small = _blocks(problem.case, _geometry(problem.case, capacity, _THREADS)) <= capacity.sms
    default, *others = (
        {"sweeps": count, "dependent": each, "early_loads": int(is_small)}
        for each in starts
        for count in _SWEEPS_A_PASS
    )
    return [default, default | {"early_loads": int(not is_small)}, *others]


def while_node(problem: LoopProblem, capacity: Capacity) -> Plan:
    sweep, progress = _sweep(problem, capacity, "while.cu", "sweep_and_set_condition")
    return Plan((_answering(sweep),), (progress,), repeat=Repeat("while_node", problem.case.cap))


def tail(problem: LoopProblem, capacity: Capacity) -> Plan:
    sweep, progress = _sweep(problem, capacity, "tail.cu", "sweep_and_launch")
    return Plan((_answering(sweep),), (progress,), repeat=Repeat("tail_launch", problem.case.cap))


def persistent(problem: LoopProblem, capacity: Capacity, config: Config) -> Plan:
    whole, progress = _launch(problem, "persistent.cu", "solve_whole", config, TIMED_OUT=TIMED_OUT)
    blocks = min(whole.blocks, capacity.sms * capacity.blocks_per_sm(whole.kernel))
    return Plan((replace(whole, grid=blocks, start="cooperative"),), (progress,))


def persistent_configs(problem: LoopProblem, capacity: Capacity) -> list[Config]:
    """By default blocks are large, so that few of them meet at the barrier."""
    default = _geometry(problem.case, capacity, _PERSISTENT_THREADS)
    others = [{"threads": each, "rows": rows} for each in (256, 512, 1024) for rows in _PATCH_ROWS]
    return [default, *(each for each in others if each != default)]


def _sweep(
    problem: LoopProblem,
    capacity: Capacity,
    file: str,
    name: str,
    early_loads: int = 0,
    **defines: int,
) -> tuple[Launch, Intermediate]:
    geometry = _geometry(problem.case, capacity, _THREADS)
    return _launch(problem, file, name, geometry, EARLY_LOADS=early_loads, **defines)


def _geometry(case: LoopCase, capacity: Capacity, threads: int) -> Config:
    """A small grid is spread over the SMs. On a large one, taller patches read fewer rows twice."""
    shapes = [{"threads": threads, "rows": rows} for rows in _PATCH_ROWS]
    return next((each for each in shapes if _blocks(case, each) <= capacity.sms), shapes[-1])


def _blocks(case: LoopCase, geometry: Config) -> int:
    patches = case.pitch // VECTOR_CELLS * ceil_div(case.side, geometry["rows"])
    return ceil_div(patches, geometry["threads"])


def _launch(
    problem: LoopProblem, file: str, name: str, geometry: Config, **defines: int
) -> tuple[Launch, Intermediate]:
    """Launch a thread for each patch. Each plan has its own counters, so none spoils another's."""
    case, threads, inputs = problem.case, geometry["threads"], problem.inputs
    defines |= {"SIDE": case.side, "ROWS": geometry["rows"], "THREADS": threads}
    kernel = Kernel(Module.of(f"loop/{file}", "--fmad=false", **defines), name, threads)
    progress = Buffer.holding(np.zeros(PROGRESS_WORDS, np.uint32))
    solve = (
        inputs["start"],
        *problem.grids,
        inputs["tolerance"],
        progress,
        problem.outputs["sweeps"],
    )
    arguments: tuple[Argument, ...] = (solve, np.uint32(case.cap))
    return Launch(kernel, _blocks(case, geometry), arguments), Intermediate("progress", progress)


def _answering(launch: Launch) -> Launch:
    return replace(launch, arguments=(*launch.arguments, _HANDLE))
