"""The checks can fail: each of these faults must be caught, and cost the variant its timings."""

import pytest
from helpers import mentions, packed, run
from standin import Script

from bench.devices.emulator.device import Emulator

ROWS, TILES = "row-9-781-balanced", packed(9000, 1, 4096, 20_000)

FAULTS = {
    "missing block barrier": (
        (ROWS, "fused", "reduce.cuh"),
        ("__syncthreads();  // every warp has written", ""),
        "race ... of_warp ... reduce.cuh",
    ),
    "missing barrier between warps": (
        ("row-3-4096-balanced", "tuned", "team.cuh"),
        ("__syncthreads();", ""),
        "race ... team.cuh",
    ),
    "missing cluster barrier": (
        ("row-1-9000-balanced", "tuned", "platform.cuh"),
        ('asm volatile("barrier.cluster.wait;" ::: "memory");', ""),
        "may not have started|mbarrier ... initialised|race ... inbox",
    ),
    "bytes that nothing expects": (
        ("row-1-9000-balanced", "tuned", "platform.cuh"),
        ('::"r"(own_inbox), "r"(bytes)', '::"r"(own_inbox), "r"(0)'),
        "copy ... awaited",
    ),
    "missing wait of a dependent launch": (
        (TILES, "pipelined_pdl", "platform.cuh"),
        ('asm volatile("griddepcontrol.wait;" ::: "memory");', ""),
        "before ... wait",
    ),
    "missing release": (
        (TILES, "dag", "platform.cuh"),
        ("atom.add.acq_rel.gpu", "atom.add.relaxed.gpu"),
        "missing fence",
    ),
    "truncation in place of rounding": (
        (f"{ROWS}-bf16", "tuned", "platform.cuh"),
        ("cvt.rn.bf16x2", "cvt.rz.bf16x2"),
        "output",
    ),
    "missing grid barrier": (
        (TILES, "phased", "phased.cu"),
        ("grid_barrier(arrivals);  // every A is done", ""),
        "race ... blocks",
    ),
    "consumer enqueued one producer early": (
        (packed(9000, 4096, 20_000), "dag", "dag.cu"),
        ("1) + 1 == tiles_in(row)", "1) + 2 == tiles_in(row)"),
        "race|output|trace",
    ),
    "consumer that does not wait": (
        (TILES, "dataflow", "mailbox.cuh"),
        ("is_current(low) && is_current(high)", "true"),
        "output|trace",
    ),
    "partials left from the last launch": (
        (TILES, "dataflow", "dataflow.cu"),
        ("jobs[number].last_parity = worker.parity();", "{}"),
        "output|trace",
    ),
    "unbounded wait": (
        (packed(200_000), "dataflow", "mailbox.cuh"),
        ("if (polls == PATIENCE) return false;", ""),
        "deadlock",
    ),
    "unwritten row": (
        (ROWS, "tuned", "tuned.cu"),
        ("if (row < rows)", "if (row < rows - 1)"),
        "row 8 ... column 0 ... nan",
    ),
    "no shift by the max": (
        (ROWS, "fused", "softmax/fused.cu"),
        ("expf(values[slot] - max)", "expf(values[slot])"),
        "output ... row 3",
    ),
    "wrong intermediate behind a right output": (
        (ROWS, "staged", "staged.cu"),
        ("row_max[blockIdx.x] = max;", "row_max[blockIdx.x] = max + 1;"),
        "row_max ... index 0",
    ),
    "write past the end": (
        (ROWS, "fused", "softmax/fused.cu"),
        ("if (col < cols) y", "if (col < cols || (blockIdx.x == 8 && col == cols)) y"),
        "out of bounds ... fused.cu ... output[7029]",
    ),
    "misaligned vector": (
        (ROWS, "tuned", "tuned.cu"),
        ("COLS % PER_VECTOR == 0", "true"),
        "misaligned ... input",
    ),
    "task run twice": (
        (TILES, "separate", "softmax/separate.cu"),
        (
            "{ merge_row(work, blockIdx.x); }",
            "{ merge_row(work, 0); merge_row(work, blockIdx.x); }",
        ),
        "B ... row 0 ... once",
    ),
    "short copy": (
        (ROWS, "copy", "copy.cu"),
        ("loose < bytes", "false"),
        "copy ... input",
    ),
}


@pytest.mark.slow_except("missing block barrier|unwritten row|write past the end|task run twice")
@pytest.mark.parametrize(("where", "change", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(plant, where, change, message):
    case, variant, file = where
    record = run(case, Emulator(plant(file, *change), resident=6), variant).record
    assert variant not in record.passed
    assert any(mentions(record.failed[variant], part) for part in message.split("|")), record.failed
    assert "empty" in record.passed


def test_variants_that_share_task_code_must_agree_bit_for_bit(plant):
    nudge = "__syncthreads(); if (threadIdx.x == 0) work.y[tile * TILE] *= 1.000001f; }"
    kernels = plant(
        "phased.cu", "normalise_tile(work, tile);", "{ normalise_tile(work, tile); " + nudge
    )
    record = run(packed(2048), Emulator(kernels), "separate", "phased").record
    assert mentions(record.failed["phased"], "bit-identical ... separate")


def test_an_empty_graph_gets_no_timing(scripted):
    result = run(ROWS, scripted(Script(drops_captured="tuned")), "fused", "tuned")
    assert "is nan" in result.record.failed["tuned"]
    assert "graph mode, fixture 2" in result.record.failed["tuned"]
    assert result.timings.variants == ["fused", "copy", "empty"]


def test_stale_output_loses_the_timings_already_taken(scripted, plant):
    remember = "static float seen[9 * 781]; float& kept = seen[start + col];"
    remember += "if (kept == 0) kept = values[slot] / sum;"
    kernels = plant(
        "softmax/fused.cu",
        "if (col < cols) y[start + col] = to_element(values[slot] / sum);",
        f"if (col < cols) {{ {remember} y[start + col] = kept; }}",
    )
    result = run(ROWS, scripted(Script(), kernels), "fused", "tuned")
    assert "graph mode, fixture 3" in result.record.failed["fused"]
    assert result.timings.variants == ["tuned", "copy", "empty"]
    assert "fused" not in str(result.timings)
    assert b"fused" not in result.files[f"samples/{ROWS}.csv"]


def test_a_failed_check_exits_1_and_says_why(cli, plant, monkeypatch):
    broken = Emulator(plant("tuned.cu", "if (row < rows)", "if (row < rows - 1)"))
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: broken)
    outcome = cli("run", "--case", ROWS, "--out", "run")
    assert outcome.code == 1
    assert "tuned FAILED: the output at row 8" in outcome.out
    assert "tuned FAILED" in cli("show", "run").out
    assert cli("run", "--resume", "--out", "run").code == 1
