"""A whole run: refuses what cannot work before anything is written, then goes case by case."""

import hashlib
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from bench import __version__
from bench.devices.base import Device, host_memory_bytes
from bench.errors import MachineError, UsageError
from bench.families.chain.cases import Chain
from bench.families.softmax.cases import Case
from bench.families.softmax.inputs import TIMED_FIXTURE, fixture_input
from bench.families.softmax.layout import Layout
from bench.families.softmax.variants import select_variants
from bench.measure.case_files import AnyCase
from bench.measure.case_run import run_case
from bench.measure.chain_run import run_chain
from bench.measure.request import Request
from bench.records.folder import open_run
from bench.records.summary import Settings, Summary, new_run_id

# Input, output and `staged`'s temporary; then tile tables, statistics and stamps.
_DEVICE_BYTES_PER_ELEMENT = {"row": 13, "dag": 9}
_DEVICE_BYTES_PER_ROW = {"row": 8, "dag": 700}
# The float64 reference, its temporaries and each variant's output; then the traces.
_HOST_BYTES_PER_ELEMENT = 52
_HOST_BYTES_PER_ROW = {"row": 80, "dag": 2600}


def new_summary(device: Device, settings: Settings) -> Summary:
    environment = device.environment(settings)
    environment.versions |= {
        "launchbench": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    return Summary(
        run_id=new_run_id(),
        emulated=device.instruments is None,
        environment=environment,
        settings=settings,
        timing_cases={},
    )


def begin_summary(request: Request, device: Device) -> Summary:
    """A new run's summary, or the resumed run's if it would go on under the same conditions."""
    for case in request.cases:
        if isinstance(case, Case):
            require_room(case, device)
    hashes = {case.name: _case_hash(case, request.settings.seed) for case in request.cases}
    fresh = new_summary(device, msgspec.structs.replace(request.settings, cases=hashes))
    if request.resumed and (change := _first_change(request.resumed, fresh)):
        raise UsageError(f"Cannot resume {request.out}: {change}.")
    return request.resumed or fresh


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
                variants = select_variants(case.family, settings.variants, settings.peers)
                report = partial(on_stage, case.name)
                if isinstance(case, Chain):
                    result = run_chain(case, variants, device, settings, report)
                else:
                    layout = Layout(case, settings.seed)
                    result = run_case(layout, variants, device, settings, report)
                folder.add(result)


def require_room(case: Case, device: Device) -> None:
    on_device = case.elements * _DEVICE_BYTES_PER_ELEMENT[case.family]
    on_device += case.rows * _DEVICE_BYTES_PER_ROW[case.family]
    on_host = case.elements * _HOST_BYTES_PER_ELEMENT + case.rows * _HOST_BYTES_PER_ROW[case.family]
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


def _case_hash(case: AnyCase, seed: int) -> str:
    """Reads any input file, and so raises if that is unusable."""
    if not isinstance(case, Case):
        return hashlib.sha256(case.name.encode()).hexdigest()
    layout = Layout(case, seed)
    digest = hashlib.sha256(layout.sha256.encode())
    if case.input:
        digest.update(fixture_input(layout, TIMED_FIXTURE, seed).view(np.uint8).data)
    return digest.hexdigest()


def _first_change(stored: Summary, fresh: Summary) -> str | None:
    def conditions(summary: Summary) -> dict[str, object]:
        environment = msgspec.structs.asdict(summary.environment)
        versions = environment.pop("versions")
        settings = msgspec.structs.asdict(summary.settings)
        settings["cases"] = sorted(summary.settings.cases)
        return {"emulated": summary.emulated, **environment, **versions, **settings}

    before, now = conditions(stored), conditions(fresh)
    for key in before | now:
        if before.get(key) != now.get(key):
            return f"it began with {key} {before.get(key)}, not {now.get(key)}"
    for name, digest in stored.settings.cases.items():
        if fresh.settings.cases[name] != digest:
            return f"case {name} began with other row lengths or input. Give the same --case file"
    return None
