"""The chain family: its proof of order, its fits and its graph's life."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_manifest_matches, edit_json, flat, mentions, reseal, run
from pytest import approx  # noqa: PT013
from standin import NOT_SUPPORTED, Script, installed_driver

from bench.devices.emulator.device import Emulator
from bench.errors import CheckError
from bench.families.chain.plans import Links
from bench.records.family_keys import ChainShape
from bench.records.summary import read_summary


@pytest.mark.parametrize(
    "name", ["chain-1-0-line", "chain-16-0-line", "chain-64-2000-fork4", "chain-11-500-fork8"]
)
def test_every_variant_runs_in_order(device, name):
    result = run(name, device)
    assert not result.record.failed
    assert {"native", "empty"} <= set(result.record.passed)
    assert result.graph_nodes["native"] == int(name.split("-")[1])
    checks = 2 if isinstance(device, Emulator) else 4
    assert result.validation.output_checks == checks * (len(result.record.passed) - 1)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("spans[link] =", "if (link != 5) spans[link] =", "kernel 5 ... not run"),
        ("< spin_ns", "< spin_ns / 2", "kernel 0 ... 100 ns"),
        ("spans[link] =", "spans[7 - link] =", "kernel 2 ... before ... kernel 0"),
    ],
)
def test_planted_faults_are_found(plant, right, wrong, said):
    failed = run("chain-8-100-fork2", Emulator(plant("chain.cu", right, wrong))).record.failed
    assert mentions(failed["native"], f"{said} ... stream")


def test_streams_may_overlap_each_other_but_not_themselves():
    spans = np.array([0, 10, 5, 15, 10, 20, 15, 25], np.uint64)
    Links(ChainShape(4, 10, 2)).check(spans)
    with pytest.raises(CheckError, match=r"kernel 1 .*before.* kernel 0"):
        Links(ChainShape(4, 10, 1)).check(spans)


@pytest.mark.slow
def test_a_graph_that_runs_out_of_order_is_not_timed(scripted):
    result = run("chain-4-0-line", scripted(Script(reverses_graphs=True)))
    assert set(result.record.failed) == {"native", "native_pdl", "cupy"}
    assert result.record.failed["cupy"].endswith("(graph mode)")
    assert result.timings.variants == ["empty"]


def test_forks_run_side_by_side_and_are_joined(scripted):
    timings = run("chain-8-0-fork4", scripted(Script({"chain": 100_000}))).timings
    for name in ("native_stream", "native_graph", "native_pdl_graph", "cupy_stream", "cupy_graph"):
        assert timings.median(name, "gated_us") == approx(200)
    dependent = [6 in node.attributes for node in installed_driver().graphs[2]]
    assert dependent == 4 * [False] + 4 * [True]


@pytest.mark.slow
def test_too_many_launches_for_a_gate_are_not_queued_behind_it(scripted):
    timings = run("chain-300-0-line", scripted(Script()), "native").timings
    assert timings.median("native_graph", "gated_us") == approx(900)
    assert list(timings.missing_samples) == ["native_stream"]
    assert mentions(timings.missing_samples["native_stream"], "gate ... 256")


def test_each_stage_of_a_graphs_life(scripted):
    script = Script({"chain": 1000}, upload_ns=20_000, update_ns=700)
    life = run("chain-4-0-line", scripted(script), "native", rounds=3).timings.life
    launch = 2 + 4 + 1.5
    assert {stage: spread.median for stage, spread in life.items()} == approx(
        {"capture_us": 7, "instantiate_us": 50, "destroy_us": 0.6, "rebuild_us": 57.6}
        | {"upload_call_us": 1, "upload_us": 22.5, "upload_gated_us": 20}
        | {"first_launch_call_us": 2, "first_launch_us": launch + 20, "first_launch_gated_us": 24}
        | {"replay_call_us": 2, "replay_us": launch, "replay_gated_us": 4}
        | {"update_node_us": 0.7, "update_graph_us": 2.8}
        | {f"launch_after_{each}_us": launch for each in ("upload", "node_update", "graph_update")}
    )
    driver = installed_driver()
    assert driver.destroyed == len(driver.graphs) + len(driver.instances)


def test_an_update_that_does_not_take_fails(scripted):
    result = run("chain-4-0-line", scripted(Script(ignores_updates=True)))
    assert list(result.record.failed) == ["native"]
    assert mentions(result.record.failed["native"], "update ... 1")
    assert result.timings.life == {}
    driver = installed_driver()
    assert driver.destroyed == len(driver.graphs) + len(driver.instances)


def test_a_stage_that_the_driver_refuses_costs_only_the_life(scripted_cli, monkeypatch):
    monkeypatch.setattr(installed_driver(), "cuGraphExecUpdate", lambda *_: NOT_SUPPORTED)
    outcome = scripted_cli(Script(), "run", "--case=chain-4-0-line", "--rounds=6", "--out=run")
    assert outcome.code == 0, outcome.err
    assert mentions(flat(outcome.out), "life ... CUDA_ERROR_NOT_SUPPORTED")
    timings = read_summary(Path("run")).timing_cases["chain-4-0-line"]
    assert (timings.life, timings.median("native_graph", "gated_us")) == ({}, pytest.approx(12))
    assert scripted_cli(Script(), "verify", "run").code == 0


@pytest.fixture
def series(shared_run):
    """A stream takes 2.5 + 2 n us, from CuPy 2.5 + 7 n, and a graph 7.5 + n."""
    cases = [f"--case=chain-{nodes}-0-line" for nodes in (16, 1, 2, 4, 8)]
    script = Script({"chain": 1000}, graph_launch_ns=6000)
    return shared_run(script, *cases, "--rounds", 6, "--batch", 4)


def test_the_fits_and_the_crossover(series, cli, tmp_path):
    text = flat(series.out)
    assert "Launch costs of empty kernels in a line: 5 lengths" in text
    assert "native 2.50 2.00 7.50 1.00 0% 5.0 8" in text
    assert "cupy 2.50 7.00 7.50 1.00 0% ≤1 1" in text
    assert "native 34.50 23.50 1.47x faster 16.00 16.00 6" in text
    assert max(map(len, cli("show", "run", "--details").out.splitlines())) <= 80
    assert "chain-4-0-line,life,rebuild_us," in cli("show", "run", "--csv").out
    assert_manifest_matches(tmp_path / "run")


def test_a_chain_run_is_drawn_verified_quoted_and_gives_costs(series, cli, explain, tmp_path):
    from programs import Program

    drawn = json.loads(cli("figures", "run", "--json").out)["figures/run"]
    assert [each["name"] for each in drawn["figures"]] == ["launch-cost", "graph-life"]
    assert cli("report", "run").code == 0
    article = tmp_path / "article.md"
    article.write_text(
        "2.00<!-- chain-4-0-line native_stream per_node_us --> µs a node, and "
        "4.0<!-- chain-4-0-line life update_graph_us p90 --> µs to update."
    )
    assert cli("verify", "run", "--article", article).code == 0
    article.write_text(article.read_text().replace("2.00", "1.00"))
    assert cli("verify", "run", "--article", article).code == 1
    program = Program()
    program.launch("kernel", 10)
    assert explain(program, options=["--costs", "run"])["costs"]["graph_node_ns"] == approx(1000)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda run: run["chain_fits"][0]["graph"].update(fixed_us=1), "chain_fits ... fixed_us"),
        (
            lambda run: run["timing_cases"]["chain-2-0-line"]["life"]["upload_us"].update(p90=9),
            "upload_us ... p90 ... 9",
        ),
        (
            lambda run: run["timing_cases"]["chain-2-0-line"]["control"]["ratios"][
                "gated_us"
            ].update(p90=2),
            "control ... gated_us ... p90 ... 2",
        ),
        (
            lambda run: run["cases"]["chain-2-0-line"]["chain"].update(spin_ns=1),
            "chain-2-0-line ... shape ... name",
        ),
    ],
)
def test_verify_finds_an_edited_figure(series, cli, tmp_path, change, said):
    edit_json(tmp_path / "run/summary.json", change)
    reseal(tmp_path / "run")
    outcome = cli("verify", "run")
    assert (outcome.code, mentions(outcome.out + outcome.err, said)) == (1, True)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("chain-0-0-line", "1,024 kernels"),
        ("chain-1025-0-line", "1,024 kernels"),
        ("chain-4-1000001-line", "1,000,000 ns"),
        ("chain-16-0-fork1", "2 ... 8 streams"),
        ("chain-16-0-fork9", "2 ... 8 streams"),
        ("chain-3-0-fork4", "kernel ... each ... streams"),
        ("chain-16-0-lines", "'chain-16-0-line'"),
    ],
)
def test_names_that_are_no_chain(cli, name, said):
    outcome = cli("run", "--case", name)
    assert (outcome.code, mentions(outcome.err, said)) == (2, True)


@pytest.mark.slow
def test_the_suite_runs_on_the_emulator_and_has_nothing_to_tune(cli):
    outcome = cli("run", "--case", "chain", "--device", "cpu", "--json")
    summary = json.loads(outcome.out)
    assert {"chain-1024-0-line", "chain-64-2000-fork4"} <= set(summary["cases"])
    assert (outcome.code, summary["timing_cases"], summary["chain_fits"]) == (0, {}, [])
    assert "nothing to tune" in cli("tune", "--case", "chain").err
