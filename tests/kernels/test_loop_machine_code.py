"""Builds the loop family's kernels with NVRTC, and reads what the emulator cannot check."""

import re
from types import SimpleNamespace

import pytest
from compiled import build, declared_parameters, machine_code, packed_parameters
from helpers import H100

from bench.contract.registry import families, named_case
from bench.paths import KERNELS

LOOPS = families()["loop"]


def launches(architecture=90):
    """The first and the last of each default plan, on a ragged grid and on a large one."""
    capacity = SimpleNamespace(**vars(H100) | {"architecture": architecture})
    for case in ("loop-37-5", "loop-4096-5"):
        for variant in LOOPS.variants[:-1]:
            plan = variant.plan(LOOPS.problem(named_case(case), 0), capacity)
            yield from (plan.launches[0], plan.launches[-1])


def ptx_of(launch):
    ptx = build(launch.kernel.module, 90).ptx
    return re.search(rf"\.entry {launch.kernel.name}\(.*?\n}}", ptx, re.DOTALL)[0]


@pytest.mark.slow_except("90")
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
def test_every_kernel_compiles_without_warnings_or_spills(architecture):
    modules = {launch.kernel.module for launch in launches(architecture)}
    assert {KERNELS / each.file for each in modules} == set((KERNELS / "loop").glob("*.cu"))
    for module in modules:
        log = build(module, architecture).log
        assert "warning" not in log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, module


def test_arguments_have_the_sizes_of_the_compiled_parameters():
    for launch in launches():
        assert packed_parameters(launch) == declared_parameters(launch.kernel)


def test_the_grid_moves_in_vectors_and_never_through_the_read_only_cache():
    """That cache may keep what an earlier sweep read."""
    for ptx in map(ptx_of, launches()):
        assert re.search(r"ld\.global\.v4\.[fb]32", ptx)
        assert re.search(r"st\.global\.v4\.[fb]32", ptx)
        assert ".nc" not in ptx


def waits_between_loads(kernel):
    """Whether any instruction before the last load needs a register that an earlier one fills."""
    code = machine_code(kernel.module)[kernel.name].partition("BAR.RED")[0]
    pending = set()
    for line in code[: code.index(";", code.rindex("LDG"))].splitlines():
        registers = [int(number) for number in re.findall(r"\bR(\d+)", line)]
        if pending.intersection(registers):
            return True
        if "LDG" in line:
            pending.update(range(registers[0], registers[0] + (4 if ".128" in line else 1)))
    return False


@pytest.mark.slow_except("512")
@pytest.mark.parametrize("side", [37, 64, 512, 700])
def test_only_the_first_kernel_of_an_unrolled_pass_waits_before_it_loads_a_small_grid(side):
    (unrolled,) = (each for each in LOOPS.variants if each.name == "unrolled")
    plan = unrolled.plan(LOOPS.problem(named_case(f"loop-{side}-5"), 0), H100)
    assert [waits_between_loads(each.kernel) for each in plan.launches] == [True] + 15 * [False]


def test_a_dependent_sweep_touches_no_memory_before_its_wait():
    dependent = [
        each for each in launches() if ("DEPENDENT_LAUNCH", 1) in each.kernel.module.defines
    ]
    assert {each.kernel.name for each in dependent} == {"sweep", "sweep_and_answer"}
    for ptx in map(ptx_of, dependent):
        assert ptx.index("griddepcontrol.wait") < re.search(r"(ld|st|atom)\.global", ptx).start()


def test_the_barrier_releases_and_acquires_between_two_block_barriers():
    *_, whole = launches()
    steps = re.findall(r"bar\.red|atom\.add\.release|ld\.acquire", ptx_of(whole))
    assert steps == ["bar.red", "atom.add.release", "ld.acquire", "bar.red"]
