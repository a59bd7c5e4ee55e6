"""What the timed loop itself costs, against functions that do nothing.

Run: python -m pytest tests/benchmarks/test_loop_overhead.py
Each benchmark makes 1,000,000 launches, so a time in milliseconds is nanoseconds a launch.
"""

import ctypes
import subprocess
import time

import numpy as np
import pytest

from bench.devices.cuda.calls import Instruments, call_table, function_address
from bench.measure.timed_loop import Untimed, time_rounds

pytestmark = pytest.mark.benchmark(group="loop overhead")
LAUNCHES = 1_000_000
SOURCE = """
int nothing() { return 0; }
void from_c(int (*launch)(long, long, long, long), int count) {
  while (count-- && !launch(1, 2, 3, 0)) {}
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("no-op") / "nothing.so"
    command = ["g++", "-O2", "-xc", "-", "-shared", "-fPIC", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return ctypes.CDLL(path)


@pytest.mark.parametrize("batch", [1, 32], ids="batch of {}".format)
def test_the_rounds(benchmark, library, batch):
    """Whole rounds, so the clock reads and the event and gate calls are charged to the launches."""
    nothing = (function_address(library.nothing),)
    timespec = np.zeros(2, np.int64)
    clock = function_address(ctypes.CDLL(None).clock_gettime)
    calls = call_table([(clock, time.CLOCK_MONOTONIC, timespec.ctypes.data), *5 * [nothing]])
    instruments = Instruments(calls, timespec, np.ones(1, np.float32), np.zeros(2, np.uint32))
    rounds = LAUNCHES // (4 * (min(3, batch) + 1 + 2 * batch))
    results = np.full((rounds, 2, 5), np.nan)
    launches = np.tile(call_table(4 * [nothing]), (rounds, 1, 1))
    arguments = (
        launches,
        np.array([0, 4]),
        np.array([[batch, batch]]),
        Untimed(*3 * [call_table([])]),
    )
    orders = np.zeros((rounds, 1), np.int64)
    time_rounds(instruments, *arguments, orders[:0], results)
    benchmark(time_rounds, instruments, *arguments, orders, results)
    assert np.all(results[:, 1] >= 0)


def test_a_c_loop(benchmark, library):
    benchmark(library.from_c, library.nothing, LAUNCHES)


def test_a_python_loop(benchmark, library):
    def from_python(launch=library.nothing):
        return sum(launch(1, 2, 3, 0) for _ in range(LAUNCHES))

    assert benchmark(from_python) == 0
