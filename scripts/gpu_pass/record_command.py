"""The command line of scripts/gpu-record."""

import argparse
import sys
from pathlib import Path

from gpu_pass.interpreter import BASE_PACKAGES, use_python_with
from gpu_pass.steps import STEPS


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Puts the runs of a GPU pass in results/ and in the wheel, redraws their "
        "figures, and updates the values that the README and the manual bind to them."
    )
    parser.add_argument(
        "archives",
        nargs="+",
        type=Path,
        metavar="ARCHIVE",
        help="from scripts/gpu-pass. Where several hold a step, the last that finished it counts",
    )
    parser.add_argument(
        "--leave-out",
        action="append",
        default=[],
        metavar="STEP",
        # What the tests and the sanitizers found cannot be left out.
        choices=[step.name for step in STEPS if step.records],
        help="take nothing from this step. Repeatable",
    )
    parser.add_argument("--name", help="the GPU's name in results/. Default: its model, as in h100")
    given = parser.parse_args()
    use_python_with(BASE_PACKAGES)

    from bench.errors import BenchError, MachineError
    from gpu_pass.recording import record

    try:
        sys.exit(record(given.archives, given.leave_out, given.name))
    except BenchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}.", file=sys.stderr)
        sys.exit(MachineError.exit_code)
