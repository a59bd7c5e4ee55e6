"""The roofline's roofs, and the rows and labels of the bounds."""

import pytest
from figure_helpers import assert_legible, figure_of

from bench.counters.derive import derive
from bench.counters.record import Job, Kernel, Metric, Record
from bench.counters.views.figures import counter_figures
from bench.counters.views.groups import Group, distinct_labels
from bench.publish.figures.page_layout import Source

TENSOR = "sm__ops_path_tensor_src_bf16_dst_fp32.sum"
PEAK = {f"{TENSOR}.peak_sustained_elapsed.per_second": Metric(8e14, "1/s")}


def kernel(name, grid=None, sm=10, memory=80, **metrics):
    """It does 2,000 GFLOP/s on almost no DRAM traffic, and DRAM's peak is 3,000 GB/s."""
    usual = {
        "gpu__time_duration.sum": Metric(1000, "ns"),
        "dram__bytes.sum": Metric(100, "byte"),
        "dram__bytes.sum.peak_sustained": Metric(1500, "byte/cycle"),
        "dram__cycles_elapsed.avg.per_second": Metric(2e9, "hz"),
        "sm__throughput.avg.pct_of_peak_sustained_elapsed": Metric(sm, "%"),
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": Metric(memory, "%"),
        TENSOR: Metric(2e6),
    }
    return derive(Kernel(name=name, grid=grid, metrics=usual | metrics))


def drawings(*kernels):
    record = Record(jobs=[Job(kernels=list(kernels))])
    return counter_figures(record, Source("made up")).drawings


def test_the_roofline_has_the_tensor_roof_that_the_file_states():
    (axes,) = figure_of(drawings(kernel("gemm", **PEAK)), "roofline").axes
    slope, roof = axes.lines
    assert list(roof.get_ydata()) == [8e5, 8e5]
    assert slope.get_xydata()[-1].tolist() == pytest.approx([8e5 / 3000, 8e5])


def test_without_a_roof_the_axis_ends_near_the_kernels():
    (axes,) = figure_of(drawings(kernel("gemm")), "roofline").axes
    assert 2000 < axes.get_ylim()[1] < 20_000
    assert axes.get_xlim()[0] < axes.lines[0].get_xdata()[-1] < axes.get_xlim()[1]


def test_each_kernel_has_a_row_with_its_two_shares():
    found = drawings(*(kernel(f"{'long_' * 30}{at}", sm=at, memory=99 - at) for at in range(32)))
    memory, compute = figure_of(found, "bounds").axes
    assert [bar.get_width() for bar in compute.patches] == list(range(32))
    assert [bar.get_width() for bar in memory.patches] == list(range(99, 67, -1))
    for drawing in found:
        assert_legible(drawing)


def test_kernels_that_differ_anywhere_have_different_labels():
    names = [
        f"gemm_{'implicit_' * 8}tile{tile}_{'warps_' * 9}k_{split}"
        for tile in (64, 128, 256)
        for split in ("on", "off")
    ]
    kernels = [*map(kernel, [*names, names[0] + "_x", "copy"])]
    kernels += [kernel("fill", "(1, 1, 1)"), kernel("fill", "(64, 1, 1)")]
    labels = distinct_labels([Group(at, [each]) for at, each in enumerate(kernels)], 52)
    assert len(set(labels)) == len(kernels)
    assert max(map(len, labels)) < 75
    assert "copy" in labels
