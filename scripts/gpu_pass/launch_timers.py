"""Times one launch in each kind of process that the launch-cost experiment sets side by side.

Every time is the host's, in microseconds a launch, for enqueuing a batch of empty kernels.
"""

import ctypes
import json
import statistics
import subprocess
import sys
from pathlib import Path

from bench.errors import MachineError
from bench.records.summary import CaseTimings, Environment, Settings, read_summary

ROUNDS, BATCH = 101, 32
# The order is that of `Way` in launch_cost.cu.
WAYS = ("chevrons", "cuLaunchKernel", "cuLaunchKernelEx", "graph")
# The case on which the published cost of a launch was measured.
_CASE = "row-1-128-balanced"
# The step's builds leave these two in the scratch folder.
_PROGRAM, _LIBRARY = "launch_cost", "launch_cost.so"

Times = dict[str, float]


def time_cpp_program(folder: Path) -> Times:
    medians = json.loads(_output_of([str(folder / _PROGRAM), str(ROUNDS), str(BATCH)]))
    return {f"cpp {way}": median for way, median in zip(WAYS, medians, strict=True)}


def time_our_process(folder: Path) -> Times:
    command = [sys.executable, "-m", "gpu_pass.launch_timers", str(folder / _LIBRARY)]
    times: Times = json.loads(_output_of(command))
    return times


def time_our_command(out: Path) -> tuple[Times, Environment]:
    """As the record is made: among the other variants, with PyTorch and Triton loaded."""
    run = ["run", "--device", "0", "--case", _CASE, "--peers", "--batch", str(BATCH)]
    _output_of([sys.executable, "-m", "bench", *run, "--out", str(out)])
    summary = read_summary(out)
    return _enqueue_times("run", summary.timing_cases[_CASE]), summary.environment


def _time_in_this_process(library: str) -> Times:
    import numpy as np

    from bench.contract.registry import named_case
    from bench.devices.selection import open_real_gpu
    from bench.families.floors import EMPTY
    from bench.measure.case_run import run_case
    from bench.model.plan import EMPTY_PLAN

    device, case = open_real_gpu("0", "launch-cost"), named_case(_CASE)
    assert case
    medians = (ctypes.c_double * len(WAYS))()
    if ctypes.CDLL(library).launch_costs(ROUNDS, BATCH, medians):
        raise MachineError("The C++ code failed inside our process.")
    times = {f"inside {way}": median for way, median in zip(WAYS, medians, strict=True)}

    program = device.load(EMPTY_PLAN)
    for mode, calls in program.calls.items():
        batch, samples = np.tile(calls, (BATCH, 1)), []
        for _ in range(ROUNDS):
            samples.append(device.stream.time(batch, then_sync=False) / BATCH)
            program.run(mode)
        times[f"loop {mode}"] = statistics.median(samples)
    device.release()

    timings = run_case(case, [EMPTY], device, Settings(rounds=21, batch=BATCH)).timings
    assert timings  # only the emulator gives none
    return times | _enqueue_times("rounds", timings)


def _enqueue_times(where: str, timings: CaseTimings) -> Times:
    return {
        f"{where} {mode}": timings.timing_variants[f"empty_{mode}"]["host_enqueue_us"].median
        for mode in ("stream", "graph")
    }


def _output_of(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise MachineError(f"Cannot start {command[0]}: {error.strerror}.") from error
    if done.returncode:
        raise MachineError(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout


if __name__ == "__main__":
    print(json.dumps(_time_in_this_process(sys.argv[1])))
