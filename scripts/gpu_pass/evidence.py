"""Decides what archives may add to the record. It changes nothing in the checkout."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from bench.cli.opening import open_publication
from bench.errors import CheckError, UsageError
from bench.paths import RESULTS
from bench.records.saved_files import REFERENCE
from bench.records.summary import Environment, read_versioned
from gpu_pass.archive import Contents, kernel_hashes, kernels_of, unpack
from gpu_pass.check_record import (
    CHECKS,
    CheckResult,
    current_checks,
    failures_against,
    recorded_checks,
)
from gpu_pass.commands import Step
from gpu_pass.steps import BY_NAME, GPU_NAME_FILE, PREPARE, STEPS


@dataclass
class Evidence:
    gpu: str
    # The GPU's name in results/.
    name: str
    # Those in the record, brought up to date by the archives.
    checks: dict[str, CheckResult]
    # Run folders and JSON files, by their place in results/ after the GPU's name.
    paths: dict[str, Path] = field(default_factory=dict)
    # What the archives hold that is not taken, and why.
    refusals: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Pass:
    archive: Path
    folder: Path
    contents: Contents

    def ran_our_kernels(self, step: Step) -> bool:
        ours, theirs = kernel_hashes(), self.contents.kernel_sha256
        return kernels_of(step.family, theirs) == kernels_of(step.family, ours)


class _Measured(Struct):
    environment: Environment


def checked_evidence(
    archives: Sequence[Path], left_out: Collection[str], given_name: str | None, scratch: Path
) -> Evidence:
    passes = [_opened(archive, scratch / str(at)) for at, archive in enumerate(archives)]
    if len(gpus := sorted(set(map(_gpu_of_pass, passes)))) > 1:
        raise CheckError(f"The archives come from different GPUs: {gpus}. Record each by itself.")
    name = record_name(gpus[0], given_name)
    new = [result for each in passes for result in _check_results(each)]
    found = Evidence(gpus[0], name, current_checks([*recorded_checks(name).items(), *new]))
    for key in dict(new):
        if key not in found.checks:
            found.refusals.append(f"Check {key} ran other kernels than this checkout's.")
        elif (ending := found.checks[key].ending).status == "failed":
            found.refusals.append(f"Check {key} failed: it {ending}.")
    # Where two steps have the same place in results/, the later one is the fuller.
    for step in (each for each in STEPS if each.records and each.name not in left_out):
        if holding := [each for each in passes if step.name in each.contents.steps]:
            chosen = _latest(step, holding)
            try:
                found.paths |= _records_of(step, chosen, found)
            except (CheckError, UsageError) as cause:
                found.refusals.append(f"Step {step.name} of {chosen.archive} is not taken. {cause}")
    return found


def record_name(gpu: str, given: str | None) -> str:
    """`NVIDIA H100 80GB HBM3` is h100, and `NVIDIA GeForce RTX 4090` is rtx4090."""
    model = re.search(r"\b(rtx )?[a-z]*\d+[a-z]*", gpu.lower())
    name = given or (model[0].replace(" ", "") if model else "")
    if not re.fullmatch(r"[a-z][a-z0-9]{0,29}", name) or name == REFERENCE:
        raise UsageError(f"Give {gpu!r} a --name of small letters and digits, such as h100pcie.")
    for path in (*RESULTS.glob(name), *RESULTS.glob(f"{name}-*")):
        for earlier in path.iterdir() if path.name.endswith("-compare") else [path]:
            if (other := _gpu_of(earlier)) != gpu:
                raise UsageError(
                    f"results/{path.name} is of {other!r}, not of {gpu!r}. Give another --name."
                )
    return name


def _opened(archive: Path, folder: Path) -> _Pass:
    contents = unpack(archive, folder)
    if unknown := contents.steps.keys() - {PREPARE, *BY_NAME}:
        raise UsageError(f"{archive} has a step {min(unknown)!r}, which this checkout lacks.")
    return _Pass(archive, folder, contents)


def _gpu_of_pass(given: _Pass) -> str:
    file = given.folder / PREPARE / GPU_NAME_FILE
    if not (gpu := file.is_file() and file.read_text("utf-8", errors="replace").strip()):
        raise CheckError(f"The pass of {given.archive} found no GPU. Its logs are in {PREPARE}/.")
    return gpu


def _check_results(given: _Pass) -> list[tuple[str, CheckResult]]:
    return [
        (key, CheckResult(ending, kernels_of(CHECKS[key].family, given.contents.kernel_sha256)))
        for step, outcome in given.contents.steps.items()
        for command, ending in outcome.commands.items()
        if (key := f"{step}/{command}") in CHECKS
    ]


def _latest(step: Step, holding: list[_Pass]) -> _Pass:
    """The last pass in which the step came to its end on this checkout's kernels, if any did."""

    def rank(given: _Pass) -> tuple[bool, bool]:
        return given.ran_our_kernels(step), given.contents.steps[step.name].status != "unfinished"

    return max(reversed(holding), key=rank)


def _records_of(step: Step, given: _Pass, found: Evidence) -> dict[str, Path]:
    for command, ending in given.contents.steps[step.name].commands.items():
        if ending.status != "passed":
            raise CheckError(f"It {ending}: see {step.name}/{command}.log in the archive.")
    if not given.ran_our_kernels(step):
        raise CheckError("It ran other kernels than this checkout's.")
    if failures := failures_against(step.family, found.checks):
        raise CheckError(f"A fault was found by {', '.join(failures)}.")
    folder = given.folder / step.name
    for source in step.records:
        if (gpu := _require_sound(folder / source, f"{step.name}/{source}")) != found.gpu:
            raise CheckError(f"It was measured on {gpu!r}, and the pass on {found.gpu!r}.")
    return {suffix: folder / source for source, suffix in step.records.items()}


def _require_sound(path: Path, label: str) -> str:
    """Returns the name of the GPU that it was measured on."""
    if not path.exists():
        raise CheckError(f"{label} is missing.")
    if path.is_dir():
        verification = open_publication(path).verification()
        faults = [*verification.faults, *verification.shortfalls]
        if verification.kernels_changed:
            faults.append("It was made with other kernels than this checkout's.")
        if faults:
            raise CheckError(f"{label} fails verification. {faults[0]}")
    if not (gpu := _gpu_of(path)):
        raise CheckError(f"{label} was not measured on a GPU.")
    return gpu


def _gpu_of(path: Path) -> str | None:
    if path.is_dir():
        return open_publication(path).conditions().get("gpu")
    return read_versioned(path, _Measured, "a measurement").environment.gpu
