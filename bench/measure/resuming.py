"""What keeps a run from being resumed. Its finished cases must be what today's would be."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import asdict

from bench.contract.registry import select_variants
from bench.devices.base import Device
from bench.devices.sources import sources_of
from bench.errors import UsageError
from bench.measure.case_run import CaseRun
from bench.model.variant import Case
from bench.records.summary import Summary


def require_no_change(out: Path | None, changes: Iterator[str]) -> None:
    if change := next(changes, None):
        raise UsageError(f"Cannot resume {out}: {change}.")


def changed_conditions(stored: Summary, fresh: Summary) -> Iterator[str]:
    before, now = _conditions(stored), _conditions(fresh)
    for key in before | now:
        if before.get(key) != now.get(key):
            yield f"it began with {key} {before.get(key)}, not {now.get(key)}"
    for name, digest in stored.settings.cases.items():
        if fresh.settings.cases.get(name) != digest:
            yield f"case {name} began with another shape or input. Give the same --case file"


def changed_work(stored: Summary, case: Case, device: Device) -> Iterator[str]:
    """Plans a finished case again, as far as that needs no launch."""
    settings, before = stored.settings, stored.cases[case.name]
    run = CaseRun(case, device, settings)
    planned = run.plan(select_variants(case, settings.variants, settings.peers))
    now = run.result.record
    if list(before.roles) != list(now.roles):
        yield f"the variants of {case.name} have changed"
    for name, sources in before.sources.items():
        today = sources_of(planned[name].plan, device.kernels) if name in planned else sources
        for source in (each for each in sources if each not in today):
            yield f"{source.file}, a file that it includes or its options have changed"
    for name, compiler in before.compilers.items():
        if now.compilers.get(name, compiler) != compiler:
            yield f"{name} in {case.name} was built by {compiler}, not {now.compilers[name]}"
    for name in before.plan_sha256 | now.plan_sha256:
        if before.plan_sha256.get(name) != now.plan_sha256.get(name):
            yield f"the launches of {name} in {case.name}, or their arguments, have changed"
    for name in before.sources.keys() & planned.keys():
        if (name in before.allows_races) != planned[name].plan.allows_races:
            yield f"allow_races of {name} in {case.name} has changed"
    if before.check_sha256 != run.problem.check_sha256(run.timed_input):
        yield f"the arrays, the reference or a tolerance of {case.name} have changed"


def _conditions(summary: Summary) -> dict[str, object]:
    environment = asdict(summary.environment)
    versions = environment.pop("versions")
    del environment["kernel_sha256"]  # it grows with each case
    return {
        "format": summary.format_version,
        "emulated": summary.emulated,
        **environment,
        **versions,
        **asdict(summary.settings),
        "cases": sorted(summary.settings.cases),
    }
