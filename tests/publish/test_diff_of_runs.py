"""`diff` as a gate, on whole runs whose times come from the stand-in driver."""

import json

import numpy as np
import pytest
from helpers import flat, mentions
from standin import Script

import bench
from bench.errors import DeviceFaultError

CASE = "row-2-128-balanced"


@pytest.fixture
def record(scripted_cli):
    def recorded(out, *options, rounds=9, case=CASE, variant="fused", **script):
        chosen = ("--case", case, "--variant", variant, "--rounds", rounds, "--out", out)
        scripted_cli(Script(**{"noise": 0.01} | script), "run", *chosen, *options)

    return recorded


@pytest.fixture
def diff(cli):
    """The exit code, the JSON, and the conclusion with which the Markdown begins."""

    def compared(*arguments):
        outcome, page = cli("diff", *arguments, "--json"), cli("diff", *arguments, "--markdown")
        found = json.loads(outcome.out)
        assert page.code == cli("diff", *arguments).code == outcome.code == 1 - found["passed"]
        return outcome.code, found, flat(page.out.partition("|")[0])

    return compared


WORKLOAD = """
import numpy as np, bench

def work():
    source = "__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }"
    work = bench.Workload(source, lambda x: x, bytes_moved=None)
    x, y = work.input("x", np.ones(32, np.float32)), work.output("y", 32, np.float32)
    work.variant("v", trace=False).launch("k", 1, 32, (x, y))
    return work
"""


@pytest.mark.slow_except("32.*")
@pytest.mark.parametrize(
    ("old", "new", "is_compared"),
    [('"y"', '"out"', True), ("None", "2**16", True), ("32,", "64,", False)],
)
def test_a_case_of_both_runs_is_compared_or_fails(record, diff, tmp_path, old, new, is_compared):
    (tmp_path / "before.py").write_text(WORKLOAD)
    (tmp_path / "after.py").write_text(WORKLOAD.replace(old, new))
    both = "--case", CASE, "--variant", "v"
    record("old", *both, case="before.py:work")
    record("same", *both, case="after.py:work")
    code, found, _ = diff("old", "same")
    assert code == (0 if is_compared else 1)
    assert [each["case"] for each in found["incomparable"]] == ([] if is_compared else ["work"])
    record("slow", *both, case="after.py:work", kernel_ns={"k": 30_000})
    code, found, _ = diff("old", "slow")
    assert (code, found["regressions"]) == (1, 2 if is_compared else 0)


@pytest.mark.parametrize("other", [{"variant": "staged"}, {"options": ["--cold"]}])
def test_floors_alone_or_another_cache_vouch_for_nothing(record, diff, other):
    record("old")
    record("new", *other.get("options", ()), variant=other.get("variant", "fused"))
    code, found, conclusion = diff("old", "new")
    assert (code, found["regressions"], mentions(conclusion, f"not ... {CASE}")) == (1, 0, True)


@pytest.mark.parametrize("new_variant", ["fused", "cudnn"])
def test_a_baseline_that_timed_only_its_floors_vouches_for_nothing(record, diff, new_variant):
    record("old", variant="cudnn")  # The stand-in has no cuDNN, so the run skips it.
    record("new", variant=new_variant)
    code, found, _ = diff("old", "new")
    assert (code, [each["case"] for each in found["incomparable"]]) == (1, [CASE])


def test_floors_are_judged_if_both_runs_asked_for_nothing_else(record, diff):
    record("old", variant="empty")
    record("new", variant="empty")
    assert diff("old", "new")[0] == 0


def test_a_larger_batch_excuses_no_slower_kernel(record, diff):
    record("old", "--batch", 1)
    record("new", "--batch", 32, kernel_ns={"fused": 4200})
    code, found, _ = diff("old", "new")
    assert code == 1
    for changes in (found["changes"], found["unrolled_changes"]):
        (change,) = (each for each in changes if each["variant"] == "fused_graph")
        assert (change["verdict"], change["ratio"]) == ("slower", pytest.approx(1.4, rel=0.02))


def verdicts(changes, metric=None):
    return {each["verdict"] for each in changes if metric in (None, each["metric"])}


@pytest.mark.slow
def test_noise_alone_passes(record, diff):
    for rounds in (21, 5, 1):
        record(f"old{rounds}", rounds=rounds, noise=0.02)
        record(f"new{rounds}", rounds=rounds, noise=0.03, drift=0.02)
        code, _, conclusion = diff(f"old{rounds}", f"new{rounds}")
        assert (code, "no verdict" in conclusion) == (0, rounds < 6)


@pytest.mark.slow_except("500000.*")
@pytest.mark.parametrize(("kernel_ns", "call"), [(3000, "slower"), (500_000, "same")])
def test_dearer_launches_fail_and_are_laid_to_the_host(record, diff, kernel_ns, call):
    kernels = dict.fromkeys(("fused", "copy", "empty"), kernel_ns)
    record("old", kernel_ns=kernels)
    record("new", kernel_ns=kernels, launch_ns=20_000, graph_launch_ns=20_000)
    code, found, conclusion = diff("old", "new")
    assert (code, found["regressions"], verdicts(found["changes"])) == (1, 6, {"same"})
    assert verdicts(found["host_changes"], "host_single_us") == {call}
    assert verdicts(found["host_changes"], "host_enqueue_us") == {"slower"}
    assert mentions(conclusion, "host's ... rose ... GPU's ... not")


@pytest.mark.slow_except("9")
@pytest.mark.parametrize("rounds", [5, 9])
def test_a_tenfold_slower_kernel_fails_and_is_not_laid_to_the_host(record, diff, rounds):
    record("old")
    record("new", rounds=rounds, kernel_ns={"fused": 30_000})
    code, found, conclusion = diff("old", "new")
    assert (code, found["suspects" if rounds < 6 else "regressions"]) == (1, 2)
    assert mentions(conclusion, "GPU's ... rose ... no ... host's")


@pytest.mark.slow
def test_a_stalled_host_is_never_laid_to_the_kernels(record, diff):
    record("old")
    record("new", launch_ns=9000, stall_ns=300e6)
    code, found, conclusion = diff("old", "new")
    assert [each["variants"] for each in found["host_only"]] == [
        ["fused_stream", "copy_stream", "empty_stream"]
    ]
    assert {(each["metric"], each["verdict"]) for each in found["changes"]} == {
        ("gated_us", "same")
    }
    assert (code, mentions(conclusion, "host's ... rose")) == (1, True)


@pytest.mark.slow_except("order1.*")
@pytest.mark.parametrize(
    ("order", "not_compared"), [((CASE, "chain-2-0-line"), 4), (("chain-2-0-line", CASE), 10)]
)
def test_a_run_that_died_fails(record, diff, monkeypatch, order, not_compared):
    def die(*_):
        raise DeviceFaultError("The GPU fell off the bus.")

    options = ("--case", order[1], "--variant", "native")
    record("old", *options, case=order[0])
    monkeypatch.setattr("bench.families.chain.problem.ChainProblem.checker", die)
    record("new", *options, case=order[0])
    code, found, conclusion = diff("old", "new")
    assert (code, found["not_compared"], found["regressions"]) == (1, not_compared, 0)
    assert "chain-2-0-line" in found["unfinished"]
    assert mentions(conclusion.partition(". ")[0], "new run ... unfinished")


@pytest.mark.slow
def test_variants_that_were_not_asked_for_are_counted(record, diff):
    record("old", "--variant", "staged")
    record("new")
    code, found, conclusion = diff("old", "new")
    assert (code, found["not_compared"], found["old_timings"], found["lost"]) == (0, 2, 8, [])
    assert mentions(conclusion, "2 ... 8 timings ... not compared")


@pytest.mark.slow
def test_another_input_file_or_seed_is_a_changed_input(record, diff, tmp_path):
    (tmp_path / "own.toml").write_text(f'[[case]]\nname = "{CASE}"\ninput = "x.npy"')
    for out, value, seed in (("zeros", 0, 0), ("ones", 1, 0), ("ones-seeded", 1, 1)):
        np.save(tmp_path / "x.npy", np.full((2, 128), value, np.float32))
        record(out, "--seed", seed, case="own.toml")
    record("generated")
    record("seeded", "--seed", 1)
    for old, new, is_changed in (
        ("zeros", "ones", True),
        ("generated", "seeded", True),
        ("generated", "ones", True),
        ("ones", "ones-seeded", False),
    ):
        _, found, conclusion = diff(old, new)
        assert found["changed_inputs"] == is_changed * [CASE]
        assert (mentions(conclusion, f"input ... {CASE}")) == is_changed


def test_callables_are_matched_by_name_in_any_order(toy, diff):
    x = toy.asarray(np.arange(8, dtype=np.float32))
    one, two, three = (lambda: x + 0), (lambda: x + 0 + 0), (lambda: x + 0 + 0 + 0)
    bench.compare({"a": one, "b": two, "c": three}, rounds=6).save("old")
    bench.compare({"b": two, "a": one}, rounds=6).save("reordered")
    bench.compare({"b": three, "a": one}, rounds=6).save("slower")
    code, found, _ = diff("old", "reordered")
    assert (code, len(found["changes"]), verdicts(found["changes"])) == (0, 6, {"same"})
    assert (found["not_compared"], found["changed_inputs"]) == (3, [])
    code, found, _ = diff("old", "slower")
    slower = {each["variant"] for each in found["changes"] if each["verdict"] == "slower"}
    assert (code, slower) == (1, {"b_stream", "b_native", "b_graph"})
    nodes = [each for each in found["environment"] if mentions(each["what"], "nodes ... b")]
    assert [(each["old"], each["new"]) for each in nodes] == [("2", "3")]


def test_a_callable_that_is_no_longer_verified_fails(toy, diff):
    x = toy.asarray(np.arange(8, dtype=np.float32))
    bench.compare({"step": lambda: x + 1}, rounds=6).save("verified")
    bench.compare({"step": lambda: (x + 1, None)[1]}, rounds=6).save("unverified")
    code, found, _ = diff("verified", "unverified")
    assert (code, len(found["lost"])) == (1, 1)
    code, _, conclusion = diff("unverified", "unverified")
    assert (code, mentions(conclusion, "step ... unverified")) == (0, True)


def test_a_callable_whose_outputs_went_wrong_fails_diff_and_is_not_verified(toy, diff, cli):
    x = toy.asarray(np.arange(8, dtype=np.float32))
    bench.compare({"a": lambda: x + 1, "b": lambda: x + 1}, rounds=6).save("right")
    bench.compare({"a": lambda: x + 1, "b": lambda: x + 2}, rounds=6).save("wrong")
    code, found, _ = diff("right", "wrong")
    assert (code, found["lost"][0]["variants"]) == (1, ["b_stream", "b_graph", "b_native"])
    bench.compare({"a": lambda: x + 1}, rounds=6).save("alone")
    for old in ("alone", "wrong"):
        code, found, _ = diff(old, "wrong")
        assert (code, found["failures"]) == (1, ["b on a"])
    records = [json.loads(cli("verify", run, "--json").out) for run in ("right", "wrong")]
    assert [record["verified"] for record in records] == [True, False]
