"""What `explain` predicts for a PyTorch program, against what a graph then saves it."""

import json
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.gpu

STEPS, KERNELS = 50, 60
# In a process of its own, and timed first: a profiler that has run leaves its hooks in place.
PROGRAM = f"""
import json, statistics, torch, bench

x = torch.rand(256, device="cuda")

def step():
    for _ in range({KERNELS} // 3):
        x.mul_(0.5).add_(1).sqrt_()
    return x

result = bench.compare(step)
savings = result.samples("stream") - result.samples("graph")

activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
with torch.profiler.profile(activities=activities) as profile:
    for _ in range({STEPS}):
        step()
        torch.cuda.synchronize()
profile.export_chrome_trace("trace.json")
print(json.dumps(1000 * statistics.median(savings.tolist())))
"""


def test_the_prediction_against_a_measured_saving(cli, explain, tmp_path):
    pytest.importorskip("torch")
    assert cli("run", "--case", "chain-[148]-0-line", "--out", "costs").code == 0
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{PROGRAM}"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    measured = STEPS * json.loads(done.stdout.splitlines()[-1])
    found = explain(tmp_path / "trace.json", options=["--costs", "costs"])
    best = found["graph_candidates"][0]
    assert best["kernels"] * best["repeats"] == KERNELS * STEPS
    assert best["saving_low_ns"] <= measured <= best["saving_high_ns"]
    assert best["saving_likely_ns"] == pytest.approx(measured, rel=0.25)
