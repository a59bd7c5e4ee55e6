"""Runs the decode kernels on the emulator, and on a GPU where there is one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from decode_helpers import VARIANTS, seeded_problem
from endurance import launch_many_times
from helpers import H100
from standin import Script, installed_driver

from bench.devices.emulator.device import Emulator
from bench.errors import CheckError, UnsupportedError
from bench.families.decode import plans
from bench.families.decode.shapes import SHAPES, ModelShape
from bench.measure.output_check import LoadedVariant, OutputCheck, write_inputs
from bench.model.modes import USUAL_MODES
from bench.model.plan import Buffer, Kernel, Launch, Module, Plan
from bench.records.summary import Validation

OURS = ("separate", "fused", "fused_pdl", "megakernel")
TINY = SHAPES["tiny"]
# The sizes are layers, hidden, heads, kv_heads, head_width, mlp and vocabulary.
GROUPED = ModelShape(3, 128, 4, 1, 64, 1600, 203, has_qk_norm=True)


def load(name, problem, device, config=None, traced=False, **options):
    variant = VARIANTS[name]
    options |= {"traced": True} if traced else {}
    program = device.load(variant.plan(problem, device, config, **options))
    return LoadedVariant(variant, program, program if traced else None)


def check(loaded, problem, device, positions, modes=USUAL_MODES):
    """One loaded plan decodes each position in turn, with another token and cache each time."""
    for number, position in enumerate(positions):
        values = problem.seeded_fixture(number, position)
        OutputCheck(device, problem, number, values, Validation()).check(loaded, modes)


def default(name, problem, device, **changes):
    return VARIANTS[name].configs(problem, device)[0] | changes


def every_config():
    problem, capacity = seeded_problem(GROUPED, 400), SimpleNamespace(sms=7, architecture=90)
    return [
        pytest.param(name, number, id=f"{name}-{number}")
        for name in (*OURS, "read")
        for number in range(len(VARIANTS[name].configs(problem, capacity)))
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "number"), every_config())
def test_every_configuration_is_right(name, number):
    problem, device = seeded_problem(GROUPED, 400), Emulator(seed=number, sms=7)
    config = VARIANTS[name].configs(problem, device)[number]
    check(load(name, problem, device, config), problem, device, (400, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*OURS, "read"])
def test_every_configuration_is_right_on_a_gpu(gpu, name):
    problem = seeded_problem(replace(SHAPES["qwen06b"], layers=3, vocabulary=40_001), 700)
    if name == "fused_pdl" and gpu.architecture < 90:
        pytest.skip("needs dependent launch")
    values = problem.seeded_fixture(0, 700)
    output_check = OutputCheck(gpu, problem, 0, values, Validation())
    configs = VARIANTS[name].configs(problem, gpu)
    modules = [
        VARIANTS[name].plan(problem, gpu, each).launches[0].kernel.module for each in configs
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(gpu.prebuild, modules))
    for config in configs:
        output_check.check(load(name, problem, gpu, config), USUAL_MODES)
    gpu.release()


@pytest.mark.slow_except("1-1-(fused_pdl|megakernel)")
@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize(("seed", "resident"), [(0, None), (1, 1), (2, 3), (3, None)])
def test_outputs_and_traces_are_right_in_any_order_of_threads(name, seed, resident):
    problem, device = seeded_problem(), Emulator(seed=seed, resident=resident)
    loaded = load(name, problem, device, traced=True)
    check(loaded, problem, device, (16, 0, problem.cache_capacity - 1))
    assert len(loaded.traces) == 1


AWKWARD = {
    # Fewer rows and tokens than blocks, so that some blocks sit out whole operations.
    "idle-blocks": (ModelShape(2, 64, 1, 1, 64, 128, 5), 67, 3, {}),
    # More tasks than blocks, and several batches of rows in every product.
    "one-sm": (ModelShape(2, 320, 7, 1, 128, 448, 777, has_qk_norm=True), 1, 130, {"splits": 2}),
    # An odd number of heads in a task, and splits that have no position.
    "empty-splits": (ModelShape(1, 192, 9, 3, 64, 64, 1), 5, 9, {"task_heads": 3, "splits": 32}),
    # Rows that need all 512 threads, and that leave some warps without a column.
    "long-rows": (ModelShape(1, 64, 2, 2, 128, 8256, 33, ties_head=False), 3, 40, {}),
    # Many rounds of the cache, through the smallest ring.
    "long-cache": (ModelShape(2, 64, 2, 1, 128, 64, 9), 2, 1100, {"splits": 1, "stages": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["separate", "fused_pdl", "megakernel"])
@pytest.mark.parametrize("awkward", AWKWARD)
def test_awkward_shapes_are_right_from_the_first_position_to_the_last(name, awkward):
    shape, sms, position, changes = AWKWARD[awkward]
    problem, device = seeded_problem(shape, position), Emulator(sms=sms)
    config = default(name, problem, device)
    config |= {key: value for key, value in changes.items() if config[key]}
    loaded = load(name, problem, device, config, traced=True)
    check(loaded, problem, device, (0, position, problem.cache_capacity - 1), USUAL_MODES[:1])


@pytest.mark.slow
def test_a_block_with_rows_of_the_head_alone_waits_for_the_last_layer():
    problem, device = seeded_problem(ModelShape(3, 64, 1, 1, 64, 64, 200), 1), Emulator(sms=194)
    check(load("megakernel", problem, device), problem, device, (1, 0), USUAL_MODES[:1])


@pytest.mark.slow_except("fused_pdl")
@pytest.mark.parametrize("name", OURS)
def test_the_lowest_of_equal_logits_wins(name):
    problem, device = seeded_problem(), Emulator()
    head = problem.weights.head.initial
    head[:] = head[0]
    loaded = load(name, problem, device, traced=True)
    problem.prepare(device.memory, loaded.program.plan, problem.seeded_fixture(0, 16))
    loaded.program.run("graph")
    assert len(set(device.memory.read(problem.logits))) == 1
    assert device.memory.read(problem.next_token)[0] == 0


@pytest.mark.parametrize(
    ("name", "sizes", "architecture", "reason"),
    [
        ("separate", {"mlp": 16_448}, 90, "intermediate_size"),
        ("megakernel", {"hidden": 16_448}, 90, "hidden_size"),
        ("fused", {"heads": 258}, 90, "num_attention_heads"),
        ("megakernel", {"mlp": 16_384}, 75, "intermediate_size.*shared memory"),
        ("fused_pdl", {}, 80, "sm_90"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_reason(name, sizes, architecture, reason):
    capacity = SimpleNamespace(**vars(H100) | {"architecture": architecture})
    with pytest.raises(UnsupportedError, match=reason):
        VARIANTS[name].plan(seeded_problem(replace(TINY, **sizes)), capacity)


def test_only_the_later_kernels_of_fused_pdl_may_start_early():
    problem = seeded_problem()
    fused, with_pdl = (VARIANTS[name].plan(problem, H100).launches for name in OURS[1:3])
    assert len(fused) == len(with_pdl) == 5 * TINY.layers + 2
    assert {launch.start for launch in fused} == {with_pdl[0].start} == {"ordinary"}
    assert {launch.start for launch in with_pdl[1:]} == {"dependent"}


def test_the_driver_is_asked_for_one_carveout_for_all_kernels_of_a_step(scripted):
    problem, device = seeded_problem(), scripted(Script())
    plan = VARIANTS["separate"].plan(problem, device)
    problem.prepare(device.memory, plan, values := problem.seeded_fixture(0, 16))
    write_inputs(problem, device, values)
    device.load(plan)
    # Five slots of 16 KiB, the header, the scratch space and the driver's KiB, out of 228 KiB.
    assert installed_driver().carveouts == {each.kernel.name: 38 for each in plan.launches}


SYNC = "worker.sync();  // "
FAULTS = {
    "input-barrier": ("fused", "matvec.cuh", f"{SYNC}the input is", "//"),
    "products-barrier": ("separate", "matvec.cuh", f"{SYNC}the batch's", "//"),
    "heads-barrier": ("fused", "attention.cuh", f"{SYNC}the new heads", "//"),
    "partials-barrier": ("megakernel", "attention.cuh", f"{SYNC}the warps' partials", "//"),
    "full-slot": ("fused_pdl", "ring.cuh", "wait_for(barriers->full + slot, lap);", ""),
    "empty-slot": ("megakernel", "ring.cuh", "wait_for(barriers->empty + slot, lap ^ 1);", ""),
    "no-expect": ("fused", "instructions.cuh", '(barrier)), "r"(bytes) :', '(barrier)), "r"(0) :'),
    "no-wait": ("fused_pdl", "activations.cuh", "  wait_for_prerequisite();", ""),
    "no-poll": ("megakernel", "activations.cuh", "if (PERSISTENT) poll", "if (false) poll"),
    "one-tag-a-quad": ("megakernel", "activations.cuh", "(quad.x ^ tag) | (quad.y ^ tag) | ", ""),
    "stale-counter": ("megakernel", "megakernel.cu", "launch + 1);", "launch);"),
    "rope-position": ("fused", "arithmetic.cuh", "position * HALF", "position / 2 * HALF"),
    "missed-position": ("separate", "attention.cuh", "position : position + 1", "0 : position"),
    "frozen-position": ("megakernel", "megakernel.cu", "*step.position", "400"),
    "unread-weights": ("read", "read.cu", "step.up, STACKED * MLP", "step.up, STACKED * MLP - 1"),
    "unread-entry": ("read", "read.cu", "(*step.position + 1)", "*step.position"),
}


@pytest.mark.slow_except("no-poll")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(plant, fault):
    name, *edit = FAULTS[fault]
    problem, device = seeded_problem(GROUPED, 400), Emulator(plant(*edit), sms=7)
    options = {"patience": 2**12} if name == "megakernel" else {}
    with pytest.raises(CheckError):
        check(load(name, problem, device, **options), problem, device, (400, 2, 399))


@pytest.mark.slow
def test_a_vector_that_is_left_partly_unwritten_is_named(plant):
    # The padding of a partial is never used, so the logits are still right.
    kernels = plant("attention.cuh", "column < PARTIAL_FLOATS)", "column < PARTIAL_FLOATS - 1)")
    problem, device = seeded_problem(GROUPED, 400), Emulator(kernels)
    with pytest.raises(CheckError, match="partials"):
        check(load("fused", problem, device), problem, device, (400,))


@pytest.mark.slow
@pytest.mark.parametrize("poll_kib", [0, 64])
def test_a_result_that_never_comes_ends_the_launch_with_an_error(plant, poll_kib):
    write = "layer.of(step.activated).write"
    kernels = plant("fused_operations.cuh", write, f"if (row != 5) {write}")
    problem, device = seeded_problem(), Emulator(kernels, sms=2)
    config = default("megakernel", problem, device, poll_kib=poll_kib)
    with pytest.raises(CheckError, match="gave up"):
        check(load("megakernel", problem, device, config, patience=2**12), problem, device, (16,))


@pytest.mark.slow
def test_an_operation_that_starts_too_early_shows_in_the_trace(plant):
    early = "  timer.end_wait();\n  HeldInput<Tiles::COLUMNS"
    kernels = plant("matvec.cuh", "  HeldInput<Tiles::COLUMNS", early)
    source = kernels / "decode/matvec.cuh"
    source.write_text(source.read_text().replace("  timer.end_wait();\n\n", ""))
    problem, device = seeded_problem(), Emulator(kernels)
    with pytest.raises(CheckError, match="began before"):
        check(load("megakernel", problem, device, traced=True), problem, device, (16,))


def launches_that_differ(device, problem, is_busy, config=None):
    """Two tokens take turns, so that a stale activation shows. The device compares every output."""
    memory = device.memory
    plan = plans.megakernel(problem, device, config or default("megakernel", problem, device))
    (launch,), values = plan.launches, dict(problem.seeded_fixture(0, problem.position))
    same_bits = Kernel(Module("decode/same_bits.cu"), "same_bits", 256)
    differences, steps = Buffer.holding(np.zeros(1, np.uint32)), []
    for token in (1, 2):
        values["token"] = np.array([token], np.int32)
        own_token = Buffer.holding(values["token"])
        pointers = tuple(own_token if at is problem.token else at for at in launch.arguments[0])
        step = replace(launch, arguments=(pointers,))
        loaded = LoadedVariant(VARIANTS["megakernel"], device.load(replace(plan, steps=(step,))))
        OutputCheck(device, problem, 0, values, Validation()).check(loaded, USUAL_MODES[:1])
        steps.append(step)
        for output in problem.outputs.values():
            arguments = output, Buffer.holding(memory.read(output)), np.int32(output.count)
            steps.append(Launch(same_bits, 4, (*arguments, differences)))
    if is_busy:
        other = seeded_problem(problem.shape, problem.position)
        other.prepare(memory, Plan(()), values)
        steps += 4 * [replace(VARIANTS["read"].plan(other, device).launches[0], stream=1)]
    launch_many_times(device, steps)
    found, gave_up = (memory.read(each)[0] for each in (differences, plan.intermediates[0].buffer))
    device.release()
    return found + gave_up


@pytest.mark.slow
@pytest.mark.parametrize("is_busy", [False, True], ids=["alone", "beside-a-busy-stream"])
def test_every_launch_of_the_megakernel_gives_the_same_bits(device, is_busy):
    """On a GPU the shape has every kind of exchange, and laps the ring, in a short step."""
    on_gpu = replace(SHAPES["qwen06b"], layers=3, vocabulary=4001)
    problem = seeded_problem(GROUPED if isinstance(device, Emulator) else on_gpu, 400)
    assert launches_that_differ(device, problem, is_busy) == 0


@pytest.mark.slow
def test_one_wrong_launch_among_them_is_seen(plant):
    store = "step.logits[row] = logit;"
    kernels = plant("fused_operations.cuh", store, store[:-1] + " + (launch == 4 && row == 7);")
    assert launches_that_differ(Emulator(kernels), seeded_problem(), False) == 1
