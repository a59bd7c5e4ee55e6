"""The measured line: a step's time is the program's period, and each kernel counts once."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest
from programs import Program, trace
from pytest import approx  # noqa: PT013

STEPS = 40
MAIN, BACKWARD, LOADER = 10, 11, 12


class Training:
    """A program drawn from a seed. It may have marks, threads, streams, stalls and jitter."""

    def __init__(self, seed):
        draw = self.draw = random.Random(seed)
        self.forward, self.backward, self.update, self.augment = (
            [(f"{part}_{at}", draw.choice([2, 10, 60])) for at in range(draw.randint(*lengths))]
            for part, lengths in (
                ("forward", (6, 20)), ("backward", (6, 30)), ("update", (1, 4)), ("augment", (1, 3))
            )
        )  # fmt: skip
        self.marks = draw.choice([None, "the whole step", "the model alone"])
        self.loader = draw.choice([None, MAIN, LOADER, LOADER])
        self.backward_thread = draw.choice([MAIN, BACKWARD])
        self.has_side_stream, self.syncs, self.replays = (draw.random() < 0.4 for _ in range(3))
        self.pause_us, self.idle_us = draw.choice([2, 20]), draw.choice([0, 400, 3000])
        self.jitter, self.stalls = (
            draw.choice([0, 0.1]),
            draw.sample(range(STEPS), draw.randint(0, 3)),
        )

    def launch(self, program, kernels, stream=7):
        for name, us in kernels:
            program.pause(self.pause_us * (1 + self.noise * self.draw.uniform(-1, 1)))
            program.launch(name, us, stream=stream)

    def step(self, program, stalls):
        program.pause(self.idle_us)
        self.launch(program, self.augment * (self.loader == MAIN))
        with program.range("step" if self.marks == "the model alone" else "model"):
            if self.replays:
                program.replay(self.forward)
            else:
                self.launch(program, self.forward)
            program.pause(50_000 * stalls)
            program.thread = self.backward_thread
            self.launch(program, self.backward)
            self.launch(program, [("reduce_gradients", 15)] * self.has_side_stream, stream=8)
            program.thread = MAIN
        self.launch(program, self.update)
        if self.syncs:
            program.sync()

    def run(self, is_disturbed):
        """The program, and when its main stream finished each step."""
        program, ends, self.noise = Program(), [], self.jitter * is_disturbed
        for number in range(STEPS):
            with program.range("step" if self.marks == "the whole step" else "turn"):
                self.step(program, is_disturbed and number in self.stalls)
            ends.append(program.free_at[7])
        return program, ends

    def load_beside(self, program, ends):
        """The loader's thread prepares a batch at some time in each step, and waits for it."""
        program.thread = LOADER
        for began, ended in pairwise(ends):
            program.now = self.draw.uniform(began, (began + ended) / 2)
            program.call("cudaMemcpyAsync")
            program.run("copy", "Memcpy HtoD (Pinned -> Device)", 3, stream=20)
            for name, us in self.augment:
                program.launch(name, us / 10, stream=20)
            program.call("cudaStreamSynchronize", 5)


@pytest.mark.parametrize("seed", range(60))
def test_the_step_is_the_period_and_each_kernel_counts_once(explain, tmp_path, seed):
    training = Training(seed)
    steady, ends = training.run(is_disturbed=False)
    period_ns = 1000 * (ends[-1] - ends[-2])
    launches = Counter(name for _, name, *_ in steady.work[: len(steady.work) // STEPS])
    program, ends = training.run(is_disturbed=True)
    if training.loader == LOADER:
        training.load_beside(program, ends)
        launches.update(name for name, _ in training.augment)
    found = explain(trace(tmp_path / "t.json", program) if seed % 2 else program)
    (step,) = found["steps"]
    assert step["now_ns"] == approx(period_ns, rel=0.01 if training.jitter else 1e-6)
    assert sum(step["time_by_cause_ns"].values()) == approx(step["now_ns"], abs=5)
    assert {row["name"]: row["count"] for row in step["kernel_times"]} == launches
    assert (step["kernels"], step["repeats"]) == (launches.total(), STEPS)


@pytest.mark.parametrize(("kernels", "us"), [(3, 3000), (3, 9000), (200, 20)])
@pytest.mark.parametrize("marks", [("step", "next batch"), ("step", "load"), ("turn", "load")])
def test_a_heavy_loader_does_not_blur_the_end_of_a_step(explain, marks, kernels, us):
    program, draw = Program(), random.Random(1)
    for began in range(1000, 181_000, 30_000):
        program.now = began
        with program.range(marks[0]):
            for at in range(80):
                program.thread = MAIN if at < 30 else BACKWARD
                program.launch(f"kernel_{at}", 200)
        program.thread, program.now = LOADER, began + draw.uniform(0, 20_000)
        with program.range(marks[1]):
            for _ in range(kernels):
                program.launch("decode", us, stream=20)
        program.thread = MAIN
    assert [(step["now_ns"], step["repeats"]) for step in explain(program)["steps"]] == [(3e7, 6)]


def test_a_kernel_before_each_replay_is_part_of_the_step(explain):
    program = Program()
    for _ in range(5):
        program.launch("copy_inputs", 11)
        program.replay(20 * [("gemm", 4.5)])
    (step,) = explain(program)["steps"]
    assert (step["kernels"], step["repeats"], step["now_ns"]) == (21, 5, 112_000)


def test_a_loaders_kernels_are_on_both_sides_of_a_change(cli, tmp_path):
    training, paths = Training(0), []
    training.marks, training.loader = "the model alone", LOADER
    for training.replays in (False, True):
        program, ends = training.run(is_disturbed=False)
        training.load_beside(program, ends)
        paths.append(trace(tmp_path / f"{training.replays}.json", program))
    rows = json.loads(cli("explain", *paths, "--json").out)["change"]["by_kernel"]
    assert {(row["before_count"], row["after_count"]) for row in rows} == {(1, 1)}
    assert "augment_0" in [row["name"] for row in rows]
