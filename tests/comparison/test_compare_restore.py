"""Whatever a callable reaches ends as it began. On a GPU, CuPy runs many of these too."""

import itertools
import queue
import random
import signal
import threading
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from fakes.toy_state import hidden
from helpers import flat

import bench

VALUES = np.linspace(-3, 3, 64, dtype=np.float32)
compare = partial(bench.compare, rounds=2, batch=2)
steps_taken = 0


class Trainer:
    """Its first step makes the momentum and a gradient, as an optimizer's does."""

    instances_stepped = 0

    def __init__(self, xp):
        self.xp, self.weights, self.grad = xp, xp.asarray(VALUES), None
        self.state, self.history = defaultdict(dict), deque(maxlen=3)
        self.host_step, self.seen = np.zeros(1), set()
        self.groups, self.random = [OrderedDict(rate=0.5, epoch=0)], np.random.default_rng(1)

    def step(self):
        global steps_taken
        steps_taken += 1
        Trainer.instances_stepped += 1
        self.grad = self.weights * 0.01
        state = self.state["weights"]
        if not state:
            state["momentum"] = self.weights * 0
        state["momentum"] += self.grad
        self.weights += state["momentum"] * self.groups[0]["rate"]
        self.groups[0]["epoch"] += 1
        self.groups[0].move_to_end("rate")
        self.host_step += 1
        self.last = self.random.random() + random.random() + np.random.random()  # noqa: NPY002
        self.history.append(self.last)
        self.seen.add(steps_taken)
        return self.weights

    def description(self):
        plain = {name: repr(value) for name, value in vars(self).items()}
        identities = {name: id(value) for name, value in vars(self).items()}
        shared = steps_taken, Trainer.instances_stepped, random.getstate()
        states = self.random.bit_generator.state, repr(np.random.get_state())  # noqa: NPY002
        return plain, identities, shared, states, self.weights.get().tobytes()


def test_a_training_step_leaves_no_trace(xp):
    trainer = Trainer(xp)
    before = trainer.description()
    result = compare(trainer.step)
    assert result.verified
    assert trainer.description() == before
    assert "Left as" not in repr(result)


def test_training_goes_on_as_if_nothing_had_happened(xp):
    compared, untouched = Trainer(xp), Trainer(xp)
    for trainer in (compared, untouched):
        trainer.step()
    compare(compared.step)
    assert np.array_equal(compared.step().get(), untouched.step().get())


@pytest.mark.slow
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_in_any_call_leaves_no_trace(toy, error, monkeypatch):
    monkeypatch.setattr("bench.comparison.proof.caller._LONGER_RUN", 8)
    trainer, calls = Trainer(toy), hidden()
    before, last = trainer.description(), None

    def step():
        trainer.step()
        calls().append(None)
        if len(calls()) == last:
            raise error
        return trainer.weights

    both = {"first": step, "second": lambda: step()}
    compare(both)
    for last in range(1, len(calls()), 7):  # noqa: B007
        calls().clear()
        # An exception during the capture is a refusal.
        with pytest.raises((error, bench.CheckError)):
            compare(both)
        assert trainer.description() == before


def test_a_refusal_leaves_no_trace(xp):
    trainer = Trainer(xp)
    before = trainer.description()
    with pytest.raises(bench.CheckError, match="synchronises"):
        compare(lambda stream: (trainer.step(), stream.synchronize())[0])
    assert trainer.description() == before


def test_a_second_ctrl_c_waits_until_everything_is_restored(toy, monkeypatch):
    from standin import installed_driver

    arrays, memory = [toy.asarray(VALUES) for _ in range(3)], installed_driver().memory
    copy = memory.copy

    def interrupted_copy(*arguments):
        signal.raise_signal(signal.SIGINT)
        copy(*arguments)

    def step():
        for each in arrays:
            each.fill(7)
        hook()[0]()
        raise KeyboardInterrupt

    hook = hidden(lambda: monkeypatch.setattr(memory, "copy", interrupted_copy))
    with pytest.raises(KeyboardInterrupt):
        compare(step)
    assert all(np.array_equal(each.get(), VALUES) for each in arrays)


@pytest.mark.slow
def test_an_array_of_260_mib_is_checked_and_restored(xp):
    large, x = xp.zeros(65 * 2**20, np.float32), xp.asarray(VALUES)

    def step():
        xp.add(large[-1:], 1, out=large[-1:])
        return x + 1

    result = compare(step)
    assert "give the result and large as calls do" in flat(result.details)
    assert large[-1:].get() == 0


@pytest.mark.parametrize(
    "index", [np.s_[:], np.s_[::-1, 1::2], np.s_[3], np.s_[:, 2], np.s_[2:5, ::-3]]
)
def test_views_are_copied_in_pieces_without_touching_their_neighbours(monkeypatch, index):
    from bench.comparison.state.arrays import located

    monkeypatch.setattr("bench.comparison.state.arrays.PIECE_BYTES", 20)
    whole = np.arange(70, dtype=np.float32).reshape(7, 10)
    right, array = whole.copy(), located(whole[index].T)
    assert np.array_equal(array.read(None), right[index].T)
    array.write(None, -right[index].T)
    right[index] *= -1
    assert np.array_equal(whole, right)


def test_names_wherever_python_keeps_them(toy):
    @dataclass(slots=True)
    class Slotted:
        count: int = 0

    x, slotted, data = toy.asarray(VALUES), Slotted(), bytearray(b"a")
    log, table, seeded = [], {"a": 1, "b": 2}, random.Random(3)
    record = log.append

    def step(memo={}):  # noqa: B006
        global made_by_a_call
        made_by_a_call = memo[len(memo)] = x + 1
        slotted.count += 1
        step.calls += 1
        record(seeded.random())
        table["a"] = table.pop("a")
        data.append(1)
        return made_by_a_call

    step.calls = 0
    assert compare(step).verified
    assert (slotted.count, step.calls, log, list(table), data) == (0, 0, [], ["a", "b"], b"a")
    assert (step.__defaults__, "made_by_a_call" in globals()) == (({},), False)
    assert seeded.random() == random.Random(3).random()


def test_an_array_far_down_a_long_list(toy):
    x, crowd = toy.asarray(VALUES), [*range(60_000), toy.asarray(VALUES)]
    assert compare(lambda: (crowd[-1].fill(1), x + 1)[1]).verified
    assert np.array_equal(crowd[-1].get(), VALUES)


def test_state_that_only_a_state_dict_shows(toy):
    class Native:
        def __init__(self):
            self.inner = hidden(0, toy.asarray(VALUES))

        def state_dict(self):
            return {"count": self.inner()[0], "average": self.inner()[1] + 0}

        def load_state_dict(self, state):
            self.inner()[0] = state["count"]
            toy.add(state["average"], 0, out=self.inner()[1])

    x, native = toy.asarray(VALUES), Native()

    def step():
        native.inner()[0] += 1
        native.inner()[1] += x
        return x + 1

    compare(step)
    assert native.inner()[0] == 0
    assert np.array_equal(native.inner()[1].get(), VALUES)


def test_what_reset_changes_is_restored_too(xp):
    x, count = xp.asarray(VALUES), [5]
    compare(lambda: x + 1, reset=lambda: (x.fill(0), count.clear()))
    assert np.array_equal(x.get(), VALUES)
    assert count == [5]


def test_what_mirrors_a_thread_or_a_file_is_not_set_back(toy, tmp_path):
    from rich.console import Console

    x, done = toy.asarray(VALUES), threading.Event()
    with (tmp_path / "log").open("w") as file:
        console = Console(file=file)

        def step():
            done.set()
            console.quiet = True
            return x + 1

        assert compare(step).verified
    assert (done.is_set(), console.quiet) == (True, True)


@pytest.mark.parametrize(
    "source", [lambda: iter([1, 2]), itertools.count, lambda: (n for n in [1]), queue.Queue]
)
def test_what_cannot_be_set_back_is_refused_before_the_first_call(toy, source):
    x, calls, loader = toy.asarray(VALUES), hidden(), SimpleNamespace(batches=source())

    def step():
        calls().append(loader)
        return x + 1

    with pytest.raises(bench.CheckError, match=r"loader\.batches.*allow_changes=True"):
        compare(step)
    assert calls() == []
    allowed = compare(step, allow_changes=True)
    assert allowed.summary.cases["step"].assurances["step"].not_restored == ["loader.batches"]
    assert compare(step, reset=lambda: None).verified


def test_a_mock_and_a_generator_that_has_ended_are_no_obstacle(toy):
    x, ended, mock = toy.asarray(VALUES), (n for n in [1]), MagicMock()
    list(ended)
    assert compare(lambda: mock(ended) and x + 1).verified
    assert mock.called


def test_too_many_objects_are_refused(toy, monkeypatch):
    monkeypatch.setattr("bench.comparison.state.find_arrays.MAX_OBJECTS", 100)
    x, crowd = toy.asarray(VALUES), [[] for _ in range(200)]
    with pytest.raises(bench.CheckError, match="too many to save"):
        compare(lambda: crowd and x + 1)


@pytest.fixture
def little_memory(monkeypatch):
    """Room for arrays of 64 floats, and not for one of 6,400."""
    monkeypatch.setattr("bench.comparison.state.user_state.room_on_host", lambda: 10_000)


def test_arrays_that_host_memory_cannot_hold(toy, little_memory):
    x, large = toy.asarray(VALUES), toy.zeros(6400, np.float32)

    def writes():
        toy.add(large, 1, out=large)
        return toy.add(x, 1, out=x)

    with pytest.raises(bench.CheckError, match="too little to save and check large"):
        compare(writes)
    assert not large.get().any()

    result = compare(writes, reset=lambda: large.fill(0))
    assert "give the result and large as calls do" in flat(result.details)
    assert (result.verified, large.get().any()) == (True, False)

    result = compare(writes, allow_changes=True)
    assert (result.verified, result.verdict) == (False, None)
    assert "Left as the calls made them: large." in flat(repr(result))
    assert np.array_equal(x.get(), VALUES)

    result = compare(lambda: x + large[:64], allow_changes=True)
    assert (result.verified, "Left as" in repr(result)) == (True, False)


def test_a_graph_that_misses_work_on_an_array_too_large_to_save(toy, little_memory):
    from standin import installed_driver

    x, large = toy.asarray(VALUES), toy.zeros(6400, np.float32)

    def step():
        if not installed_driver().capture:
            toy.add(large, 1, out=large)
        return x + 1

    for options in ({"reset": lambda: large.fill(0)}, {"allow_changes": True}):
        with pytest.raises(bench.CheckError, match="large"):
            compare(step, **options)


def test_callables_that_share_an_array_too_large_to_save(toy, little_memory):
    x, large = toy.asarray(VALUES), toy.zeros(6400, np.float32)

    def adding(amount):
        return lambda: (toy.add(large, amount, out=large), x + 1)[1]

    result = compare({"a": adding(1), "b": adding(1), "c": adding(2)}, reset=lambda: large.fill(0))
    agreements = result.summary.cases["a"].agreements
    assert [each.outcome for each in agreements.values()] == ["same", "unknown"]


def test_ctrl_c_just_as_the_capture_begins(toy, monkeypatch):
    def interrupt(instruments):
        raise KeyboardInterrupt

    x = toy.asarray(VALUES)
    monkeypatch.setattr("bench.comparison.user_stream.now_ns", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compare(lambda: x + 1)
    assert np.array_equal(x.get(), VALUES)


def test_an_object_that_cannot_be_loaded_is_reported_and_loses_no_array(toy):
    class Broken:
        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            raise ValueError("cannot load")

    x, broken = toy.asarray(VALUES), Broken()
    with pytest.raises(ZeroDivisionError) as raised:
        compare(lambda: (broken, x.fill(0), 1 / 0))
    assert "cannot load" in raised.value.__notes__[0]
    assert np.array_equal(x.get(), VALUES)


def test_memory_that_runs_out_midway_leaves_no_trace(toy, monkeypatch):
    x, called = toy.asarray(VALUES), hidden()
    monkeypatch.setattr("bench.comparison.state.journal._BYTES_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(
        "bench.comparison.state.journal.room_on_host", lambda: 0 if called() else 10**6
    )
    with pytest.raises(bench.MachineError, match="host memory"):
        compare(lambda: called().append(1) or toy.add(x, 1, out=x))
    assert np.array_equal(x.get(), VALUES)


def test_cupys_global_generator_is_not_drawn_from(toy, monkeypatch):
    from cupy.random import _generator

    users, x, seen = object(), toy.asarray(VALUES), hidden()
    monkeypatch.setattr(_generator, "_random_states", {0: users})

    def step():
        seen().append(_generator._random_states.setdefault(0, "new"))
        return x + 1

    compare(step)
    assert (set(seen()), _generator._random_states) == ({"new"}, {0: users})
