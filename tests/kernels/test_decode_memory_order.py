"""The emulator cannot see a weakened access, so this checks each exchange in the compiled PTX."""

import re

import pytest
from test_decode_machine_code import build, config_with, module_of, words_of

from bench.devices.cuda.nvrtc import compile_module

INSTRUCTIONS = {
    "poll": r"ld\.relaxed\.gpu\.global\.v4\.u32",
    "peek": r"ld\.relaxed\.gpu\.global\.u32",
    "post": r"st\.relaxed\.gpu\.global\.u32",
    "collect": r"ld\.relaxed\.gpu\.global\.u64",
    "propose": r"st\.relaxed\.gpu\.global\.u64",
    "workers": r"bar\.sync\s+1, 256;",
    "block": r"bar\.sync\s+0;",
    "warp": r"bar\.warp\.sync\s",
    "prerequisite": r"griddepcontrol\.wait",
    "open": r"mbarrier\.init\.",
    "show": r"fence\.mbarrier_init\.release\.cluster",
    "proxy": r"fence\.proxy\.async\.shared::cta",
    "slot": r"mbarrier\.try_wait\.parity\.acquire\.cta",
    "expect": r"mbarrier\.arrive\.expect_tx\.release\.cta",
    "release": r"mbarrier\.arrive\.release\.cta",
    "copy": r"cp\.async\.bulk\.shared::cta\.global\.mbarrier::complete_tx::bytes",
    "store": r"st\.global\.",
    "get": r"ld\.shared\.",
    "put": r"st\.shared\.",
}
# Weights and tables are loaded with a cache hint. A plain load may only fetch the token, the
# position, or one value of the embedding.
PLAIN_VECTOR_LOAD = r"\bld\.(global\.)?(v\d\.|[fub]64|f32)"
ROUND = "(slot )?get warp (proxy )?release "
# A poll is bounded by raising and looking at the word that says that a wait gave up.
POLL = "poll post peek( poll)?"


def orders(kernel, has_ring):
    """Sequences of the words above, and how often each must occur, with attention split."""
    sync = "workers" if has_ring else "block"
    if kernel == "megakernel":
        return [
            (f"{POLL}( get)?( put| store)+ {sync} get", 7),
            (f"put {sync} get post", 6),
            # Attention and the merge leave the scratch space only together.
            (f"get post {sync}", 2),
            (f"get store( {sync})? put {sync} get propose", 1),
            (f"collect post peek collect put {sync} get store post$", 1),
            (f"\\b{sync}\\b", 18),
        ]
    if kernel.endswith(("merge", "argmax")):
        return [("(poll|collect) put block get (post|store)$", 1)]
    if kernel.endswith(("qkv", "attention", "output", "gate_up", "down", "head")):
        return [(f"poll( put| store)+ {sync} get", 1), (f"(put|{sync}) {sync} get (post|store)", 1)]
    return []


def count_of(form, words):
    return len(re.findall(form, words))


def has_ordered_ring(words, workers_fence):
    in_worker, in_feeder = ("proxy ", "") if workers_fence else ("", "proxy (slot )?")
    return (
        re.match("(peek )?open show block", words)
        and count_of(f"slot {in_feeder}expect copy", words) == words.count("copy") > 0
        and count_of(f"get warp {in_worker}release", words) == words.count("release") > 0
    )


def broken_orders(ptx, module):
    defines, broken = dict(module.defines), []
    for entry in ptx.split(".entry ")[1:]:
        kernel = entry.partition("(")[0]
        words = words_of(entry, INSTRUCTIONS)
        has_ring = "cp.async.bulk" in entry
        wanted = orders(kernel, has_ring)
        # The compiler lays the ring's blocks out among the others, so they are judged apart.
        others = re.sub(f"{ROUND}|slot |proxy ", "", words + " ").strip()
        broken += [(kernel, form) for form, count in wanted if count_of(form, others) != count]
        if has_ring and not has_ordered_ring(words, defines["WORKERS_FENCE"]):
            broken.append((kernel, "the ring"))
        waits_first = "^(open show block |expect copy )*prerequisite (peek )?(poll|collect)"
        if defines.get("DEPENDENT_LAUNCH") and not count_of(waits_first, others):
            broken.append((kernel, "an access before the wait"))
        if re.search(r"ld\.global\S*\.nc", entry):
            broken.append((kernel, "a load that is not coherent"))
        if module.file != "decode/separate.cu" and re.search(PLAIN_VECTOR_LOAD, entry):
            broken.append((kernel, "a load that the compiler may move"))
    return broken


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("model", ["smollm135m", "llama1b"])
def test_every_exchange_is_ordered(model, architecture):
    for name in ("separate", "fused", "megakernel", *(["fused_pdl"] * (architecture >= 90))):
        module = module_of(name, model, 2048, architecture)
        assert broken_orders(build(module, architecture).ptx, module) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fused", "fused_pdl", "megakernel"])
def test_the_workers_may_fence_in_place_of_the_feeder(plant, name):
    config = config_with(name, "smollm135m", 2048, workers_fence=1)
    module = module_of(name, "smollm135m", 2048, config=config)
    assert broken_orders(build(module, 90).ptx, module) == []
    unfenced = plant("ring.cuh", "if (WORKERS_FENCE) order_reads_before_copies();", "")
    assert broken_orders(compile_module(module, 90, unfenced).ptx, module)


SYNC = "if (PERSISTENT) worker.sync();  // the next task may use the scratch space\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "right", "wrong"),
    [
        ("megakernel", "instructions.cuh", "ld.relaxed.gpu", "ld.relaxed.cta"),
        ("megakernel", "instructions.cuh", "st.relaxed.gpu", "st.relaxed.cta"),
        ("megakernel", "platform.cuh", "ld.relaxed.gpu.global.u64", "ld.global.u64"),
        ("megakernel", "platform.cuh", "st.relaxed.gpu", "st.relaxed.cta"),
        ("megakernel", "attention.cuh", SYNC + "}", "}"),
        ("megakernel", "matvec.cuh", "worker.sync();  // the products have been read", ""),
        ("megakernel", "activations.cuh", "if (polls >= PATIENCE) store_relaxed(gave_up, 1u);", ""),
        ("fused_pdl", "instructions.cuh", "ld.relaxed.gpu.global", "ld.global.nc"),
        ("fused_pdl", "instructions.cuh", "parity.acquire", "parity.relaxed"),
        ("fused_pdl", "instructions.cuh", "fence.mbarrier_init.release.cluster;", ""),
        ("fused_pdl", "ring.cuh", "has_lapped && !WORKERS_FENCE", "false"),
        ("fused_pdl", "ring.cuh", "__syncwarp();", ""),
        ("fused_pdl", "matvec.cuh", "  before_reading_input();\n", ""),
        ("fused_pdl", "argmax.cuh", "wait_for_prerequisite();", ""),
    ],
)
def test_a_weakened_order_is_seen(plant, name, file, right, wrong):
    module = module_of(name, "smollm135m", 2048)
    assert broken_orders(compile_module(module, 90, plant(file, right, wrong)).ptx, module)
