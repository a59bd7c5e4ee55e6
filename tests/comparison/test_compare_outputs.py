"""Callables that are set against each other must give the same outputs."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from fakes.toy_state import hidden
from helpers import flat
from ml_dtypes import bfloat16
from test_compare import PLUGIN, program  # noqa: F401

import bench
from bench.model.tolerance import Tolerance

VALUES = np.linspace(-3, 3, 64, dtype=np.float32)
compare = partial(bench.compare, rounds=6, batch=2)


def mismatch(first, second, **options):
    """None if they agree. Also shows that they have a ratio only then."""
    result = compare({"a": first, "b": second}, **options)
    timings = result.summary.timing_cases["a"]
    pairs = [pair.split("/") for pair in timings.paired_completion_ratios | timings.gated_ratios]
    assert any(above[0] != below[0] for above, below in pairs) != bool(result.mismatches)
    return result.mismatches.get("b")


def kernel(toy, function, *arrays):
    """A callable whose one kernel is a NumPy function of the arrays."""

    def call():
        views = [array.view for array in arrays]
        example = np.asarray(function(*views))
        out = toy.ndarray(example.shape or 1, example.dtype)
        toy.launch(lambda view=out.view: np.copyto(view, function(*views)))
        return out

    return call


def test_a_wrong_callable_has_no_verdict_anywhere(toy, cli, tmp_path):
    x = toy.asarray(VALUES)
    several = {"unfused": lambda: (x + 1) * 2 + x * 3, "fused": lambda: x * 0}
    result = compare(several | {"right": lambda: x * 5 + 2})
    assert list(result.mismatches) == ["fused"]
    assert "differs in 64 of 64 elements. At [" in result.mismatches["fused"]
    assert "fused - - - - right 1.76x faster 1.63x faster 2.00x faster" in flat(repr(result))
    assert result["fused"].verdict == "faster"  # its graph against its own calls
    assert max(map(len, repr(result).splitlines())) <= 80

    result.save("run")
    assert cli("verify", "run").code == 1
    pairs = [line.split(",")[1] for line in cli("show", "run", "--csv").out.splitlines()]
    sides = [{side.split("_")[0] for side in pair.split("/")} for pair in pairs]
    assert {"unfused", "right"} in sides
    assert all(each == {"fused"} for each in sides if "fused" in each)
    assert cli("report", "run", "--out", "report.html").code == 1
    report = flat((tmp_path / "report.html").read_text())
    assert "4.00x" not in report + cli("show", "run", "--details").out
    assert ("right wins" in report, "fused wins" in report) == (True, False)
    assert report.index("fused gives OTHER OUTPUTS than unfused") < report.index("<table")


def test_verify_fails_a_ratio_between_callables_that_differ(toy, cli, tmp_path):
    from bench.publish.verify.audit import verify_evidence
    from bench.records.saved_run import SavedRun

    x = toy.asarray(VALUES)
    run = SavedRun(compare({"a": lambda: x + 1, "b": lambda: x + 1}).save("run"))
    assert not verify_evidence(run).faults
    run.summary.cases["a"].agreements["b"].outcome = "different"
    assert "a_graph/b_graph" in " ".join(verify_evidence(run).faults)


def test_callables_that_are_meant_to_differ_get_a_verdict(xp):
    x = xp.asarray(VALUES)
    assert mismatch(lambda: x + 1, lambda: x * 0, outputs_differ=True) is None


def test_a_shared_buffer(xp):
    x, out = xp.asarray(VALUES), xp.zeros(64, np.float32)

    def writing(value, count=64):
        return lambda: (xp.add(x[:count], value, out=out[:count]), out)[1]

    assert mismatch(writing(1), writing(1)) is None
    assert "64 of 64" in mismatch(writing(1), writing(2))
    assert "64 of 64" in mismatch(writing(1), writing(2), outputs=out)
    assert mismatch(writing(1, 32), writing(1, 32)) is None
    writing(1)()  # the buffer now holds the right answer
    assert "32 of 64" in mismatch(writing(1), writing(1, 32))
    assert "32 of 64" in mismatch(writing(1, 32), writing(1))
    assert "32 of 64" in mismatch(writing(1), writing(1, 32), reference=out)
    assert mismatch(writing(1), lambda: x + 1, reference=VALUES + 1) is None
    assert np.array_equal(out.get(), VALUES + 1)


def test_a_shared_buffer_out_of_sight(xp):
    x, out = xp.asarray(VALUES), hidden(xp.zeros(64, np.float32))

    def writing(count):
        return lambda: (xp.add(x[:count], 1, out=out()[0][:count]), out()[0])[1]

    assert "32 of 64" in mismatch(writing(64), writing(32))
    assert compare(writing(64)).verified
    assert not out()[0].get().any()


def test_an_input_that_is_returned_keeps_its_values(xp):
    x = xp.asarray(VALUES)
    assert mismatch(lambda: (x, x + 1), lambda: (x, x + 1), reference=(VALUES, VALUES + 1)) is None


def test_work_in_place_starts_from_the_same_state(xp):
    x, rate = xp.asarray(VALUES), [1]

    def in_place():
        return xp.add(x, 1, out=x)

    def in_halves():
        return xp.add(xp.add(x, 0.5, out=x), 0.5, out=x)

    assert mismatch(in_place, in_halves) is None
    assert mismatch(in_place, lambda: x + 1) is None
    assert mismatch(lambda: x + 1, in_place, reference=lambda: VALUES + 1) is None
    assert mismatch(in_place, lambda: xp.add(x, 2, out=x))
    assert mismatch(lambda: (x + rate[0], rate.append(0))[0], lambda: x + len(rate[:1])) is None


def test_state_that_shows_only_in_the_second_call(xp):
    def stepper(decay):
        weights, momentum = xp.asarray(VALUES), xp.zeros(64, np.float32)

        def step():
            xp.add(momentum * decay, 1, out=momentum)
            return xp.add(weights, momentum, out=weights)

        return step

    assert mismatch(stepper(0.9), stepper(0.9)) is None
    assert mismatch(stepper(0.9), stepper(0)).startswith("After a second call")


def test_structures_and_shapes(toy):
    @dataclass
    class Both:
        total: object
        double: object

    x = toy.asarray(VALUES)
    named = lambda: {"double": x * 2, "total": x + 1}  # noqa: E731
    assert mismatch(named, lambda: Both(x + 1, x + x)) is None
    assert "the result.total differs" in mismatch(named, lambda: Both(x + 2, x + x))
    assert mismatch(lambda: (x + 1, x * 2), lambda: [x + 1, x * 2]) is None
    assert mismatch(lambda: x + 1, lambda: {"only": x + 1}) is None
    assert "instead of the result[0] and" in mismatch(lambda: (x + 1, x * 2), lambda: x + 1)
    assert "shape (32,) instead of (64,)" in mismatch(lambda: x + 1, lambda: x[:32] + 1)
    assert mismatch(lambda: x + 1, lambda: (x + 1)[None]) is None
    assert "no output in common" in mismatch(lambda: x + 1, lambda: (x + 1) and None)
    assert "nothing but NaN" in mismatch(lambda: x + np.nan, lambda: x * np.nan)


def test_random_numbers_that_cannot_be_set_back(toy):
    x, unseen = toy.asarray(VALUES), hidden(np.random.default_rng(0))
    noisy = kernel(toy, lambda x: x + unseen()[0].random(64), x)
    assert "so do two calls of a" in mismatch(noisy, lambda: noisy())


def test_an_output_that_is_rounding_noise_alone(toy):
    values = np.random.default_rng(0).normal(3, 1, (500, 40)).astype(np.float32)
    x = toy.asarray(values)
    forwards = kernel(toy, lambda x: (x - x.mean(0)).mean(0), x)
    assert mismatch(forwards, kernel(toy, lambda x: (x - x[::-1].mean(0))[::-1].mean(0), x)) is None
    assert mismatch(forwards, kernel(toy, lambda x: (x - x[1:].mean(0)).mean(0), x))
    assert not compare(forwards, reference=np.zeros(40)).mismatches
    assert compare(forwards, reference=np.zeros(40), rtol=0).mismatches
    assert compare(forwards, reference=np.full(40, 1e-3)).mismatches
    # The last bits of the inputs decide this one, which is no excuse for another result.
    mask = toy.asarray(np.full(4, -1e9, np.float32))
    chaotic = kernel(toy, lambda x, mask: (x.view(np.int32) % 7).astype(np.float32), x, mask)
    assert mismatch(chaotic, lambda: x * 0)


def test_work_that_raises_when_its_inputs_are_nudged(toy):
    x = toy.asarray(VALUES)

    def picky():
        if np.allclose(x.view, VALUES) and not np.array_equal(x.view, VALUES):
            raise ValueError
        return x + 1

    assert "64 of 64" in mismatch(picky, lambda: x + 2)


def test_a_reference_and_tolerances(xp):
    x = xp.asarray(VALUES)
    both = {"rough": lambda: x * 2.002, "exact": lambda: x + x}
    for reference in (VALUES.astype(np.float64) * 2, lambda: x * 2, "exact", both["exact"]):
        assert list(compare(both, reference=reference).mismatches) == ["rough"]
    alone = compare(both["rough"], reference=2 * VALUES)
    assert (list(alone.mismatches), alone.verified, alone.verdict) == (["work"], False, None)
    assert compare(both["exact"], reference=2 * VALUES).verified
    assert mismatch(*both.values(), rtol=0.002) is None
    assert mismatch(*both.values(), rtol=0, atol=0.0061) is None
    assert "of 0.0059 is allowed" in mismatch(*both.values(), rtol=0, atol=0.0059)


@pytest.mark.slow
def test_a_report_in_which_every_callable_is_wrong(toy, cli):
    x = toy.asarray(VALUES)
    compare({"a": lambda: x + 1, "b": lambda: x + 1}, reference=VALUES).save("run")
    assert [cli(command, "run").code for command in ("verify", "report", "figures")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rtol": -1}, "`rtol` must be"),
        ({"atol": float("nan")}, "`atol` must be"),
        ({"rtol": "1e-3"}, "`rtol` must be"),
        ({"rtol": 0.1}, "Give a second one"),
        ({"outputs_differ": True, "atol": 1}, "Leave out one"),
        ({"reference": "wrok"}, "Did you mean 'work'"),
        ({"reference": object()}, "gives no array"),
        ({"reference": lambda x: x}, "must take no argument"),
    ],
)
def test_bad_options(toy, options, said):
    x = toy.asarray(VALUES)
    with pytest.raises(bench.UsageError, match=said):
        compare(lambda: x + 1, **options)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("terms", [8, 256])
def test_another_order_of_summation_passes_and_a_dropped_term_does_not(dtype, terms):
    values = np.random.default_rng(0).standard_normal((terms, 5000)).astype(dtype)
    wide = values.astype(np.float64 if dtype == np.float64 else np.float32)
    whole = wide.sum(0).astype(dtype)
    in_parts = sum(part[::-1].sum(0).astype(dtype) for part in np.split(wide, 4)).astype(dtype)
    assert not np.array_equal(whole, in_parts)
    assert Tolerance().mismatch(whole, in_parts) is None
    assert Tolerance().mismatch(values.astype(np.float64).sum(0), in_parts) is None
    assert Tolerance().mismatch(whole, wide[1:].sum(0).astype(dtype))
    assert Tolerance().mismatch(whole, (1.03 * wide.sum(0)).astype(dtype))
    assert Tolerance().mismatch(whole * dtype(1e-3), whole * dtype(0))


@pytest.mark.parametrize(
    ("expected", "found", "agree"),
    [
        ([1, np.nan, np.inf], [1, np.nan, np.inf], True),
        ([1, np.nan], [1, 2.0], False),
        ([1, 2.0], [1, np.nan], False),
        ([1, np.inf], [1, -np.inf], False),
        ([1, np.inf], [1, 1e300], False),
        ([1, np.inf], [1, np.nan], False),
        ([0.0, 0], [-0.0, 0], True),
        ([0.0, 0], [1e-30, 0], False),
        (np.float32([1e-20, 2e-20]), np.float32([1e-20, 3e-20]), False),
        (np.float32([1, 2, 0]), np.float32([1, 2, 1e-7]), True),
        (np.float32([-1e9, -1e9, -1e9, 1, 2]), np.float32([-1e9, -1e9, -1e9, 1, 3]), False),
        (np.array([2], bfloat16), np.array([2.03], bfloat16), True),
        (np.array([2], bfloat16), np.array([2.12], bfloat16), False),
        ([2**60, 1], [2**60 + 1, 1], False),
        (np.int32([1, 2]), np.int64([1, 2]), True),
        ([True, False], [1.0, 0], True),
        ([True, False], [True, True], False),
        ([1 + 1j], [1 - 1j], False),
        (np.complex64([1 + 1j]), [1 + 1.000001j], True),
        (np.zeros((2, 3)), np.zeros((3, 2)), False),
    ],
)
def test_awkward_values(expected, found, agree):
    assert (Tolerance().mismatch(np.asarray(expected), np.asarray(found)) is None) == agree


def test_the_command_saves_the_run_and_exits_1(toy, cli, program):  # noqa: F811
    file = program(
        """
        def right(): return x + x
        def wrong(): return x * 2.01
        truth, nothing, batches = np.full(8, 2.0), None, iter([1])
        def loads(): return batches and x + x
        """
    )
    right, wrong = f"{file}:right", f"{file}:wrong"
    outcome = cli("compare", right, wrong, "--rounds", 6, "--out", "run", "--json")
    assert (outcome.code, "2.01 instead of 2" in outcome.err) == (1, True)
    assert (
        json.loads(outcome.out)["cases"]["right"]["agreements"]["wrong"]["outcome"] == "different"
    )
    assert cli("verify", "run").code == 1
    for number, (code, *arguments) in enumerate(
        [
            (0, right, wrong, "--rtol", 0.01),
            (0, right, wrong, "--atol", 0.02),
            (0, right, wrong, "--outputs-differ"),
            (0, right, "--reference", f"{file}:truth"),
            (1, wrong, "--reference", right),
            (2, right, "--reference", f"{file}:nothing"),
            (2, right, wrong, "--rtol", "nan"),
            (1, f"{file}:loads"),
            (0, f"{file}:loads", "--allow-changes"),
        ]
    ):
        assert cli("compare", *arguments, "--rounds", 1, "--out", number).code == code, arguments


def test_the_fixture_fails_the_test_and_feeds_nothing(toy, pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    x = toy.asarray(VALUES)
    mismatch(lambda: x + 1, lambda: x + 2)  # pytester forgets modules that its own run imports
    pytester.makepyfile(
        """
        import numpy as np, pytest
        from fakes import toy

        @pytest.mark.parametrize("rtol", [None, 0.1])
        def test_step(launchbench, rtol):
            x = toy.asarray(np.ones(8, "f4"))
            launchbench({"a": lambda: x + 1, "b": lambda: x + 1.01}, rtol=rtol, rounds=2)
        """
    )
    pytester.runpytest(*PLUGIN, "--benchmark-json=fed.json").assert_outcomes(passed=1, failed=1)
    fed = json.loads((pytester.path / "fed.json").read_text())["benchmarks"]
    assert {each["param"] for each in fed} == {"0.1"}
