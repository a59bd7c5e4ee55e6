"""Works out from the options, and from the run being resumed, what to measure and where."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bench.contract.registry import named_case, require_known, select_variants
from bench.errors import UsageError
from bench.measure.case_files import select_cases, study_cases
from bench.model.variant import Case
from bench.records.folder import DEFAULT_PARENT, require_unused
from bench.records.summary import SUMMARY_FILE, Settings, Summary, read_summary


@dataclass(frozen=True)
class Request:
    cases: list[Case]
    settings: Settings
    out: Path | None
    resumed: Summary | None
    # Cases whose family has none of the variants named.
    left_out: list[str]


def resolve_request(
    selectors: Sequence[str],
    *,
    all_cases: bool,
    out: Path | None = None,
    resume: bool = False,
    **given: object,
) -> Request:
    """`given` holds fields of `Settings`, with None for those that the user left out."""
    cases = select_cases(selectors, study_cases() if all_cases else [])
    resumed = None
    if resume:
        out, resumed = run_to_resume(out)
        if resumed.sweeps:
            raise UsageError(
                f"{out} is a sweep. To resume it, give the same command with its --axis options."
            )
        cases = cases or [_named_case(name) for name in resumed.settings.cases]
    elif out:
        require_unused(out)
    settings = chosen_settings(resumed, given)

    require_known(settings.variants, cases)
    served = [case for case in cases if select_variants(case, settings.variants)]
    if not served:
        raise UsageError(
            f"No case given has a variant {' or '.join(settings.variants)}. "
            "`list` shows each variant's family."
        )
    left_out = [case.name for case in cases if case not in served]
    return Request(served, settings, out, resumed, left_out)


def run_to_resume(out: Path | None) -> tuple[Path, Summary]:
    out = out or _last_unfinished()
    return out, read_summary(out / SUMMARY_FILE)


def chosen_settings(resumed: Summary | None, given: Mapping[str, object]) -> Settings:
    chosen = {key: value for key, value in given.items() if value is not None}
    settings = msgspec.structs.replace(resumed.settings if resumed else Settings(), **chosen)
    require_one_call_if_cold(settings)
    settings.variants = sorted(set(settings.variants))
    return settings


def settings_of(**given: object) -> Settings:
    """Read the arguments of a Python call, which no command line has checked."""
    try:
        settings = msgspec.convert(given, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"Cannot measure: {error}.".replace("`$.", "`")) from None
    require_one_call_if_cold(settings)
    return settings


def require_one_call_if_cold(settings: Settings) -> None:
    if settings.cold and settings.batch not in (None, 1):
        raise UsageError("A cold run times single calls, since a batch would warm the cache.")


def _named_case(name: str) -> Case:
    if case := named_case(name):
        return case
    # A run stores no paths.
    raise UsageError(f"Case {name} came from a file. To resume, give the same --case again.")


def _last_unfinished() -> Path:
    files = DEFAULT_PARENT.glob(f"*/{SUMMARY_FILE}")
    for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
        with suppress(UsageError):
            if read_summary(file).unfinished:
                return file.parent
    raise UsageError(f"There is no unfinished run in {DEFAULT_PARENT}/. Give its folder as --out.")
