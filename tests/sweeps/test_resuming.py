"""A resumed run must be what one run of today's code would have been."""

import sys

import pytest
from helpers import mentions

from bench.records.summary import read_summary

WORKLOAD = '''
import os
import numpy as np
import bench

SOURCE = """__global__ void k(const float* x, float* y, const float* t, int n, float unused) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = 2 * x[i];
}"""

def first(n=32):
    work = bench.Workload(SOURCE, lambda x: 2 * x, rtol=1e-3, options=[])
    x = work.input("x", lambda rng: rng.standard_normal(n, np.float32))
    y, t = work.output("y", n, np.float32), work.scratch("t", 4, np.float32, initial=0)
    variant = work.variant("v", pdl=False, trace=False)
    for _ in range(1):
        variant.launch("k", 1, 32, (x, y, t, n, 0.5), shared_mem=0)
    if n == 64 and os.path.exists("stop"):
        raise KeyboardInterrupt
    return work
'''
CALLABLES = """
import os
import numpy as np
from fakes import toy
import early

def make(n):
    if n == 2 and os.path.exists("stop"):
        raise KeyboardInterrupt
    x = toy.asarray(np.ones(n, np.float32))

    def step():
        import late

        return x + (early.STEP + late.STEP)

    return step
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module, which the next command then loads as a new process would."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def written(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        names.add(name)
        forget()

    yield written
    forget()


def interrupt(cli, tmp_path, command):
    (tmp_path / "stop").touch()
    assert cli(*command).code == 130
    (tmp_path / "stop").unlink()


@pytest.mark.slow
def test_any_edit_of_a_workloads_measurement_is_refused(cli, write, tmp_path):
    command = "run", "--case", "work.py:first", "--axis", "n=32,64", "--device", "cpu"
    command += "--out", "run"
    write("work", WORKLOAD)
    interrupt(cli, tmp_path, command)
    for old, new, named in (
        ("range(1)", "range(3)", "launches"),
        ("1, 32,", "1, 64,", "launches"),
        ('"k", 1,', '"k", 2,', "launches"),
        ("0.5)", "0.25)", "arguments"),
        ("y, t, n", "y, x, n", "arguments"),
        ("shared_mem=0", "shared_mem=16", "launches"),
        ('"t", 4', '"t", 8', "arguments"),
        ("trace=False", "trace=True", "launches"),
        ("trace=False", "trace=False, allow_races=True", "allow_races"),
        ("initial=0", "initial=1", "arrays"),
        ("1e-3", "1e-2", "tolerance"),
        ("rtol=", "bytes_moved=8, rtol=", "copy"),
        ("lambda x: 2 * x", "lambda x: 2.0001 * x", "reference"),
        ("options=[]", 'options=["--fmad=false"]', "options"),
        ("2 * x[i]", "x[i] + x[i]", "source.cu"),
        ('variant("v"', 'variant("w"', "variants"),
    ):
        assert old in WORKLOAD
        write("work", WORKLOAD.replace(old, new))
        outcome = cli(*command, "--resume")
        assert (outcome.code, mentions(outcome.err, named)) == (2, True), (new, outcome.err)
    write("work", f"# A comment moves every line.\n{WORKLOAD}")
    assert cli(*command, "--resume").code == 0
    assert read_summary(tmp_path / "run").unfinished == []


def test_an_edit_of_any_module_of_a_callable_or_another_option_is_refused(
    cli, toy, write, tmp_path
):
    command = "compare", "work.py:make", "--axis", "n=1,2", "--rounds", 2, "--out", "run"
    texts = {"work": CALLABLES, "early": "STEP = 1\n", "late": "STEP = 2\n"}
    for name, text in texts.items():
        write(name, text)
    interrupt(cli, tmp_path, command)
    for name, text in texts.items():
        write(name, f"{text}OTHER = 3\n")
        outcome = cli(*command, "--resume")
        assert (outcome.code, mentions(outcome.err, f"{name} ... changed")) == (2, True)
        write(name, text)
    outcome = cli(*command, "--resume", "--rtol", 0.5)
    assert (outcome.code, mentions(outcome.err, "--rtol ... 0.5")) == (2, True)
    assert cli(*command, "--resume").code == 0
    assert str(tmp_path) not in (tmp_path / "run/summary.json").read_text()
