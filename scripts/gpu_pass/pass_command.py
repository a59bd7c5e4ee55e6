"""The command line of scripts/gpu-pass."""

import argparse
import math
import os
import sys
import time
from pathlib import Path

from gpu_pass.interpreter import BASE_PACKAGES, use_python_with
from gpu_pass.steps import CLOSING_SECONDS, STEPS, preparation

# Without PyTorch and Triton their tests and timings would be skipped, and the steps would pass.
_GPU_PACKAGES = ("cupy", "numba", "torch", "triton", "hypothesis", "pytest_benchmark")


def main() -> None:
    started = time.monotonic()
    listing = (f"  {step.name:17}{step.seconds:4} s  {step.summary}" for step in STEPS)
    parser = argparse.ArgumentParser(
        description="Does everything that needs a GPU, and leaves an archive for gpu-record."
        "\nThe archive is gpu-pass.tar.gz, or the file that $ARCHIVE names.",
        epilog="\n".join(["steps, in their order, with estimates of their times:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: all")
    parser.add_argument(
        "--budget",
        type=int,
        default=math.inf,
        metavar="SECONDS",
        help="end within this time, and start no step that is not expected to fit",
    )
    parser.add_argument(
        "--winners", type=Path, metavar="ARCHIVE", help="use the tuner's winners of an earlier pass"
    )
    given = parser.parse_intermixed_args()
    if unknown := set(given.steps) - {step.name for step in STEPS}:
        parser.error(f"there is no step {min(unknown)}. --help lists them.")
    steps = [step for step in STEPS if step.name in given.steps or not given.steps]
    first = preparation(steps)
    least = first.seconds + min(step.seconds for step in steps) + CLOSING_SECONDS
    if given.budget < least:
        parser.error(f"none of these steps fits a budget of under {least} s.")
    major = "cu12" if os.environ.get("CUDA_EXTRA") == "cu12" else "cu13"
    use_python_with((*BASE_PACKAGES, *_GPU_PACKAGES), f"[{major},peers,dev]")

    from bench.errors import BenchError, MachineError
    from gpu_pass.running import run_pass

    archive = Path(os.environ.get("ARCHIVE") or "gpu-pass.tar.gz")
    try:
        sys.exit(run_pass([first, *steps], archive, started + given.budget, given.winners))
    except BenchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}.", file=sys.stderr)
        sys.exit(MachineError.exit_code)
