"""The command line of scripts/gpu-pass."""

import argparse
import os
import sys
from pathlib import Path

from gpu_pass.interpreter import BASE_PACKAGES, use_python_with
from gpu_pass.steps import DOCTOR, STEPS

# Without PyTorch and Triton their tests and timings would be skipped, and the steps would pass.
_GPU_PACKAGES = ("cupy", "numba", "torch", "triton", "hypothesis", "pytest_benchmark", "xdist")


def main() -> None:
    listing = (f"  {step.name:12} {step.summary}" for step in STEPS)
    parser = argparse.ArgumentParser(
        description="Does everything that needs a GPU, and leaves an archive for gpu-record."
        "\nThe archive is gpu-pass.tar.gz, or the file that $ARCHIVE names.",
        epilog="\n".join(["steps, in the order in which they run:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: all")
    names = parser.parse_args().steps
    if unknown := set(names) - {step.name for step in STEPS}:
        parser.error(f"there is no step {min(unknown)}. --help lists them.")
    major = "cu12" if os.environ.get("CUDA_EXTRA") == "cu12" else "cu13"
    use_python_with((*BASE_PACKAGES, *_GPU_PACKAGES), f"[{major},peers,dev]")

    from gpu_pass.running import run_pass

    steps = [DOCTOR, *(step for step in STEPS if step.name in names or not names)]
    try:
        sys.exit(run_pass(steps, Path(os.environ.get("ARCHIVE") or "gpu-pass.tar.gz")))
    except OSError as error:
        print(f"{error.filename}: {error.strerror}.", file=sys.stderr)
        sys.exit(3)
