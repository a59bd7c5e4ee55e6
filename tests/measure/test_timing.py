"""The real capture, loop, statistics and tables, on a scripted clock with known answers."""

import csv
import io
import json
import re
import sys

import numpy as np
import pytest
from helpers import BY_NAME, assert_manifest_matches, flat, mentions, packed, run
from pytest import approx  # noqa: PT013
from standin import Script, installed_driver

from bench.devices.cuda.calls import submit
from bench.errors import UnsupportedError
from bench.records.summary import MAX_GATED_LAUNCHES, MODE_METRICS, Batches

CASE = "row-2-64-balanced"
STUDY = {"rounds": 21, "batch": 32}


def medians(timings, name):
    return [timings.median(name, metric) for metric in MODE_METRICS]


def test_each_metric_measures_what_it_says(scripted):
    """Four kernels of 0.5 us, 2 us a stream launch, 3 us a graph launch, 1.5 us a sync."""
    kernel_ns = {f"staged_{stage}": 500 for stage in ("max", "exp", "sum", "divide")}
    device = scripted(Script(kernel_ns, graph_launch_ns=3000))
    result = run(CASE, device, "staged", **STUDY)
    timings = result.timings
    assert timings.median("empty_sync", "host_single_us") == 1.5
    # Both modes are bound by the host, which only the gate hides.
    stream = [8 + 0.5 + 1.5, 8, 8 + 2 / 32, 8 + 0.5 / 32, 2]
    graph = [3 + 2 + 1.5, 3, 3 + 3.5 / 32, 3 + 2 / 32, 2]
    assert medians(timings, "staged_stream") == approx(stream, abs=1e-3)
    assert medians(timings, "staged_graph") == approx(graph, abs=1e-3)
    gain = timings.paired_completion_ratios["staged_stream/staged_graph"]
    assert (gain.median, gain.verdict) == (approx(10 / 6.5), "faster")
    setup = timings.setup["staged"]
    assert (setup.capture_us, setup.instantiate_us, setup.first_launch_us) == (7, 50, 6.5)
    assert result.graph_nodes["staged"] == 4
    used = result.record.resources["staged"][0]
    assert (used.registers, used.static_shared_bytes, used.active_blocks_per_sm) == (40, 64, 2)
    assert (timings.samples, timings.rounds, timings.stopped_by) == (21 * 8, 21, "rounds")


@pytest.mark.slow
def test_known_ratios_come_back_through_drift_and_noise(scripted):
    kernel_ns = {"separate_a": 4000, "separate_b": 2000, "separate_c": 4000}
    kernel_ns |= {"phased": 10_000, "dag_reset": 1000, "dag": 10_000, "dataflow": 4000}
    device = scripted(Script(kernel_ns, graph_launch_ns=2000, drift=0.2, noise=0.02))
    variants = ("separate", "phased", "dag", "dataflow")
    timings = run(packed(1024), device, *variants, rounds=None, batch=8).timings
    ratios = {
        variant: timings.gated_ratios[f"separate_graph/{variant}_graph"]
        for variant in ("phased", "dag", "dataflow")
    }
    assert [ratio.median for ratio in ratios.values()] == approx([1, 10 / 11, 2.5], rel=0.01)
    assert [ratio.verdict for ratio in ratios.values()] == ["same", "slower", "faster"]
    assert timings.stopped_by == "precision"
    spread = timings.timing_variants["phased_graph"]["gated_us"]
    assert spread.p90 / spread.p10 > 1.1  # the drift was there to be cancelled


def test_a_lucky_graph_instance_does_not_decide_a_verdict(scripted):
    script = Script({"separate_a": 1000, "separate_b": 1000, "separate_c": 1000})
    script.instance_luck_ns = 600
    timings = run(packed(8), scripted(script), "separate", "phased", rounds=60).timings
    gains = timings.paired_completion_ratios
    assert gains["phased_stream/phased_graph"].median == approx(6.5 / 6.8, abs=0.012)
    assert gains["empty_stream/empty_graph"].median == approx(6.5 / 6.8, abs=0.012)
    ratio = timings.gated_ratios["separate_graph/phased_graph"]
    assert ratio.low < 1 < ratio.high
    assert timings.median("phased_graph", "gated_us") == approx(3.3, abs=0.08)


def test_what_ran_before_does_not_count_against_a_variant(scripted):
    timings = run(CASE, scripted(Script(cold_ns=5000)), "fused", "tuned", rounds=8).timings
    assert timings.timing_variants["tuned_graph"]["host_single_us"].p90 == approx(6.5)


def test_too_few_rounds_are_undecided_but_not_called_close(scripted_cli):
    variants = ("--variant", "staged", "--variant", "tuned", "--rounds", 5)
    text = " ".join(scripted_cli(Script(), "run", "--case", CASE, *variants).out.split())
    assert "tuned takes 3.00 µs on the GPU; its 4.00x lead over staged is undecided." in text


def test_quiet_timings_stop_at_21_rounds(scripted):
    timings = run(CASE, scripted(Script()), "tuned", rounds=None).timings
    assert (timings.rounds, timings.stopped_by) == (21, "precision")


def test_noisy_timings_go_on_until_the_time_is_spent(scripted):
    device = scripted(Script({"tuned": 2e6}, noise=0.2))
    timings = run(CASE, device, "tuned", rounds=None).timings
    assert timings.stopped_by == "time"
    assert 75 < timings.rounds < 95  # a round takes 24 ms


def test_slow_variants_get_shorter_batches_unless_a_batch_is_given(scripted):
    script = Script({"fused": 1e6})
    chosen = run(CASE, scripted(script), "fused", "tuned", batch=None).timings.batches
    assert (chosen["fused"], chosen["tuned"]) == (Batches(6, 6), Batches(32, 32))
    assert run(CASE, scripted(script), "fused", batch=32).timings.batches["fused"].plain == 32


def test_launches_behind_a_gate_are_capped(scripted):
    timings = run(CASE, scripted(Script()), "staged", batch=1000).timings
    assert timings.batches["staged"] == Batches(1000, 64)
    assert installed_driver().most_behind_gate == MAX_GATED_LAUNCHES
    assert timings.median("staged_stream", "gated_us") == approx(12)


def test_an_expired_gate_gives_no_sample_and_says_why(scripted):
    result = run(CASE, scripted(Script(stall_ns=3e6)), "staged", rounds=2, batch=32)
    assert "gated_us" not in result.timings.timing_variants["staged_stream"]
    assert "gated_us" in result.timings.timing_variants["staged_graph"]
    assert list(result.timings.missing_samples) == ["staged_stream"]
    assert mentions(result.timings.missing_samples["staged_stream"], "2 of 2 ... gate")


def test_the_summary_follows_exactly_from_the_samples_file(scripted):
    result = run(CASE, scripted(Script(noise=0.05)), "fused", rounds=12, batch=3)
    lines = list(csv.DictReader(io.StringIO(result.files[f"samples/{CASE}.csv"].decode())))
    assert len(lines) == result.timings.samples
    assert [line["position"] for line in lines[:9]] == [*"01234567", "0"]
    assert lines[0]["variant"] == "empty_sync"

    def column(name, metric):
        return np.array([float(line[metric]) for line in lines if line["variant"] == name])

    for name, metrics in result.timings.timing_variants.items():
        for metric, spread in metrics.items():
            expected = np.percentile(column(name, metric), [10, 50, 90]).tolist()
            assert [spread.p10, spread.median, spread.p90] == expected
    paired = column("fused_stream", "host_single_us") / column("fused_graph", "host_single_us")
    stored = result.timings.paired_completion_ratios["fused_stream/fused_graph"]
    assert stored.median == np.percentile(paired, 50)


def peer_that_launches_tuned(device, before_launch):
    """Stands in for PyTorch: a Python function that launches a kernel on the device's buffers."""

    def softmax_callable(library, layout, config, memory, stream):
        calls = device.load(BY_NAME["tuned"].plan(layout, device)).calls["stream"]
        return lambda: (before_launch(), submit(calls, 1))

    return softmax_callable


@pytest.mark.slow
def test_a_peers_python_cost_is_in_stream_mode_only_and_the_table_says_so(
    scripted, cli, monkeypatch
):
    device = scripted(Script())

    def spend_10_us():
        installed_driver().now += 10_000

    peer = peer_that_launches_tuned(device, spend_10_us)
    monkeypatch.setattr("bench.families.softmax.libraries.softmax_callable", peer)
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    assert "torch" not in cli("run", "--case", CASE, "--rounds", 1).out
    text = " ".join(cli("run", "--case", CASE, "--peers", "--rounds", 6, "--details").out.split())
    assert "torch* 16.50 6.50 2.54x faster 3.00" in text
    assert "* Its stream mode is submitted by Python" in text


def test_a_peer_that_cannot_be_captured_leaves_the_other_variants_their_timings(
    scripted, monkeypatch
):
    device, calls = scripted(Script()), []

    def refuse_the_second_call():
        calls.append(None)
        if len(calls) == 2:
            raise UnsupportedError("not in a capture")

    peer = peer_that_launches_tuned(device, refuse_the_second_call)
    monkeypatch.setattr("bench.families.softmax.libraries.softmax_callable", peer)
    result = run(CASE, device, "torch", "tuned", rounds=1)
    assert list(result.record.skipped) == ["torch"]
    assert "tuned" in result.timings.variants


def test_ctrl_c_inside_a_peer_is_not_swallowed(scripted, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    device = scripted(Script())
    peer = peer_that_launches_tuned(device, interrupt)
    monkeypatch.setattr("bench.families.softmax.libraries.softmax_callable", peer)
    with pytest.raises(KeyboardInterrupt):
        run(CASE, device, "torch")


def test_a_peer_that_is_not_installed_is_skipped(scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    skipped = run(CASE, scripted(Script()), "tuned", peers=True).record.skipped
    assert mentions(skipped["triton"], "torch ... peers")


def test_every_graph_is_destroyed_with_its_case(scripted):
    run(packed(10), scripted(Script()))
    driver = installed_driver()
    assert driver.destroyed == len(driver.graphs) + len(driver.instances) > 0


def test_the_table_shows_the_known_figures_in_80_columns(scripted_cli, cli, tmp_path):
    script = Script({"fused": 8000, "tuned": 4000, "copy": 3200}, graph_launch_ns=1000)
    outcome = scripted_cli(script, "run", "--case", "row-8-1000-balanced", "--out", "run")
    assert outcome.code == 0
    lines = outcome.out.splitlines()
    assert lines[0].startswith("Scripted GPU, ")
    assert "row-8-1000-balanced: 8 rows, 62.5 KiB moved, fits in L2, 21 rounds" in lines
    answer, row = (flat(line) for line in lines if line.startswith("tuned "))
    assert re.findall(r"[\d.]+x?", answer) == ["4.00", "2.00x", "3.00x"]
    assert row.endswith(" 4.00 3.00x faster 1.15x faster")
    assert outcome.out.startswith(cli("show", "run").out)
    details = cli("show", "run", "--details").out
    assert "tuned 7.50 6.50 1.15x faster 4.00 3.00x faster 16 80%" in flat(details)
    assert "instantiate" in details
    assert max(map(len, (details + outcome.out).splitlines())) <= 80
    assert_manifest_matches(tmp_path / "run")


@pytest.mark.slow
def test_controls_that_beat_dataflow_are_named(scripted_cli):
    kernel_ns = {"rowwise": 2000, "phased": 2500, "dataflow": 5000}
    outcome = scripted_cli(Script(kernel_ns), "run", "--case", "dag-1-0-balanced", "--rounds", 6)
    text = " ".join(outcome.out.split())
    assert "rowwise wins at 2.00 µs" in text
    assert "dataflow loses to rowwise (2.50x) and phased (2.00x)." in text
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_a_gpu_fault_ends_the_run_and_keeps_the_finished_cases(scripted_cli, tmp_path):
    cases = ("--case", CASE, "--case", "dag-1-0-balanced", "--rounds", 1)
    outcome = scripted_cli(Script(faults_in="phased"), "run", *cases, "--out", "run")
    assert outcome.code == 1
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in outcome.err
    assert mentions(outcome.err, "1 of 2 ... saved")
    assert list(json.loads((tmp_path / "run/summary.json").read_text())["timing_cases"]) == [CASE]


def test_only_the_consumers_are_launched_as_dependents(scripted):
    run(packed(10), scripted(Script()), "pipelined")
    assert installed_driver().dependent_launches == set()
    run(packed(10), scripted(Script()), "pipelined_pdl")
    assert installed_driver().dependent_launches == {"pipelined_b", "pipelined_c"}
