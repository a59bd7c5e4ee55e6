"""What `explain` predicts for a PyTorch program, against what a graph then saves it.

It needs the GPU to itself.
"""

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
modes = "stream", "graph"
times = {{mode: 1000 * statistics.median(result.samples(mode).tolist()) for mode in modes}}

activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
with torch.profiler.profile(activities=activities) as profile:
    for _ in range({STEPS}):
        step()
        torch.cuda.synchronize()
profile.export_chrome_trace("trace.json")
print(json.dumps(times))
"""


def test_the_prediction_against_a_measured_saving(cli, explain, keep_figures, tmp_path):
    pytest.importorskip("torch")
    assert cli("run", "--case", "chain-[148]-0-line", "--out", "costs").code == 0
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{PROGRAM}"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    measured = json.loads(done.stdout.splitlines()[-1])
    saving = measured["stream"] - measured["graph"]
    step, timed = (
        explain(tmp_path / "trace.json", options=["--costs", "costs", *more])["steps"][0]
        for more in ([], ["--step-time", f"{measured['stream']:.0f}ns"])
    )
    assert (step["kernels"], step["repeats"]) == (KERNELS, STEPS)
    keep_figures(
        measured={"graph_ns": measured["graph"], "graph_saving_ns": saving},
        predicted={key: step[key] for key in ("graph_saving_ns", "graph_saving_range_ns")},
        predicted_with_step_time={key: timed[key] for key in ("graph_ns", "graph_saving_ns")},
    )
