"""A whole run: refuses what cannot work before anything is written, then goes case by case."""

import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from bench import __version__
from bench.contract.registry import families, family_of, select_variants
from bench.devices.base import Device, host_memory_bytes
from bench.errors import CheckError, MachineError
from bench.measure.case_run import run_case
from bench.measure.request import Request
from bench.measure.resuming import changed_conditions, changed_work, require_no_change
from bench.model.variant import Case
from bench.records.folder import CaseResult, open_run
from bench.records.summary import FORMAT_VERSION, Settings, Summary, new_run_id

# It is called with a case's name as each of its stages begins.
OnStage = Callable[[str, str], None]


def new_summary(device: Device, settings: Settings) -> Summary:
    environment = device.environment()
    if device.instruments:
        for family in families().values():
            environment.versions |= family.library_versions()
    environment.versions |= {
        "launchbench": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    return Summary(
        format_version=FORMAT_VERSION,
        run_id=new_run_id(),
        emulated=device.instruments is None,
        environment=environment,
        settings=settings,
        timing_cases={},
    )


def begin_summary(request: Request, device: Device) -> Summary:
    """Return a new run's summary, or the resumed run's if it can go on as it began."""
    settings = request.settings
    for case in request.cases:
        require_room(case, device)
    hashes = {case.name: checked_input(case, device, settings) for case in request.cases}
    fresh = new_summary(device, msgspec.structs.replace(settings, cases=hashes))
    if not (stored := request.resumed):
        return fresh
    require_no_change(request.out, changed_conditions(stored, fresh))
    for case in (case for case in request.cases if case.name in stored.cases):
        require_no_change(request.out, changed_work(stored, case, device))
    return stored


def checked_input(case: Case, device: Device, settings: Settings) -> str:
    """Refuse a case that cannot work, and return the hash of its shape and input."""
    problem = family_of(case).problem(case, settings.seed)
    problem.require_usable(device, select_variants(case, settings.variants, settings.peers))
    return problem.input_sha256()


def measure_cases(
    cases: Sequence[Case], device: Device, summary: Summary, on_stage: OnStage
) -> Iterator[CaseResult]:
    """Measure each case that `summary` lacks, once the caller has taken the one before it."""
    settings = summary.settings
    for case in (case for case in cases if case.name not in summary.cases):
        variants = select_variants(case, settings.variants, settings.peers)
        yield run_case(case, variants, device, settings, partial(on_stage, case.name))


def run_suite(
    summary: Summary, results: Iterable[CaseResult | None], out: Path, is_resumed: bool
) -> None:
    """Add each result to `summary` and to the folder. For None, only the summary has changed."""
    with open_run(out, summary, resume=is_resumed) as folder:
        for result in results:
            folder.add(*filter(None, [result]))


def require_success(summary: Summary, cases: Sequence[Case]) -> None:
    """Our own variants may all be skipped. A user's, of which none ran, must not seem to pass."""
    if failed := [name for name, record in summary.cases.items() if record.failed]:
        raise CheckError(
            f"Checks failed in {', '.join(failed)}. A variant that fails is not timed."
        )
    unchecked = (case for case in cases if summary.cases[case.name].only_floors_passed)
    if names := [case.name for case in unchecked if family_of(case).is_users]:
        raise MachineError(
            f"No variant of {', '.join(names)} could run on this machine, so nothing was checked."
        )


def require_room(case: Case, device: Device) -> None:
    on_device, on_host = family_of(case).memory_needed(case)
    if device.instruments is None:
        on_host += on_device
    for needed, available, where in (
        (on_device, device.memory.free_bytes(), "device memory"),
        (on_host, host_memory_bytes(), "host memory to be checked"),
    ):
        if needed > available:
            raise MachineError(
                f"Case {case.name} is too large: it needs about {needed / 2**30:,.1f} GiB of "
                f"{where}, and there is {available / 2**30:,.1f} GiB. Choose a smaller case."
            )
