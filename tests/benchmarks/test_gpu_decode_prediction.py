"""What `explain` predicts from a profile of decode's `separate`, against the variants' own times.

It needs the GPU to itself. `--basetemp DIR` keeps the runs and the traces.
"""

import json
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.gpu

STEPS = 8
# Each estimate, and the variant that it stands for.
VARIANTS = {"graph_ns": "separate", "fused_ns": "fused", "persistent_ns": "megakernel"}
# In a process of its own, since a profiler that has run leaves its hooks in place.
PROGRAM = f"""
import sys
from dataclasses import replace
sys.path.insert(0, {str(ROOT)!r})
import torch
from bench.devices.selection import open_device
from bench.measure.case_files import select_cases
from bench.measure.case_run import CaseRun
from bench.contract.registry import family_of
from bench.records.summary import Settings

torch.zeros(1, device="cuda")
(case,) = select_cases([sys.argv[1]])
(variant,) = (each for each in family_of(case).variants_of(case) if each.name == "separate")
run = CaseRun(case, open_device("0"), Settings())
run.load([replace(variant, is_traced=False)])
step = run.loaded["separate"].program.run
activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
for mode in ("stream", "graph"):
    step(mode)
    with torch.profiler.profile(activities=activities) as profile:
        for _ in range({STEPS}):
            step(mode)
    profile.export_chrome_trace(mode + ".json.gz")
"""


@pytest.mark.parametrize("case", ["decode-smollm135m-128", "decode-llama1b-128"])
def test_the_ladder_against_the_measured_variants(cli, explain, keep_figures, tmp_path, case):
    pytest.importorskip("torch")
    variants = [f"--variant={variant}" for variant in VARIANTS.values()]
    assert (
        cli(
            "run", "--case", "chain-[148]-0-line", "--case", "chain-64-0-line", "--out", "costs"
        ).code
        == 0
    )
    assert cli("run", "--case", case, *variants, "--rounds", "21", "--out", "run").code == 0
    done = subprocess.run([sys.executable, "-c", PROGRAM, case], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    timings, predicted = summary["timing_cases"][case]["timing_variants"], {}
    for mode in ("stream", "graph"):
        step = explain(tmp_path / f"{mode}.json.gz", options=["--costs", "costs"])["steps"][0]
        assert step["kernels"] == summary["graph_nodes"][case]["separate"]
        predicted[f"predicted_from_{mode}"] = {key: step[key] for key in VARIANTS}
    measured = {
        key: 1000 * timings[f"{variant}_graph"]["host_single_us"]["median"]
        for key, variant in VARIANTS.items()
    }
    keep_figures(measured=measured, **predicted)
