"""Builds the decode kernels for the real models with NVRTC, and reads the machine code."""

import re
from itertools import groupby
from types import SimpleNamespace

import pytest
from compiled import build, declared_parameters, machine_code, packed_parameters
from decode_helpers import VARIANTS
from helpers import H100

from bench.families.decode.cases import case_from_name
from bench.families.decode.problem import DecodeProblem
from bench.families.decode.shapes import by_role
from bench.model.plan import Buffer, Module
from bench.paths import KERNELS

MODELS = ("smollm135m", "qwen06b", "llama1b")
OURS = ("separate", "fused", "fused_pdl", "megakernel")
SAME_BITS = Module("decode/same_bits.cu")


class WithoutWeights(DecodeProblem):
    model = SimpleNamespace(weights=None)

    @property
    def weights(self):
        return by_role({role: Buffer.empty("u2", 1) for role in self.shape.weight_shapes})


def configs_of(name, model, position=128):
    problem = WithoutWeights(case_from_name(f"decode-{model}-{position}"))
    return VARIANTS[name].configs(problem, H100)


def plan_of(name, model, position=128, architecture=90, config=None, **options):
    problem = WithoutWeights(case_from_name(f"decode-{model}-{position}"))
    capacity = SimpleNamespace(**vars(H100) | {"architecture": architecture})
    return VARIANTS[name].plan(problem, capacity, config, **options)


def module_of(*given, **named):
    (module,) = {launch.kernel.module for launch in plan_of(*given, **named).launches}
    return module


def config_with(name, model, position=128, **wanted):
    configs = configs_of(name, model, position)
    return next(each for each in configs if wanted.items() <= each.items())


def words_of(code, instructions):
    """The names of the instructions, in order. A run of the same one counts once."""
    any_of = "|".join(f"(?P<{word}>{form})" for word, form in instructions.items())
    return " ".join(word for word, _ in groupby(at.lastgroup for at in re.finditer(any_of, code)))


SASS = {
    "weights": r"LDG\.E\.EF\.128",
    "round": r"SYNCS\.ARRIVE\.TRANS64\.A1T0",
    "copy": r"UBLKCP",
    "input": r"LDG\.E\.128\.STRONG\.GPU",
    "write": r"\bSTG?\.E",
    "barrier": r"\bBAR\.SYNC",
    "trigger": r"PREEXIT",
    "wait": r"ACQBULK",
}


@pytest.mark.slow
def test_these_tests_cover_every_decode_kernel():
    modules = {SAME_BITS, *(module_of(name, "qwen06b", 2048) for name in (*OURS, "read"))}
    assert {KERNELS / each.file for each in modules} == set(KERNELS.glob("decode/*.cu"))
    for name in (*OURS, "read"):
        launched = {each.kernel.name for each in plan_of(name, "qwen06b", 2048).launches}
        assert launched == set(machine_code(module_of(name, "qwen06b", 2048)))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("model", MODELS)
def test_every_variant_compiles_without_warnings(model, architecture):
    # At this position attention is split, so there is no code that these builds leave out.
    names = [name for name in (*OURS, "read") if name != "fused_pdl" or architecture >= 90]
    for module in (SAME_BITS, *(module_of(name, model, 2048, architecture) for name in names)):
        log = build(module, architecture).log
        assert f"for 'sm_{architecture}'" in log
        assert "warning" not in log


def assert_no_spills(module):
    frames = re.findall(r"(\d+) bytes stack frame", build(module, 90).log)
    assert set(frames) == {"0"}, module


@pytest.mark.slow
@pytest.mark.parametrize("position", [128, 2048])
@pytest.mark.parametrize("model", MODELS)
def test_the_defaults_keep_everything_in_registers_and_need_no_fence_between_blocks(
    model, position
):
    for name in (*OURS, "read"):
        module = module_of(name, model, position)
        assert_no_spills(module)
        for kernel, code in machine_code(module).items():
            assert not re.search(
                r"\b(MEMBAR\S*(GPU|SYS)|ATOMG?|REDG?|CCTL|SR_GLOBALTIMER\w*)\b", code
            ), kernel


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fused", "fused_pdl", "megakernel"])
def test_no_candidate_spills_on_the_largest_model(name):
    """Only these parameters bear on registers."""
    keys = "threads", "prefetch", "task_heads", "blocks_per_sm", "workers_fence"
    distinct = {
        (*map(each.get, keys), 0 if each["stages"] else each["depth"]): each
        for each in reversed(configs_of(name, "llama1b", 2048))
    }
    for config in distinct.values():
        assert_no_spills(module_of(name, "llama1b", 2048, config=config))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "without_ring"),
    [
        ("separate", {"attention", "output"}),
        ("fused", {"fused_attention", "fused_output"}),
        ("fused_pdl", set()),
        ("megakernel", set()),
        ("read", {"read_all"}),
    ],
)
def test_weights_move_16_bytes_a_load_or_in_bulk(name, without_ring):
    streaming = r"(fused_)?(qkv|attention|output|gate_up|down|head)|megakernel|read_all"
    code_of = machine_code(module_of(name, "llama1b"))
    for kernel in filter(re.compile(streaming).fullmatch, code_of):
        loads = set(re.findall(r"LDG\.E\.EF\S*|UBLKCP", code_of[kernel]))
        assert loads == ({"LDG.E.EF.128"} if kernel in without_ring else {"UBLKCP"}), kernel


def kernels_that_load_weights_in_a_loop(module):
    """A loop runs from a label to a later branch to that label."""
    return {
        kernel
        for kernel, code in machine_code(module).items()
        for branch in re.finditer(r"BRA.*`\((\.L_x_\d+)\)", code)
        if "LDG.E.EF" in code[code.index(f"{branch[1]}:") : branch.start()]
    }


@pytest.mark.slow
@pytest.mark.parametrize("position", [128, 2048])
@pytest.mark.parametrize("model", MODELS)
def test_no_default_loads_weights_into_registers_in_a_loop(model, position):
    """Such loads share a scoreboard, so a warp would compute with none of them in flight."""
    for name in OURS:
        assert kernels_that_load_weights_in_a_loop(module_of(name, model, position)) == set(), name


@pytest.mark.slow
def test_without_the_ring_the_long_products_load_weights_in_a_loop():
    config = config_with("fused", "llama1b", stages=0)
    looping = kernels_that_load_weights_in_a_loop(module_of("fused", "llama1b", config=config))
    assert looping == {"fused_gate_up", "fused_down", "fused_head"}


@pytest.mark.slow
def test_a_bulk_copy_is_no_call_into_the_driver_on_sm_120():
    module = module_of("fused", "smollm135m", architecture=120)
    assert "UBLKCP" in machine_code(module, 120)["fused_head"]
    assert b"__cuda_syscall" not in build(module, 120).cubin


@pytest.mark.slow
def test_the_megakernels_waits_for_its_ring_share_one_loop():
    code = machine_code(module_of("megakernel", "llama1b"))["megakernel"]
    assert code.count("BPT.TRAP") == 1 < code.count("CALL")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "order"),
    [
        ({"stages": 14}, "round( trigger| round)* wait input .*copy trigger$"),
        ({"stages": 0, "prefetch": 4}, "weights( trigger| weights)* wait input "),
        ({"stages": 0, "early_trigger": 1}, "trigger weights wait input "),
        ({"stages": 0, "prefetch": 0}, "wait ((weights|trigger) )*input "),
    ],
)
@pytest.mark.parametrize("model", ["smollm135m", "llama1b"])
def test_dependent_kernels_request_weights_before_their_wait(model, wanted, order):
    config = config_with("fused_pdl", model, **wanted)
    for kernel, code in machine_code(module_of("fused_pdl", model, config=config)).items():
        if kernel != "fused_argmax":
            words = words_of(code, SASS).removeprefix("barrier ")
            assert re.match(order, words), kernel


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "between"),
    [
        ({"stages": 14}, "round "),
        ({"stages": 0, "prefetch": 4}, "weights "),
        ({"stages": 0, "prefetch": 0}, ""),
    ],
)
@pytest.mark.parametrize("model", MODELS)
def test_the_megakernel_requests_weights_between_publishing_and_polling(model, wanted, between):
    config = config_with("megakernel", model, **wanted)
    code = machine_code(module_of("megakernel", model, config=config))["megakernel"]
    # Each of a layer's five operations publishes, and the next one, or the head, then polls.
    order = f"barrier write (?:barrier )?{between}input"
    assert len(re.findall(order, words_of(code, SASS))) == 5


@pytest.mark.slow
def test_a_worker_has_its_round_before_it_releases_the_slot():
    """The vote is on the loaded values, so the arrival cannot overtake the loads."""
    code = machine_code(module_of("megakernel", "llama1b"))["megakernel"]
    words = words_of(code, {"load": r"LDS\.128", "vote": r"VOTEU?\.ANY", "round": SASS["round"]})
    assert words.count("load vote round") == words.count("round") > 0


@pytest.mark.slow_except("megakernel")
@pytest.mark.parametrize("name", [*OURS, "read"])
def test_arguments_are_packed_as_the_compiled_signatures_ask(name):
    for launch in {each.kernel: each for each in plan_of(name, "qwen06b", 2048).launches}.values():
        assert packed_parameters(launch) == declared_parameters(launch.kernel)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "resident"), [("fused_pdl", 2), ("megakernel", 1)])
@pytest.mark.parametrize("model", MODELS)
def test_the_intended_blocks_fit_on_an_h100_sm(model, name, resident):
    kernels = {launch.kernel for launch in plan_of(name, model).launches}
    log = build(module_of(name, model), 90).log
    assert "bytes smem" not in log
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)))
    for kernel in kernels:
        assert resident * (kernel.shared_bytes + 1024) <= 228 * 1024 * kernel.carveout / 100
        assert kernel.carveout <= 100
        assert resident * kernel.threads * registers <= 65_536


@pytest.mark.slow
@pytest.mark.parametrize("name", OURS)
def test_a_traced_build_compiles_and_reads_the_timer(name):
    built = build(module_of(name, "smollm135m", 2048, traced=True), 90)
    assert "warning" not in built.log
    assert "%globaltimer" in built.ptx
