import shlex
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from bench.cli.options import (
    AllOption,
    AxisOption,
    CaseOption,
    ColdOption,
    DetailsOption,
    DeviceOption,
    JsonOption,
    PeersOption,
    RoundsOption,
    RunFolderOption,
    VariantOption,
    require_cases,
)
from bench.cli.output import print_all, print_left_out
from bench.errors import UsageError
from bench.records.summary import MAX_REPEATS, MAX_SEED


class Traces(StrEnum):
    small = "small"
    all = "all"
    none = "none"


def run(
    case: CaseOption = None,
    all_cases: AllOption = False,
    axis: AxisOption = None,
    variant: VariantOption = None,
    device: DeviceOption = "auto",
    rounds: RoundsOption = None,
    batch: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=MAX_REPEATS,
            help="Default: 32 calls, or fewer of a slow variant.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=MAX_SEED, help="For inputs, layouts and order. Default: 0."
        ),
    ] = None,
    cold: ColdOption = False,
    traces: Annotated[
        Traces | None, typer.Option(help="Which traces to save. Default: only small ones.")
    ] = None,
    keep_arrays: Annotated[
        bool, typer.Option("--keep-arrays", help="Save the input and each variant's output.")
    ] = False,
    peers: PeersOption = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the run in --out, or the last unfinished one.")
    ] = False,
    out: RunFolderOption = None,
    details: DetailsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Prove variants right, time them, and write a run folder."""
    require_cases(case, all_cases or resume)
    given: dict[str, object] = {
        "variants": variant,
        "rounds": rounds,
        "batch": batch,
        "seed": seed,
        "traces": traces and traces.value,
        "keep_arrays": keep_arrays or None,
        "peers": peers or None,
        "cold": cold or None,
    }
    if axis:
        from bench.cli.sweeping import SweepCommand

        if all_cases or not case or not all(".py:" in each for each in case):
            raise UsageError(
                "--axis passes its values to your own function, so every case must be given as "
                "--case FILE.py:FUNCTION. The other cases have their sizes in their names."
            )
        SweepCommand(case, axis, given, out, resume, as_json, details).run_workloads(device)
        return

    from bench.measure.request import resolve_request

    request = resolve_request(case or [], all_cases=all_cases, out=out, resume=resume, **given)

    from bench.cli.running import run_and_show
    from bench.devices.selection import open_device
    from bench.measure.suite import begin_summary, measure_cases, require_success
    from bench.records.folder import default_folder
    from bench.user_code import running_user_code

    if device == "auto" and request.resumed and request.resumed.emulated:
        device = "cpu"
    opened = open_device(device, request.settings.seed)
    with running_user_code():
        summary = begin_summary(request, opened)
    folder = request.out or default_folder(summary.run_id)
    print_left_out(request.left_out)
    results = partial(measure_cases, request.cases, opened, summary)
    run_and_show(summary, results, folder, is_resumed=resume, as_json=as_json, details=details)
    require_success(summary, request.cases)
    if not as_json:
        print_all(_next_steps(shlex.quote(str(folder))), wrap=False)


def _next_steps(folder: str) -> list[str]:
    return [
        "To see every metric, to draw the run, or to find other cases, try:",
        f"  python -m bench show --details {folder}",
        f"  python -m bench figures {folder}",
        "  python -m bench list",
    ]
