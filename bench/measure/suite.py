"""A whole run: refuses what cannot work before anything is written, then goes case by case."""

import platform
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from bench import __version__
from bench.contract.registry import families, family_of, select_variants
from bench.devices.base import Device, host_memory_bytes
from bench.errors import CheckError, MachineError, UsageError
from bench.measure.case_run import run_case
from bench.measure.request import Request
from bench.measure.resuming import changed_conditions, changed_work
from bench.model.variant import Case
from bench.records.folder import open_run
from bench.records.summary import FORMAT_VERSION, Settings, Summary, new_run_id


def new_summary(device: Device, settings: Settings) -> Summary:
    environment = device.environment()
    for family in families().values() if device.instruments else ():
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
    """A new run's summary, or the resumed run's if it would go on under the same conditions."""
    settings, hashes = request.settings, {}
    for case in request.cases:
        require_room(case, device)
    for case in request.cases:
        problem = family_of(case).problem(case, settings.seed)
        problem.require_usable(device, select_variants(case, settings.variants, settings.peers))
        hashes[case.name] = problem.input_sha256()
    fresh = new_summary(device, msgspec.structs.replace(settings, cases=hashes))
    if not (stored := request.resumed):
        return fresh
    finished = (case for case in request.cases if case.name in stored.cases)
    changes = chain(
        changed_conditions(stored, fresh),
        chain.from_iterable(changed_work(stored, case, device) for case in finished),
    )
    if change := next(changes, None):
        raise UsageError(f"Cannot resume {request.out}: {change}.")
    return stored


def run_suite(
    request: Request,
    device: Device,
    summary: Summary,
    out: Path,
    on_stage: Callable[[str, str], None],
) -> None:
    """Adds each unfinished case to `summary` and to the folder."""
    settings = summary.settings
    with open_run(out, summary, resume=request.resumed is not None) as folder:
        for case in request.cases:
            if case.name not in summary.cases:
                variants = select_variants(case, settings.variants, settings.peers)
                report = partial(on_stage, case.name)
                folder.add(run_case(case, variants, device, settings, report))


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
