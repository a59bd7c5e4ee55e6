"""A ratio needs all that either callable changes to agree, on the user's inputs and on others."""

import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from fakes.toy_state import hidden
from ml_dtypes import bfloat16
from standin import installed_driver
from sweep_helpers import array
from test_compare_outputs import VALUES, compare, kernel, mismatch

import bench
from bench.comparison.state.other_inputs import other_values


def test_state_that_is_not_returned(xp):
    x = xp.asarray(VALUES)
    state = SimpleNamespace(mean=x + 0, other=x + 0)

    def updating(name, amount):
        def step():
            if amount:
                xp.add(getattr(state, name), amount, out=getattr(state, name))
            return x + 1

        return step

    assert mismatch(updating("mean", 1), updating("mean", 1)) is None
    assert "state.mean differs" in mismatch(updating("mean", 1), updating("mean", 2))
    assert "a updates state.mean, and b" in mismatch(updating("mean", 1), updating("mean", 0))
    assert "b updates state.mean, and a" in mismatch(updating("mean", 0), updating("mean", 1))
    assert mismatch(updating("mean", 1), updating("other", 1))


class Model:
    def __init__(self, xp, rates):
        self.x, self.rates = xp.asarray(VALUES), rates
        self.layers = {name: xp.asarray(VALUES) for name in rates}

    def step(self):
        for name, rate in self.rates.items():
            if rate:
                self.layers[name] += rate
        return self.x + 1


def test_copies_are_paired_by_their_names_whatever_their_order(xp):
    first = Model(xp, {"up": 1, "down": 2}).step
    wrapped = SimpleNamespace(inner=Model(xp, {"down": 2, "up": 1}))
    assert mismatch(first, lambda: wrapped.inner.step()) is None
    assert "differs" in mismatch(first, Model(xp, {"up": 2, "down": 1}).step)
    assert "self.layers['down']" in mismatch(first, Model(xp, {"up": 1, "down": 0}).step)


def test_what_cannot_be_paired_gets_no_ratio_unless_it_is_scratch(xp):
    x, half = xp.asarray(VALUES), xp.zeros(64, np.float32)

    def in_two_steps():
        return xp.add(x, 0.5, out=half) + 0.5

    for _ in range(2):
        result = compare({"a": in_two_steps, "b": lambda: x + 1})
        assert result.summary.cases["a"].agreements["b"].outcome == "unknown"
        assert "half" in result.mismatches["b"]
        in_two_steps()  # from now on a call writes the values that are there already
    assert mismatch(in_two_steps, lambda: x + 1, scratch=half) is None
    assert mismatch(in_two_steps, lambda: x + 1, scratch=lambda: {"buffers": [half]}) is None
    assert mismatch(in_two_steps, lambda: x + 2, scratch=half)


def test_neither_outputs_nor_a_reference_excuses_the_rest(xp):
    x, y, total = (xp.asarray(VALUES) for _ in range(3))

    def step(counts):
        return lambda: (counts and xp.add(total, 1, out=total), xp.add(x, 1, out=y))[1]

    for options in ({"outputs": y}, {"reference": VALUES + 1}):
        assert mismatch(step(True), step(True), **options) is None
        assert "total" in mismatch(step(True), step(False), **options)


def test_an_output_excuses_only_its_own_part_of_an_array(xp):
    x, cache = xp.asarray(VALUES), xp.zeros(128, np.float32)

    def step(stores):
        def call():
            if stores:
                xp.add(cache[64:], 1, out=cache[64:])
            return xp.add(x, 1, out=cache[:64])

        return call

    assert mismatch(step(False), lambda: x + 1) is None
    assert "cache" in mismatch(step(True), lambda: x + 1)


def test_a_table_that_is_built_once_and_a_librarys_workspace_are_no_results(xp):
    x, tables, workspace = xp.asarray(VALUES), {}, hidden(xp.zeros(64, np.float32))

    def with_a_table():
        if not tables:
            tables["ones"] = x * 0 + 1
        return x + tables["ones"]

    assert mismatch(lambda: x + 1, with_a_table) is None
    assert mismatch(lambda: x + 1, lambda: xp.add(x, 1, out=workspace()[0]) + 0) is None


@pytest.mark.parametrize("route", ["weak reference", "thread-local", "import"])
def test_an_array_is_compared_and_restored_however_it_is_reached(toy, route, monkeypatch):
    x, total, local = toy.asarray(VALUES), toy.zeros(64, np.float32), threading.local()
    local.total = total
    monkeypatch.setattr(np, "users_total", total, raising=False)
    get = {
        "weak reference": weakref.ref(total),
        "thread-local": lambda: local.total,
        "import": lambda: __import__("numpy").users_total,
    }[route]

    def adding(amount):
        return lambda: (amount and toy.add(get(), amount, out=get()), x + 1)[1]

    assert compare(lambda: toy.add(get(), 1, out=get()) * 2).verified
    assert mismatch(adding(1), lambda: (toy.add(total, 1, out=total), x + 1)[1]) is None
    assert mismatch(adding(1), adding(2))
    assert mismatch(adding(1), adding(0))
    assert not total.get().any()


def test_an_array_out_of_sight_that_only_a_late_call_writes_is_restored(toy):
    x, late, calls = toy.asarray(VALUES), hidden(toy.zeros(64, np.float32)), hidden()

    def step():
        calls().append(None)
        if len(calls()) == 20:
            late()[0].fill(1)
        return x + 1

    compare(step)
    assert not late()[0].get().any()


def test_a_position_is_set_back_before_it_runs_past_64_slots(toy):
    x, position, seen, calls = toy.asarray(VALUES), toy.zeros(1, np.int64), hidden(), [0]

    def step():
        calls[0] += 1  # this makes the check of the graph take 1,024 calls
        toy.launch(lambda view=position.view: seen().append(int(view[0])))
        toy.add(position, 1, out=position)
        return x + 1

    result = bench.compare(step)
    assert (result.verdict, position.get()[0]) == ("faster", 0)
    assert (len(seen()) > 2000, max(seen())) == (True, 35)


def test_setting_back_is_never_timed(toy, monkeypatch):
    x, memory = toy.asarray(VALUES), installed_driver().memory
    usual = compare(lambda: toy.add(x, 1, out=x)).samples("graph")

    def slow_copy(*arguments, copy=memory.copy):
        installed_driver().now += 10**6
        copy(*arguments)

    monkeypatch.setattr(memory, "copy", slow_copy)
    assert compare(lambda: toy.add(x, 1, out=x)).samples("graph") == pytest.approx(usual)


def test_a_cached_answer(toy):
    x = array(VALUES)
    answer = x * 2
    assert mismatch(lambda: x * 2, lambda: answer + 0) is None
    assert "with other values in `inputs`" in mismatch(lambda: x * 2, lambda: answer + 0, inputs=x)
    assert mismatch(lambda: answer + 0, lambda: x * 2, inputs=x)
    assert mismatch(lambda: x * 2, lambda: x + x, inputs=x, reference=2 * VALUES) is None
    alone = compare(lambda: x and answer + 0, inputs=x)
    assert (alone.verified, alone.verdict) == (False, None)
    assert np.array_equal(x.get(), VALUES)


def test_an_answer_that_the_first_call_caches(toy):
    x, cache = array(VALUES), {}

    def remembering():
        if not cache:
            cache["twice"] = x * 2
        return x + cache["twice"]

    for options in ({}, {"reference": lambda: 3 * x.get()}):
        assert mismatch(lambda: x * 3, lambda: x + x * 2, inputs=x, **options) is None
        assert "other values" in mismatch(lambda: x * 3, remembering, inputs=x, **options)
    assert np.array_equal(x.get(), VALUES)


def test_a_graph_that_holds_what_was_computed_from_the_first_inputs(toy):
    x, answer = array(VALUES), toy.asarray(2 * VALUES)

    def step():
        return answer + 1 if installed_driver().capture else x * 2 + 1

    assert compare(step).verified
    with pytest.raises(bench.CheckError, match="with other values in `inputs`"):
        compare(step, inputs=x)


def test_other_inputs_are_as_valid_as_the_users():
    random = np.random.default_rng(0)
    labels, offsets = np.array([3, -100, 9, 0]), np.array([0, 1, 5, 5, 12])
    assert sorted(other_values(labels)) == sorted(labels) != list(other_values(labels))
    assert other_values(offsets).tolist() == [0, 1, 2, 2, 6]
    assert other_values(np.array([[7]])).tolist() == [[3]]
    assert other_values(np.float32([1, 1, 0])).tolist() == [0, 1, 1]
    assert other_values(np.zeros(3, bfloat16)).all()
    shares = random.random((8, 8), np.float32)
    other = other_values(symmetric := (shares + shares.T) / 2)
    assert (other == other.T).all()
    assert ((other > 0) & (other < symmetric)).all()
    assert other_values(np.float32([0, -np.inf, 2.5]))[:2].tolist() == [0, -np.inf]


def rounded(values, dtype):
    return values.astype(dtype).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_work_that_computes_in_less_than_it_returns(toy, dtype):
    """No library says here in which precision the product is taken."""
    random = np.random.default_rng(0)
    a, b = (toy.asarray(random.standard_normal((32, 32), np.float32)) for _ in range(2))
    exact = kernel(toy, lambda a, b: a @ b, a, b)

    def narrow(factor=1, terms=32):
        def product(a, b):
            return factor * rounded(a[:, :terms], dtype) @ rounded(b[:terms], dtype)

        return kernel(toy, product, a, b)

    assert mismatch(exact, narrow()) is None
    assert not compare(narrow(), reference=a.view @ b.view).mismatches
    assert mismatch(exact, narrow(), atol=1e-4)
    assert mismatch(exact, narrow(1.03))
    assert mismatch(exact, narrow(terms=31))
    assert mismatch(exact, kernel(toy, lambda a, b: 1.001 * a @ b, a, b))
    in_double = kernel(toy, lambda a, b: a.astype(float) @ b, a, b)
    assert mismatch(in_double, kernel(toy, lambda a, b: (a @ b).astype(float), a, b))


def test_a_small_error_in_a_result_that_is_very_sensitive_to_its_inputs(toy):
    rates = toy.asarray(np.linspace(0.1, 1, 64, dtype=np.float32))

    def waves(shift):
        return kernel(
            toy,
            lambda rates: np.sin(np.arange(5000, 5008)[:, None] * rates + shift).astype("f4"),
            rates,
        )

    assert mismatch(waves(0), waves(0.01))
