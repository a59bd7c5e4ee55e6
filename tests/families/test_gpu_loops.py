"""What only a real driver can show of the loops. Each message says what was seen."""

import re

import numpy as np
import pytest
from helpers import run

from bench.contract.problem import TIMED_FIXTURE
from bench.contract.registry import families, named_case
from bench.measure.output_check import write_inputs

LOOPS = families()["loop"]
CONTENDERS = {each.name: each for each in LOOPS.variants if each.role == "contender"}


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    """The stand-in runs these too, so that the tests themselves are known to work."""
    if request.param == "gpu":
        device = request.getfixturevalue("gpu")
    else:
        from standin import Script

        device = request.getfixturevalue("scripted")(Script())
    yield device
    device.release()


def loaded(device, variant, case="loop-40-7"):
    problem = LOOPS.problem(named_case(case), 0)
    values = problem.fixture(TIMED_FIXTURE)
    write_inputs(problem, device, values)
    program = device.load(CONTENDERS[variant].plan(problem, device))

    def require_right(submit):
        problem.prepare(device.memory, program.plan, values)
        returned = submit()
        problem.checker(values).check(CONTENDERS[variant], program.plan, device.memory)
        return returned

    return program, require_right


# One block; ragged patches; more tail launches than may be pending; several waves of blocks.
@pytest.mark.gpu
@pytest.mark.parametrize("case", ["loop-2-1", "loop-1001-17", "loop-96-300", "loop-2500-3"])
@pytest.mark.alone
def test_every_variant_agrees_with_numpy_and_is_timed(gpu, case):
    result = run(case, gpu, rounds=2)
    record = result.record
    assert record.failed | record.skipped == {}, f"{record.failed=}, {record.skipped=}"
    assert result.timings.missing_samples == {}, result.timings.missing_samples


@pytest.mark.parametrize("variant", CONTENDERS)
def test_each_new_instance_does_the_whole_solve(cuda, variant):
    """The rounds time such instances, and a run checks only the first."""
    program, require_right = loaded(cuda, variant)
    instances = [program.instantiate["graph"]() for _ in range(3)]
    assert len({calls.tobytes() for calls in instances}) == 3, "the driver made no more instances"
    for calls in instances:
        require_right(lambda calls=calls: cuda.stream.time(calls, then_sync=True))


@pytest.mark.parametrize("variant", CONTENDERS)
@pytest.mark.alone
def test_solves_that_queue_behind_a_gate_do_not_disturb_each_other(cuda, variant):
    from bench.devices.cuda.driver import native_calls
    from bench.measure.timed_loop import time_gated

    program, require_right = loaded(cuda, variant)
    with native_calls():
        one, each = (
            require_right(lambda n=n: time_gated(cuda.instruments, program.calls["graph"], n))
            for n in (1, 4)
        )
    assert np.isfinite([one, each]).all(), (
        f"NaN means that a launch blocked until the gate expired: {one=} µs, {each=} µs of four"
    )


@pytest.mark.parametrize("variant", CONTENDERS)
def test_the_drivers_drawing_has_the_nodes_that_the_run_counts(cuda, variant):
    """A WHILE node counts, and so do the pass before it and, if it is drawn, the pass in it."""
    program, _ = loaded(cuda, variant)
    counts = {"unrolled": [len(program.plan.steps)], "while": [2, 3]}.get(variant, [1])
    drawn = len(set(re.findall(r"graph_\d+_node_\d+", program.graph_dot)))
    assert program.graph_nodes == drawn, program.graph_dot
    assert drawn in counts, program.graph_dot
