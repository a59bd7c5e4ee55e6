"""Cold runs, the A/A control, throttled rounds, and how often verdicts are wrong."""

import json
from collections import Counter

import numpy as np
import pytest
from helpers import flat, mentions, run
from pytest import approx  # noqa: PT013
from standin import Script, installed_driver

from bench.devices.cuda.device import flush_launch
from bench.measure.schedule import balanced_orders, take_rounds
from bench.model.plan import Plan
from bench.records.statistics import half_width, paired_ratio
from bench.records.summary import MODE_METRICS

CASE = "row-2-64-balanced"


def test_cold_timings_follow_a_flush_and_do_not_include_it(scripted):
    script = Script({"flush": 70_000}, flushed_ns=4000)
    timings = run(CASE, scripted(script), "tuned", cold=True, batch=None, rounds=6).timings
    for mode in ("stream", "graph"):
        found = [timings.median(f"tuned_{mode}", metric) for metric in MODE_METRICS]
        assert found == approx([2 + 7 + 1.5, 2, 2 + 7 + 1.5, 2 + 7, 7])
    assert run(CASE, scripted(script), "tuned").timings.median("tuned_graph", "gated_us") == approx(
        3
    )
    assert installed_driver().flushes == 0


def test_the_flush_reads_more_than_l2_and_changes_nothing(device):
    launch = flush_launch(2**14)
    device.load(Plan((launch,))).run("stream")
    assert device.memory.read(launch.arguments[0]).tolist() == 2**16 * [0xFF]
    device.release()


def test_cold_and_warm_are_told_apart(scripted_cli, cli):
    options = ("--case", CASE, "--variant", "tuned", "--rounds", 6)
    assert ", cold L2" in scripted_cli(Script(), "run", *options, "--cold", "--out", "cold").out
    assert ", warm L2" in scripted_cli(Script(), "run", *options, "--out", "warm").out
    refused = cli("diff", "cold", "warm")
    assert (refused.code, mentions(refused.out, "cold ... old run")) == (1, True)
    assert cli("run", *options, "--cold", "--batch", 8).code == 2


def test_the_control_shows_the_noise_and_is_no_variant(scripted):
    timings = run(CASE, scripted(Script(noise=0.05)), "staged", rounds=40, batch=2).timings
    assert timings.variants == ["staged", "copy", "empty"]
    assert timings.control.name == "staged_graph"
    for ratio in timings.control.ratios.values():
        assert 0.97 < ratio.low < 1 < ratio.high < 1.03


def test_throttled_rounds_are_flagged_and_kept(scripted_cli, cli, monkeypatch):
    def reasons(bus_id):
        """A round takes 96 ms, after 160 ms of warm-ups and checks."""
        return ["power cap"] if 300e6 < installed_driver().now < 400e6 else []

    monkeypatch.setattr("bench.devices.cuda.nvml.throttle_reasons", reasons)
    options = ("--case", CASE, "--variant", "tuned", "--rounds", 8, "--batch", 2, "--out", "run")
    text = flat(scripted_cli(Script({"tuned": 4.6e6}), "run", *options).out)
    assert mentions(text, "throttled ... 2 of 8 ... power cap")
    timings = json.loads(cli("show", "run", "--json").out)["timing_cases"][CASE]
    assert (timings["throttled_rounds"], timings["rounds"]) == ({"power cap": [1, 2]}, 8)


def simulated_verdict(random, speed_up, noise):
    """Four turns of 0.45 ms a round, on a clock that swings by 20%, with one outlier in 20."""
    orders, taken = balanced_orders(4, random.integers(2**32)), []
    period, phase = random.uniform(50, 500), random.uniform(0, 7)

    def add_rounds(count):
        turns = np.argsort([next(orders) for _ in range(count)], axis=1)[:, :2]
        milliseconds = 0.45 * (turns + 4 * (len(taken) + np.arange(count))[:, None])
        times = (1 + 0.2 * np.sin(2 * np.pi * milliseconds / period + phase)) * [speed_up, 1]
        times *= 1 + noise * random.standard_normal(times.shape)
        taken.extend(times * np.where(random.random(times.shape) < 0.05, random.uniform(1.5, 5), 1))

    def ratio():
        return paired_ratio(*np.transpose(taken))

    take_rounds(add_rounds, lambda: half_width(ratio()), lambda: 1_800_000 * len(taken), None)
    return ratio().verdict


@pytest.mark.slow_except("0.01")
@pytest.mark.parametrize("noise", [0.01, 0.02, 0.03])
def test_error_rates_with_adaptive_stopping(noise):
    random, runs = np.random.default_rng(0), 400
    same, different = (
        Counter(simulated_verdict(random, speed_up, noise) for _ in range(runs))
        for speed_up in (1, 1.03)
    )
    assert same["faster"] + same["slower"] <= 0.05 * runs
    assert different["faster"] >= 0.9 * runs
