"""Builds with NVRTC what a GPU would load, and reads the result."""

import re
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import pytest
from compiled import build, declared_parameters, machine_code, packed_parameters
from helpers import BY_NAME, H100, matrix, packed

from bench.contract.registry import families, select_variants
from bench.devices.cuda.compilers import cubin_path
from bench.devices.cuda.device import flush_launch
from bench.devices.cuda.nvrtc import compile_module
from bench.devices.cuda.timed_stream import GATE, gate_launch
from bench.errors import MachineError, UnsupportedError
from bench.families.chain.plans import Links
from bench.families.softmax.checks import check_launch
from bench.families.softmax.problem import SoftmaxProblem
from bench.measure.case_files import shipped_cases
from bench.paths import KERNELS
from bench.records.family_keys import ChainShape


def every_launch(capacity=H100):
    half = SoftmaxProblem(matrix(7, 781, dtype="fp16"), 0)
    launches = [gate_launch(0), check_launch(half, half.input, 0, 0, half.output, sms=1)]
    launches.append(flush_launch(capacity.l2_bytes))
    for variant in families()["chain"].variants:
        with suppress(UnsupportedError):
            launches += variant.build(Links(ChainShape(2, 0, 1)), capacity).launches
    for case in (
        *(matrix(7, 781, dtype=dtype) for dtype in ("fp32", "fp16", "bf16")),
        *(matrix(4096, 128), matrix(5, 32768), packed(8192), packed(1, 300_001, dtype="bf16")),
    ):
        for variant in select_variants(case, []):
            for options in ({}, {"traced": True}) if variant.is_traced else ({},):
                with suppress(UnsupportedError):
                    launches += variant.plan(SoftmaxProblem(case, 0), capacity, **options).launches
    return [*launches, *candidate_launches(capacity)]


def candidate_launches(capacity=H100):
    """One of each kind that no default reaches."""
    kinds = {}
    for case in (matrix(1, 262_144), matrix(8, 128_255, dtype="bf16"), matrix(999, 33)):
        layout = SoftmaxProblem(case, 0)
        for config in BY_NAME["tuned"].configs(layout, capacity):
            (launch,) = BY_NAME["tuned"].plan(layout, capacity, config).launches
            if launch.kernel.name.endswith("_rows") or launch.kernel.cluster_blocks == 16:
                kinds.setdefault((case, launch.kernel.name, tuple(config)), launch)
    return list(kinds.values())


@cache
def our_launches():
    widths = (1, 33, 781, 1025, 5000, 8192, 16385, 32768, 50257)
    shapes = [matrix(rows, cols) for cols in widths for rows in (2, 4096)]
    softmaxes = [case for case in shipped_cases() if case.family in ("row", "dag")]
    launches = candidate_launches()
    for case in (*softmaxes, *shapes, packed(1, 70001), packed(4, 2**24)):
        variant = BY_NAME["tuned" if case.family == "row" else "dataflow"]
        launches += variant.plan(SoftmaxProblem(case, 0), H100).launches
    return launches


def test_the_launches_below_cover_every_kernel_file():
    """A family with kernels in another folder has such tests of its own."""
    launched = {launch.kernel.module.file for launch in every_launch()}
    assert launched == {
        path.relative_to(KERNELS).as_posix()
        for folder in ("harness", "softmax", "chain")
        for path in (KERNELS / folder).glob("*.cu")
    }


@pytest.mark.slow_except("90")
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
def test_every_kernel_compiles_without_warnings(architecture):
    for launch in every_launch(SimpleNamespace(**vars(H100) | {"architecture": architecture})):
        built = build(launch.kernel.module, architecture)
        assert f"entry function '{launch.kernel.name}' for 'sm_{architecture}'" in built.log
        assert "warning" not in built.log


@pytest.mark.slow
def test_our_kernels_keep_everything_in_registers_on_sm_90():
    for launch in our_launches():
        log = build(launch.kernel.module, 90).log
        assert " 0 bytes stack frame, 0 bytes spill stores" in log, launch.kernel.module


@pytest.mark.slow
def test_the_machine_code_moves_16_bytes_at_a_time_with_no_fence_or_atomic():
    for launch in our_launches():
        code = machine_code(launch.kernel.module)[launch.kernel.name]
        assert not re.search(r"\b(LDL|STL|MEMBAR|ATOMG?|RED)\b", code), launch.kernel.module
        if dict(launch.kernel.module.defines).get("COLS", 8) >= 8:
            assert re.search(r"LDG\.E\S*\.128", code)
            assert re.search(r"STG\.E\S*\.128", code)


def test_only_traced_builds_read_the_timer():
    for launch in every_launch():
        is_traced = dict(launch.kernel.module.defines).get("TRACED") or launch.kernel.name in (
            "gate",
            "chain",
        )
        assert ("%globaltimer" in build(launch.kernel.module, 90).ptx) == bool(is_traced)


def test_arguments_are_packed_as_the_compiled_signatures_ask():
    for launch in every_launch():
        assert packed_parameters(launch) == declared_parameters(launch.kernel), launch.kernel.name


def test_the_flush_loads_all_16_bytes_and_a_link_loads_nothing():
    flush = build(flush_launch(2**20).kernel.module, 90).ptx
    assert re.search(r"ld\.global\S*\.v4", flush)
    for launch in every_launch():
        if launch.kernel.name == "chain":
            assert "ld.global" not in build(launch.kernel.module, 90).ptx


def test_a_changed_header_is_rebuilt(plant):
    module = BY_NAME["fused"].plan(SoftmaxProblem(matrix(1, 8), 0), H100).launches[0].kernel.module
    changed = plant("reduce.cuh", "return a + b;", "return a - b;")
    assert cubin_path(module, 90).read_bytes() != cubin_path(module, 90, changed).read_bytes()


def test_a_broken_kernel_is_reported_with_its_line(plant):
    with pytest.raises(MachineError, match=r"gate\.cu\(\d+\): error"):
        compile_module(GATE.module, 90, plant("gate.cu", "flags->expired = 1;", "nonsense;"))
