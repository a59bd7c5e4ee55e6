import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from bench.cli.opening import open_publication
from bench.cli.options import (
    CaseOption,
    JsonOption,
    OutputsOption,
    PeersOption,
    ResetOption,
    complete_variant,
)
from bench.cli.output import print_all, print_json, print_message
from bench.cli.saving import replace_file
from bench.errors import INTERRUPTED, CheckError, MachineError, UsageError
from bench.formatting import listed
from bench.publish.document import Note
from bench.records.files import RECORD_FILE
from bench.records.summary import MAX_SEED, encode_json

if TYPE_CHECKING:
    from bench.counters.collecting.collect import Collector
    from bench.counters.collecting.jobs import CaseJob, UserJob
    from bench.counters.readers.numerals import DecimalMark
    from bench.counters.record import Job, Record


class CacheControl(StrEnum):
    all = "all"
    none = "none"


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


def profile(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE.py:FUNCTION]...", help="Your own work, as for `compare`."),
    ] = None,
    case: CaseOption = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only this variant. Repeatable.", autocompletion=complete_variant
        ),
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Read ncu's output instead. Needs no GPU."),
    ] = None,
    device: Annotated[
        str, typer.Option("--device", metavar="N[,N...]", help="Each GPU runs one job at a time.")
    ] = "0",
    cache_control: Annotated[
        CacheControl, typer.Option(help="Which caches ncu flushes before each pass of a kernel.")
    ] = CacheControl.all,
    peers: PeersOption = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=MAX_SEED, help="For inputs.")] = 0,
    outputs: OutputsOption = None,
    reset: ResetOption = None,
    least_bytes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=2**60, help="The least that your work must move."),
    ] = None,
    timeout: Annotated[int, typer.Option(metavar="SECONDS", min=1, help="For each job.")] = 900,
    decimal: Annotated[
        Decimal | None, typer.Option(help="The file's decimal mark, where it leaves that open.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Every kernel and metric.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="For the record and its figures. Default: results/<run_id>, or none with --from.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Collect or read hardware counters, and explain them."""
    if bool(source) == bool(case or targets):
        raise UsageError("Give --case NAME or FILE.py:FUNCTION to profile, or else --from FILE.")
    if (variant and not case) or ((outputs or reset) and not targets):
        raise UsageError("--variant goes with --case; --outputs and --reset with FILE.py:FUNCTION.")
    if out:
        from bench.records.folder import require_unused

        require_unused(out)
    if source:
        record = _read(source, decimal, least_bytes)
        if out:
            _save(record, out)
    else:
        from bench.counters.collecting.jobs import UserJob, case_jobs
        from bench.user_code import Target, running_user_code

        for each in filter(None, [*(targets or []), outputs, reset]):
            Target.parse(each)
        jobs: list[CaseJob | UserJob] = []
        with running_user_code():
            jobs += case_jobs(case, variant or [], peers, seed) if case else []
        jobs += [UserJob(each, outputs, reset) for each in dict.fromkeys(targets or [])]
        record, out = _collect(jobs, _collector(device, cache_control, timeout), least_bytes, out)
    _show(record, details, as_json)
    if out:
        _draw(out)
    elif not as_json:
        print_message("--out DIR saves this record, with its figures.")
    if not source:
        _require_success(record)


def _read(source: Path, decimal: Decimal | None, least_bytes: int | None) -> "Record":
    from bench.counters.readers.reading import read_counters

    record = read_counters(source, cast("DecimalMark | None", decimal))
    for job in record.jobs:
        job.least_bytes = job.least_bytes or least_bytes
    return record


def _collector(device: str, cache_control: CacheControl, timeout: int) -> "Collector":
    from bench.counters.collecting.collect import Collector
    from bench.counters.ncu import Ncu
    from bench.devices.selection import require_real_gpu

    if not re.fullmatch(r"auto|cpu| *\d{1,4}( *, *\d{1,4})* *", device):
        raise UsageError(f"--device takes GPU numbers, as in 0 or 0,1, not '{device}'.")
    ncu = Ncu("Collecting counters", "--from reads output that you already have.")
    require_real_gpu(device, "profile")
    numbers = list(dict.fromkeys(map(int, re.findall(r"\d+", device)))) or [0]
    return Collector(ncu, numbers, cache_control.value, timeout)


def _collect(
    jobs: "Sequence[CaseJob | UserJob]",
    collector: "Collector",
    least_bytes: int | None,
    out: Path | None,
) -> "tuple[Record, Path]":
    from bench.counters.record import UNFINISHED
    from bench.records.folder import default_folder, holding

    record = collector.begin(jobs, least_bytes)
    folder = out or default_folder(record.run_id or "")

    def on_job(job: "Job") -> None:
        _save(record, folder)
        done = sum(each.status != UNFINISHED for each in record.jobs)
        print_message(f"[{done}/{len(jobs)}] {job.title}: {job.status}")

    with holding(folder, must_be_unused=True):
        try:
            collector.collect(jobs, record, folder, on_job)
        except KeyboardInterrupt:
            print_message(f"Interrupted. The jobs that ended are saved in {folder}")
            raise typer.Exit(INTERRUPTED) from None
        finally:
            # So that the same --out can be given again, if no job ended.
            if (runs := folder / "runs").is_dir() and not any(runs.iterdir()):
                runs.rmdir()
    return record, folder


def _save(record: "Record", folder: Path) -> None:
    replace_file(folder / RECORD_FILE, encode_json(record))


def _show(record: "Record", details: bool, as_json: bool) -> None:
    if as_json:
        print_json(record)
        return
    from bench.counters.views.tables import counter_blocks, counter_origin

    print_all([Note(counter_origin(record), "strong"), *counter_blocks(record, details), ""])


def _draw(folder: Path) -> None:
    from bench.publish.figures.folder import write_figures

    run = open_publication(folder)
    found, drawn = run.figures(), ""
    if found.drawings:
        write_figures(run.files, found, folder / "figures", replace_file)
        drawn = f", with {listed(each.name for each in found.drawings)} in figures/"
    left_out = [f"No figure of {line[0].lower()}{line[1:]}" for line in found.left_out]
    print_all([*left_out, f"Saved in {folder}{drawn}"], stderr=True, wrap=False)


def _require_success(record: "Record") -> None:
    from bench.counters.record import FAILED

    if failed := [job for job in record.jobs if job.status == FAILED]:
        message = f"Failed: {listed(job.title for job in failed)}. {failed[0].reason}"
        if all(job.bad_input for job in failed):
            raise UsageError(message)
        raise (MachineError if all(job.machine_lacks for job in failed) else CheckError)(message)
