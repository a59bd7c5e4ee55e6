"""The plans of the floors `copy` and `empty`."""

from collections.abc import Callable

import numpy as np

from bench.contract.problem import Problem
from bench.errors import CheckError
from bench.families.cache_hints import fits_in_l2, hint_defines, with_hints
from bench.families.sizes import ceil_div
from bench.model.plan import (
    EMPTY_PLAN,
    FLOOR_OPTION,
    Capacity,
    Kernel,
    Launch,
    Memory,
    Module,
    Plan,
)
from bench.model.variant import Config


def empty(problem: object, capacity: Capacity) -> Plan:
    return EMPTY_PLAN


def copy(problem: Problem, capacity: Capacity, config: Config) -> Plan:
    threads, vectors, nbytes = config["threads"], config["vectors"], problem.copied[0].nbytes
    defines = {"THREADS": threads, "VECTORS": vectors, **hint_defines(config)}
    module = Module.of("harness/copy.cu", FLOOR_OPTION, **defines)
    arguments = (*problem.copied, np.int64(nbytes))
    blocks = ceil_div(nbytes, 16 * threads * vectors)
    return Plan((Launch(Kernel(module, "copy", threads), blocks, arguments),))


def copy_configs(problem: Problem, capacity: Capacity) -> list[Config]:
    # Within one wave of blocks, spreading the data matters most; beyond L2, short-lived blocks do.
    if problem.copied[0].nbytes <= 6 * 16 * 256 * capacity.sms:
        default = (256, 1)
    else:
        default = (512, 2 if fits_in_l2(problem, capacity) else 1)
    others = [(threads, vectors) for threads in (128, 256, 512) for vectors in (1, 2, 4)]
    shapes = ({"threads": threads, "vectors": vectors} for threads, vectors in (default, *others))
    return with_hints(shapes, problem, capacity)


def check_copy(problem: Problem, memory: Memory, run: Callable[[], None]) -> None:
    source, target = problem.copied
    memory.reset(target)
    run()
    if not np.array_equal(memory.read(source).view(np.uint8), memory.read(target).view(np.uint8)):
        raise CheckError("the output is not a copy of the input")
