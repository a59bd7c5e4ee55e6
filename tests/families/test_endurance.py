"""Kernels whose blocks exchange partials must give the same bits in every one of many launches."""

from dataclasses import replace

import numpy as np
import pytest
from endurance import launch_many_times
from helpers import BY_NAME, matrix, packed

from bench.devices.emulator.device import Emulator
from bench.families.softmax.checks import check_launch, check_softmax
from bench.families.softmax.inputs import fixture_input
from bench.families.softmax.problem import SoftmaxProblem
from bench.families.softmax.reference import Reference
from bench.model.plan import Buffer, Plan

SPLIT = {"part": 1024, "threads": 64, "ld_cs": 0, "st_cs": 1}


def ever_differs(device, case, config, is_busy):
    """Two inputs take turns, so that a stale partial shows. The device compares every output."""
    layout, is_emulated = SoftmaxProblem(case, 0), isinstance(device, Emulator)
    variant = BY_NAME["tuned" if config else "dataflow"]
    (softmax,) = variant.plan(layout, device, config).launches
    differs, steps = Buffer.holding(np.zeros(1, np.uint32)), []
    for fixture in (2, 3):
        values = fixture_input(layout, fixture, 0)
        launch = replace(softmax, arguments=(Buffer.holding(values), *softmax.arguments[1:]))
        device.load(Plan((launch,))).run("graph")
        first = device.memory.read(layout.output)
        check_softmax(first, Reference(layout, values))
        steps += [launch, check_launch(layout, Buffer.holding(first), 0, 0, differs, device.sms)]
    if is_busy:
        other = SoftmaxProblem(matrix(8 if is_emulated else 16_384, 1024), 0)
        steps += [replace(each, stream=1) for each in BY_NAME["copy"].plan(other, device).launches]
    launch_many_times(device, steps)
    found = device.memory.read(differs)[0]
    device.release()
    return found


@pytest.mark.parametrize("is_busy", [False, True], ids=["alone", "beside-a-busy-stream"])
@pytest.mark.parametrize(
    ("case", "config"),
    [(packed(36_864, *7 * [4096], 140_001), None), (matrix(2, 70_001), SPLIT)],
    ids=["dataflow", "split_rows"],
)
def test_every_launch_gives_the_same_bits(device, case, config, is_busy):
    assert not ever_differs(device, case, config, is_busy)


def test_one_wrong_launch_among_them_is_seen(plant):
    right = "last_parities[blockIdx.x] = parity;"
    # The parity stops changing after the two launches that give the first outputs.
    wrong = "{ static int launches; if (atomicAdd(&launches, 1) < 2 * 9) " + right + " }"
    assert ever_differs(
        Emulator(plant("split_rows.cu", right, wrong)), matrix(1, 9001), SPLIT, False
    )
