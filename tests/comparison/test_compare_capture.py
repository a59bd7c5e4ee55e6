"""Ways in which a graph can seem fast without doing the work. On a GPU, CuPy runs them too."""

import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from fakes.toy_state import hidden
from helpers import flat
from standin import installed_driver
from standin_graphs import CONDITIONAL_NODE, Condition

import bench

VALUES = np.linspace(-3, 3, 64, dtype=np.float32)
compare = partial(bench.compare, rounds=6, batch=2)


def refusal(xp, function, **options):
    """Also shows that the stream and the library work afterwards."""
    with pytest.raises(bench.CheckError) as refused:
        compare(function, **options)
    x = xp.asarray(VALUES)
    assert compare(lambda: x + 1).verified
    assert np.array_equal((x + 1).get(), VALUES + 1)
    return flat(str(refused.value))


def test_work_that_launches_nothing(xp):
    y = xp.asarray(VALUES)
    assert "nothing was captured" in refusal(xp, lambda: y)


def test_work_that_all_goes_to_another_stream(xp):
    x, other = xp.asarray(VALUES), xp.cuda.Stream(non_blocking=True)

    def step():
        with other:
            return x + 1

    assert "step cannot be replayed as a graph: nothing was captured" in refusal(xp, step)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_kernel_that_escapes_though_its_stale_output_matches(xp, dtype):
    x, other = xp.asarray(VALUES.astype(dtype)), xp.cuda.Stream(non_blocking=True)
    doubled = xp.asarray(2 * VALUES.astype(dtype))

    def step():
        with other:
            xp.multiply(x, 2, out=doubled)
        return doubled + 1

    assert "escaped the capture. It wrote doubled" in refusal(xp, step)
    assert np.array_equal(doubled.get(), 2 * VALUES.astype(dtype))


def test_an_escape_is_refused_even_with_no_outputs(xp):
    x, total, other = xp.asarray(VALUES), xp.zeros(64, np.float32), xp.cuda.Stream()

    def step():
        xp.add(x, 0, out=x)
        with other:
            total.fill(0)

    assert "It wrote total" in refusal(xp, step)


def test_a_kernel_that_escapes_into_an_array_out_of_sight(xp):
    x, other = xp.asarray(VALUES), xp.cuda.Stream(non_blocking=True)
    workspace = hidden(xp.asarray(2 * VALUES))

    def step():
        with other:
            xp.multiply(x, 2, out=workspace()[0])
        return workspace()[0] + 1

    assert "after the first replay, the result differs" in refusal(xp, step)


def test_a_kernel_that_escapes_into_a_new_array(toy):
    x, other = toy.asarray(VALUES), toy.cuda.Stream()

    def step():
        with other:
            ones = toy.ndarray(64, np.float32)
            ones.fill(1)
        return x + ones

    assert "another stream and escaped the capture" in refusal(toy, step)


def test_rebinding_an_input(xp):
    x = first = xp.asarray(VALUES)

    def step():
        nonlocal x
        x = x + 1
        return x

    assert "It rebinds or frees x, but a graph keeps the old address" in refusal(xp, step)
    assert x is first
    assert np.array_equal(x.get(), VALUES)


def test_swapping_two_buffers(xp):
    state = SimpleNamespace(old=xp.asarray(VALUES), new=xp.zeros(64, np.float32))

    def step():
        xp.add(state.old, 1, out=state.new)
        state.old, state.new = state.new, state.old
        return state.old

    assert "It rebinds or frees state.old and state.new" in refusal(xp, step)


def test_freeing_an_array_out_of_sight(xp):
    box = hidden(xp.asarray(VALUES))

    def step():
        box().append(box().pop() + 1)
        return box()[0]

    assert "rebinds or frees an array" in refusal(xp, step)


def test_a_counter_on_the_host(xp):
    x, count = xp.asarray(VALUES), [0]

    def step():
        count[0] += 1
        return x + count[0]

    assert "which the graph froze" in refusal(xp, step)
    said = refusal(xp, step, reset=lambda: count.__setitem__(0, 0))
    assert "after the second replay, the result differs" in said


def test_synchronising(xp):
    x = xp.asarray(VALUES)

    def step(stream):
        y = x + 1
        stream.synchronize()
        return y

    said = refusal(xp, step)
    assert "it synchronises. test_compare_capture.py, line " in said
    assert ": stream.synchronize() " in said


def test_copying_to_the_host(xp):
    x = xp.asarray(VALUES)
    assert "it copies to the host" in refusal(xp, lambda: x + float((x + 1).get()[0]))


def test_a_forbidden_call_whose_error_is_swallowed(xp):
    x = xp.asarray(VALUES)

    def step(stream):
        y = x + 1
        try:
            stream.synchronize()
        except RuntimeError:
            return y
        return y

    assert "CAPTURE_INVALIDATED" in refusal(xp, step)


def test_an_asynchronous_copy_needs_pinned_memory(toy):
    x, host = toy.asarray(VALUES), np.empty_like(VALUES)

    def step():
        (y := x + 1).copy_to(host)
        return y

    assert "it copies to the host, through memory that is not pinned" in refusal(toy, step)
    installed_driver().pinned.add(host.ctypes.data)
    assert compare(step).modes == ["stream", "graph"]


def forking(xp, joins):
    x, y, z = (xp.asarray(VALUES) for _ in range(3))
    side = xp.cuda.Stream(non_blocking=True)

    def step(stream):
        side.wait_event(stream.record())
        with side:
            xp.add(x, 1, out=y)
        xp.add(x, 2, out=z)
        if joins:
            stream.wait_event(side.record())
        return y, z

    return step


def test_a_fork_that_is_not_joined(xp):
    assert "forks to another stream and does not join it" in refusal(xp, forking(xp, joins=False))


def test_a_fork_that_is_joined(xp):
    result = compare(forking(xp, joins=True))
    assert (result.verified, result.nodes, result.modes) == (True, 2, ["stream", "graph"])


def test_a_driver_that_drops_a_kernel_cannot_hide_behind_a_stale_output(toy):
    x, y, z = toy.asarray(VALUES), toy.asarray(VALUES + 1), toy.asarray(VALUES + 2)

    def step():
        toy.add(x, 1, out=y)
        if not installed_driver().capture:
            toy.add(x, 2, out=z)

    assert "outputs[1] differs" in refusal(toy, step, outputs=[y, z])


def test_temporaries_stay_private_to_the_graph(xp):
    """Calls between the replays allocate the same sizes, and keep what they get."""
    x, kept = xp.asarray(VALUES), hidden(None)

    def step():
        kept().append(x * 0)
        return (x + 1) * 2 + x

    assert compare(step).verified
    del kept()[0]
    assert sum(bool(each.get().any()) for each in kept()) == 0


def test_rebinding_an_output_is_fine(xp):
    model = SimpleNamespace(x=xp.asarray(VALUES), out=None)

    def step():
        model.out = model.x * 3 + 1

    assert compare(step, outputs=lambda: model.out).verified


def test_work_in_place_is_verified_and_its_arrays_are_left_as_found(xp):
    x = xp.asarray(VALUES)
    result = compare(lambda: xp.add(x[::2], 1, out=x[::2]))
    assert "give the result and x as calls do, bit for bit" in flat(result.details)
    assert "Left as" not in repr(result)
    assert np.array_equal(x.get(), VALUES)


def test_memory_that_only_a_kernel_knows_needs_a_reset(toy):
    x, total = toy.asarray(VALUES), hidden(np.zeros(64, np.float32))

    def step():
        y = x + 1
        toy.launch(lambda view=y.view: np.copyto(view, np.add(*total(), 1, out=total()[0])))
        return y

    unverified = compare(step)
    assert (unverified.verified, unverified.verdict) == (False, None)
    assert "Give a `reset`" in flat(repr(unverified))
    assert compare(step, reset=lambda: total()[0].fill(0)).verified


def test_an_output_that_nothing_writes_verifies_nothing(xp):
    x, y, unrelated = (xp.asarray(VALUES) for _ in range(3))
    result = compare(lambda: xp.add(x, 1, out=y), outputs=unrelated)
    assert not result.verified
    assert "outputs: a call does not write it" in flat(repr(result))
    assert np.array_equal(unrelated.get(), VALUES)


@pytest.mark.parametrize(("bias", "passes"), [(0, True), (0.01, False)])
def test_work_that_is_not_bit_reproducible(toy, bias, passes):
    x, y = toy.asarray(VALUES), toy.zeros(64, np.float32)
    random = hidden(np.random.default_rng(0))

    def step():
        off = bias if installed_driver().capture else 0
        toy.launch(lambda: np.copyto(y.view, x.view + off + random()[0].normal(0, 1e-4, 64)))
        return y

    if passes:
        assert "not bit for bit but within a relative 0.00" in flat(compare(step).details)
    else:
        assert "differs from a call's by a relative 0.006" in refusal(toy, step)


def test_state_that_is_not_returned_is_checked_too(toy):
    x, w, other = toy.asarray(VALUES), toy.zeros(64, np.float32), toy.cuda.Stream()
    state, count = SimpleNamespace(total=x + 0, side=None), itertools.count(1)

    def rebinds():
        state.total = state.total + x

    def escapes():
        with other:
            state.side = x * 2

    def every(period):
        return lambda: next(count) % period or toy.add(w, 1, out=w)

    for side_effect, said in (
        (rebinds, "It rebinds or frees state.total"),
        (escapes, "state.side differs"),
        (lambda: toy.add(w, next(count), out=w), "which the graph froze"),
        (lambda: toy.add(w, 1 + 1e-4 * next(count), out=w), "which the graph froze"),
        *((every(period), "w") for period in (2, 3, 4, 7, 16, 32)),
    ):
        step = lambda first=side_effect: (first(), x + 1)[1]  # noqa: E731
        assert said in refusal(toy, step, allow_changes=True)


@pytest.mark.parametrize("has_reset", [False, True])
@pytest.mark.parametrize("every", [1, 2, 10, 31, 100, 1000])
def test_a_learning_rate_that_changes_on_the_host_after_some_calls(xp, every, has_reset):
    weights, schedule = xp.asarray(VALUES), SimpleNamespace(calls=0, rate=1.0)

    def step():
        xp.add(weights, schedule.rate, out=weights)
        schedule.calls += 1
        schedule.rate *= 1 if schedule.calls % every else 0.9
        return weights

    reset = (lambda: weights.fill(1)) if has_reset else None
    assert "schedule.rate on the host, which the graph froze" in refusal(xp, step, reset=reset)
    assert (schedule.calls, schedule.rate) == (0, 1)


def test_a_learning_rate_that_decays_too_slowly_to_show_in_two_calls(xp):
    weights, schedule = xp.asarray(VALUES), SimpleNamespace(rate=1e-2)

    def step():
        schedule.rate *= 0.9999
        return xp.add(weights, schedule.rate, out=weights)

    assert "schedule.rate on the host" in refusal(xp, step)


@pytest.mark.parametrize(("counts", "verified"), [(False, True), (True, False)])
def test_a_drift_that_may_be_rounding_or_a_host_value_is_not_verified(toy, counts, verified):
    weights, calls = toy.asarray(np.ones(64, np.float32)), [0]

    def step():
        calls[0] += counts
        rounding = 1e-6 if installed_driver().capture else 0
        return toy.multiply(weights, 1.001 + rounding, out=weights)

    assert compare(step).verified == verified


def test_work_with_a_reset_is_never_called_over_32_times_in_a_row(toy):
    x, calls, since_reset = toy.asarray(VALUES), [0], hidden(0)

    def count_run():
        since_reset().append(since_reset()[-1] + 1)

    def step():
        calls[0] += 1
        toy.launch(count_run)
        return x + 1

    assert compare(step, reset=lambda: since_reset().append(0)).verified
    assert (max(since_reset()), len(since_reset()) > 1024) == (32, True)


def test_a_graph_with_a_conditional_node_has_one_instance_and_is_never_nested(toy):
    x, driver = toy.asarray(VALUES), hidden(installed_driver())

    def step():
        if capture := driver()[0].capture:
            toy.launch(None, kind=CONDITIONAL_NODE)
            capture.nodes[-1].condition, capture.nodes[-1].body = Condition([], 0, value=0), []
        return x + 1

    result = compare(step)
    assert (result.verified, result.nodes, result.modes) == (True, 2, ["stream", "graph"])
    assert np.isnan(result.samples("graph", "unrolled_us")).all()


def test_work_that_only_a_late_call_does(xp):
    x, average, count = xp.asarray(VALUES), xp.zeros(64, np.float32), [0]

    def step():
        count[0] += 1
        if count[0] % 500 == 0:
            xp.add(average, x, out=average)
        return x + 1

    assert "calls change average, and as many replays do not" in refusal(xp, step)


@pytest.mark.parametrize("shape", [(1,), (64,), (3, 400, 1)])
def test_a_rare_call_that_differs_and_leaves_no_trace(toy, shape):
    x, count = toy.asarray(np.ones(shape, np.float32)), [0]

    def step():
        count[0] += 1
        return x * (3 if count[0] % 100 == 0 else 2)

    assert "count on the host" in refusal(toy, step)


def test_a_counter_that_no_kernel_sees_is_named_and_does_no_harm(xp):
    x, calls = xp.asarray(VALUES), 0

    def step():
        nonlocal calls
        calls += 1
        return x + 1

    result = compare(step)
    assert (result.verified, calls) == (True, 0)
    (caution,) = result.summary.cases["step"].assurances["step"].cautions
    assert "(calls)" in caution
    assert caution in flat(repr(result))


def test_reading_an_array_that_it_lets_go_of_even_if_the_values_stay(xp):
    state = SimpleNamespace(x=xp.asarray(VALUES))

    def step():
        state.x = state.x * 1
        return state.x

    assert "It rebinds or frees state.x" in refusal(xp, step)


def test_no_array_of_the_users_is_left_changed(toy):
    batches = [toy.asarray(VALUES + number) for number in range(7)]
    state, coming = SimpleNamespace(batch=None), itertools.count()

    def next_batch():
        state.batch = batches[next(coming) % 7]
        return state.batch + 1

    assert "rebinds or frees" in refusal(toy, next_batch, allow_changes=True)
    assert [batch.get()[0] for batch in batches] == [number - 3 for number in range(7)]
    x, cache = toy.asarray(VALUES), toy.zeros(640, np.float32)
    assert compare(lambda: toy.add(x, 1, out=cache[:64]), outputs=cache).verified
    assert compare(lambda: (cache, x + 1)).verified
    assert not cache.get().any()


def test_an_input_that_is_returned_is_timed_with_its_own_values(toy):
    x, y, lengths = toy.asarray(VALUES), toy.asarray(VALUES + 1), toy.asarray(np.int32([60, 50]))
    seen = hidden()

    def step():
        toy.launch(lambda: seen().append(lengths.view.tolist()))
        return toy.add(x, 1, out=y), lengths

    assert "give the result[0] as calls do" in flat(compare(step).details)
    assert seen().count([60, 50]) >= len(seen()) - 1 > 100


def test_outputs_that_are_hard_to_check(toy):
    x, flag = toy.asarray(VALUES), toy.asarray(np.ones(1, np.int32))
    assert compare(lambda: flag.fill(1), outputs=flag).verified

    def half_filled():
        toy.add(x[:32], 1, out=(y := toy.ndarray(64, np.float32))[:32])
        return y

    assert "made empty and only partly filled" in refusal(toy, half_filled)
    with pytest.raises(bench.UsageError, match="the arrays themselves"):
        compare(lambda: toy.add(x, 1, out=x), outputs=lambda: x * 1)


def test_a_nan_never_passes_for_a_number():
    from bench.model.tolerance import distance

    ones, spoilt = np.ones(3), np.array([1, np.nan, 1])
    assert distance(ones, spoilt) == distance(spoilt, ones) == np.inf
    assert distance(spoilt, spoilt) == 0
    assert distance(spoilt, spoilt * 1.5) == pytest.approx(0.25, rel=1e-5)
    assert distance(np.array([-1e9, 1, 1]), np.array([-1e9, 1, 2])) == pytest.approx(0.5, rel=1e-5)
    assert distance(np.zeros(2), np.array([0, 1e-30])) > 1e100
    assert distance(np.array([7]), np.array([8])) == np.inf
