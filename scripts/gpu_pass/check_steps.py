"""The steps that look for faults: the tests marked gpu, and Compute Sanitizer.

Each family has processes of its own. So an exit code speaks of one family, and a kernel that breaks
its process's context cannot fail another family's tests.
"""

import re
import shlex
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpu_pass.commands import BENCH, PYTEST, Check, Command, Family, Step, kernel_builds
from gpu_pass.interpreter import CHECKOUT

# Patterns under tests/. A file that none of them matches tests the harness.
_TEST_FILES: dict[Family, str] = {
    "softmax": "families/test_variants.py families/test_candidates.py families/test_dataflow.py "
    "families/test_endurance.py measure/test_tuning.py devices/test_gpu.py counters/test_gpu*.py",
    "chain": "families/test_chain*.py",
    "loop": "families/test_loop*.py families/test_gpu_loops.py",
    "decode": "families/test_decode*.py",
    "workloads": "families/test_workload*.py",
    "compare": "comparison/**/test_*.py sweeps/test_*.py",
}
_SANITIZED: tuple[Family, ...] = ("softmax", "chain", "loop", "decode")
_PREFIX = "SANITIZER:"
_TRUSTED_ON_MBARRIERS = (2025, 4)

# What a sanitizer or `pytest -v` prints as soon as it has found a fault.
FAULT_IN_LOG = re.compile(rf"(?m)^{_PREFIX}|^tests/\S+::.* (FAILED|ERROR)\b")


def _tests(is_alone: bool) -> dict[str, Command]:
    files = {
        family: [path for each in patterns.split() for path in CHECKOUT.glob(f"tests/{each}")]
        for family, patterns in _TEST_FILES.items()
    }
    taken = {path for paths in files.values() for path in paths}
    taken |= set(CHECKOUT.glob("tests/benchmarks/*.py"))
    files["harness"] = list(set(CHECKOUT.glob("tests/**/test_*.py")) - taken)
    marks = "gpu and alone" if is_alone else "gpu and not alone"
    commands = {}
    for family, paths in files.items():
        if chosen := [path for path in paths if not is_alone or _has_lone_tests(path)]:
            names = shlex.join(sorted(str(path.relative_to(CHECKOUT)) for path in chosen))
            commands[str(family)] = Command(
                f"{PYTEST} -m '{marks}' {names}", Check("tests", family)
            )
    return commands


def _has_lone_tests(file: Path) -> bool:
    return b"pytest.mark.alone" in file.read_bytes()


def _why_no_racecheck_of_mbarriers() -> str | None:
    # If there is no such program, the command itself says so.
    with suppress(OSError):
        printed = subprocess.run(["compute-sanitizer", "--version"], capture_output=True).stdout
        version = re.search(rb"Version (\d+)\.(\d+)", printed)
        if version and (int(version[1]), int(version[2])) < _TRUSTED_ON_MBARRIERS:
            return "before Compute Sanitizer 2025.4, racecheck has false alarms on mbarriers"
    return None


def _sanitized(tool: str) -> dict[str, Command]:
    options = (
        f"--tool {tool} --error-exitcode 1 --quiet --prefix {_PREFIX}",
        # We check every call's status ourselves, and expect some calls to be refused.
        "--report-api-errors no",
        # Many sanitizers start at once. Each takes a port, and waits for a slow Python.
        "--max-connections 64 --launch-timeout 0",
        # The decode kernels have two mbarriers for each slot of their ring.
        "--num-cuda-barriers 64",
    )
    under = f"compute-sanitizer {' '.join(options)}"
    commands = {}
    for family in _SANITIZED:
        line = f"{under} {BENCH} run --device 0 --case {_cases(family)} --rounds 1 --batch 1"
        commands[f"{tool}-{family}"] = Command(
            f"{line} --out {{scratch}}/{tool}-{family}", Check(tool, family)
        )
    candidates = f"{under} {PYTEST} -m gpu tests/families/test_candidates.py"
    commands[f"{tool}-candidates"] = Command(candidates, Check(tool, "softmax"))
    for name, command in commands.items():
        # Every variant of decode waits on mbarriers, and so do the clusters of softmax.
        if command.check in (("racecheck", "decode"), ("racecheck", "softmax")):
            commands[name] = replace(command, why_skipped=_why_no_racecheck_of_mbarriers)
    return commands


def _cases(family: Family) -> str:
    return f"tests/sanitizer/{family}.toml"


TESTS = Step(
    "tests",
    "the tests marked gpu, which run the examples and 100,000 checked launches",
    180,
    _tests(is_alone=False),
    shares_gpu=True,
)
LONE_TESTS = Step(
    "tests-alone",
    "the tests that assert times, memory or counters, one at a time",
    150,
    _tests(is_alone=True),
)
SANITIZER = Step(
    "sanitizer",
    "memcheck, racecheck and synccheck on small cases; needs compute-sanitizer",
    150,
    _sanitized("memcheck") | _sanitized("racecheck") | _sanitized("synccheck"),
    builds=kernel_builds("sanitizer", *map(_cases, _SANITIZED)),
    shares_gpu=True,
)
