"""How the tests and the sanitizers ended on a GPU: the file in results/, and the README's table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from bench.paths import RESULTS
from bench.records.saved_run import RECORDED_GPUS_FILE
from bench.records.summary import Environment, read_versioned
from gpu_pass.archive import Ending, kernel_hashes, kernels_of
from gpu_pass.commands import Check, Family
from gpu_pass.steps import STEPS

# By the step's name and the command's, as in `tests/decode`.
CHECKS: Mapping[str, Check] = {
    f"{step.name}/{name}": command.check
    for step in STEPS
    for name, command in step.commands.items()
    if command.check
}
CHECKS_SUFFIX = "-checks.json"
_HEADER = "| check on a GPU | passed for | found a fault in | did not run in full for |\n"


class CheckResult(Struct):
    ending: Ending
    # Of the family's folders in kernels/, as it ran them.
    kernel_sha256: dict[str, str | None]


class CheckRecord(Struct):
    environment: Environment
    checks: dict[str, CheckResult]


def recorded_checks(gpu_name: str) -> dict[str, CheckResult]:
    if not (file := RESULTS / f"{gpu_name}{CHECKS_SUFFIX}").exists():
        return {}
    return read_versioned(file, CheckRecord, "a record of checks").checks


def current_checks(results: list[tuple[str, CheckResult]]) -> dict[str, CheckResult]:
    """The last result of each check on this checkout's kernels.

    A check that reached no verdict does not replace one that did.
    """
    ours, latest = kernel_hashes(), dict[str, CheckResult]()
    for key, result in results:
        if key not in CHECKS or result.kernel_sha256 != kernels_of(CHECKS[key].family, ours):
            continue
        if key not in latest or result.ending.is_verdict or not latest[key].ending.is_verdict:
            latest[key] = result
    return latest


def failures_against(family: Family, results: Mapping[str, CheckResult]) -> list[str]:
    return [
        key
        for key, result in results.items()
        if result.ending.status == "failed" and CHECKS[key].family in (family, "harness")
    ]


def with_checks_table(readme: str) -> str:
    """The README, with its table of checks as the files in results/ give it."""
    gpus = (RESULTS / RECORDED_GPUS_FILE).read_text("utf-8").split()
    rows = "".join(row for gpu_name in gpus for row in _rows(gpu_name))
    table = f"{_HEADER}|---|---|---|---|\n{rows}"
    return re.sub(rf"{re.escape(_HEADER)}(\|.*\n)*", table, readme)


def _rows(gpu_name: str) -> Iterator[str]:
    results = recorded_checks(gpu_name)
    statuses = defaultdict[Check, set[str]](set)
    for key, check in CHECKS.items():
        statuses[check].add(results[key].ending.status if key in results else "unfinished")
    for tool in dict.fromkeys(check.tool for check in statuses):
        passed, failed, incomplete = cells = [list[str]() for _ in range(3)]
        for check, found in statuses.items():
            if check.tool == tool:
                cell = failed if "failed" in found else incomplete
                (passed if found == {"passed"} else cell).append(check.family)
        yield f"| {tool}, on `{gpu_name}` | {' | '.join(map(', '.join, cells))} |\n"
