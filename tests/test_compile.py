"""Builds with NVRTC what a GPU would load, and reads the result."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import matrix, packed

from bench.devices.cuda import GATE, gate_launch
from bench.devices.nvrtc import compile_module, cubin_path
from bench.errors import MachineError
from bench.paths import KERNELS
from bench.plan import pack_arguments
from bench.workloads.case_files import study_cases
from bench.workloads.layout import Layout
from bench.workloads.variants import BY_NAME, select_variants

H100 = SimpleNamespace(sms=132, l2_bytes=50 * 2**20, blocks_per_sm=lambda kernel: 6)
build = cache(compile_module)


def every_launch():
    launches = [gate_launch(0)]
    for case in (
        matrix(7, 781),
        matrix(4096, 128),
        matrix(5, 4096),
        packed(8192),
        packed(1, 70001),
    ):
        for variant in select_variants(case.family, []):
            launches += variant.build(Layout(case, 0), H100).launches
            if variant.ordering:
                launches += variant.build(Layout(case, 0), H100, traced=True).launches
    return launches


def our_launches():
    widths = (1, 33, 781, 1025, 5000, 8192, 16385, 32768, 50257)
    shapes = [matrix(rows, cols) for cols in widths for rows in (2, 4096)]
    for case in (*study_cases(), *shapes, packed(1, 70001), packed(4, 2**24)):
        variant = BY_NAME["tuned" if case.family == "row" else "dataflow"]
        yield from variant.build(Layout(case, 0), H100).launches


def test_the_launches_below_cover_every_kernel_file():
    files = {launch.kernel.module.file for launch in every_launch()}
    assert files == {path.name for path in KERNELS.glob("*.cu")}


@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
def test_every_kernel_compiles_without_warnings(architecture):
    for launch in every_launch():
        built = build(launch.kernel.module, architecture)
        assert f"entry function '{launch.kernel.name}' for 'sm_{architecture}'" in built.log
        assert "warning" not in built.log


def test_our_kernels_keep_everything_in_registers_on_sm_90():
    for launch in our_launches():
        log = build(launch.kernel.module, 90).log
        assert " 0 bytes stack frame, 0 bytes spill stores" in log, launch.kernel.module


def test_our_kernels_move_16_bytes_at_a_time_with_no_fence_or_atomic():
    for launch in our_launches():
        if dict(launch.kernel.module.defines).get("COLS", 4) >= 4:
            ptx = build(launch.kernel.module, 90).ptx
            assert re.search(r"ld\.global\S*\.v4\.f32", ptx)
            assert re.search(r"st\.global\S*\.v4\.f32", ptx)
            assert not re.search(r"\b(membar|fence|atom|red)\.", ptx)


def test_only_traced_builds_read_the_timer():
    for launch in every_launch():
        is_traced = dict(launch.kernel.module.defines).get("TRACED") or launch.kernel == GATE
        assert ("%globaltimer" in build(launch.kernel.module, 90).ptx) == bool(is_traced)


def test_arguments_are_packed_as_the_compiled_signatures_ask():
    for launch in every_launch():
        ptx = build(launch.kernel.module, 90).ptx
        signature = re.search(rf"\.entry {launch.kernel.name}\((.*?)\)", ptx, re.DOTALL)[1]
        declared = [
            int(bits) // 8 * int(count or 1)
            for bits, count in re.findall(r"\.[usb](\d+) [^,\[]*(?:\[(\d+)\])?", signature)
        ]
        packed_arguments = list(pack_arguments(launch, lambda buffer: 0x1000))
        assert [argument.nbytes for argument in packed_arguments] == declared, launch.kernel.name
        assert all(np.issubdtype(argument.dtype, np.integer) for argument in packed_arguments)


def test_a_changed_header_is_rebuilt(plant):
    module = BY_NAME["fused"].build(Layout(matrix(1, 8), 0), H100).launches[0].kernel.module
    changed = plant("reduce.cuh", "return a + b;", "return a - b;")
    assert cubin_path(module, 90).read_bytes() != cubin_path(module, 90, changed).read_bytes()


def test_a_broken_kernel_is_reported_with_its_line(plant):
    with pytest.raises(MachineError, match=r"gate\.cu\(\d+\): error"):
        compile_module(GATE.module, 90, plant("gate.cu", "flags->expired = 1;", "nonsense;"))
