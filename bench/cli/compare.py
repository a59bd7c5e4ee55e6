from dataclasses import replace
from typing import Annotated

import typer

from bench.cli.hanging import never_hanging
from bench.cli.options import (
    AxisOption,
    ColdOption,
    DetailsOption,
    GpuOption,
    JsonOption,
    OutputsOption,
    ResetOption,
    RoundsOption,
    RunFolderOption,
)
from bench.cli.output import print_all, print_json, print_message
from bench.errors import CheckError, UsageError
from bench.records.summary import MAX_REPEATS


def compare(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py:FUNCTION...",
            help="A function that launches GPU work, or a dict of them. Several are set "
            "against the first.",
        ),
    ],
    axis: AxisOption = None,
    inputs: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="The arrays that get new values for each call. The copies into them are timed.",
        ),
    ] = None,
    outputs: OutputsOption = None,
    scratch: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Arrays that the functions write but need not agree on."
        ),
    ] = None,
    reset: ResetOption = None,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Run it even if some state cannot be restored.")
    ] = False,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="The right outputs, or a function that returns them. Default: the first's.",
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(metavar="X", help="The relative tolerance between outputs. Default: by type."),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(metavar="X", help="The absolute tolerance. Default: by the outputs' size."),
    ] = None,
    outputs_differ: Annotated[
        bool, typer.Option("--outputs-differ", help="The functions are meant to differ.")
    ] = False,
    device: GpuOption = "auto",
    rounds: RoundsOption = None,
    batch: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MAX_REPEATS, help="Default: 16 calls, or fewer of slow work."
        ),
    ] = None,
    cold: ColdOption = False,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Finish the sweep in --out, or the last unfinished one."),
    ] = False,
    out: RunFolderOption = None,
    details: DetailsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Time your own GPU work as stream launches and as a graph."""
    from bench.user_code import Target, running_user_code

    functions = list(dict.fromkeys(map(Target.parse, targets)))
    inputs_at, outputs_at, scratch_at, reset_at, reference_at = (
        Target.parse(each) if each else None
        for each in (inputs, outputs, scratch, reset, reference)
    )

    from bench.comparison.options import CheckOptions
    from bench.comparison.result import compare_works, mismatch_message
    from bench.comparison.targets import loaded_value, works_in_files
    from bench.devices.selection import open_real_gpu
    from bench.measure.request import settings_of
    from bench.records.folder import require_unused

    settings = settings_of(cold=cold, rounds=rounds, batch=batch)
    # The target stands in for the reference, which can be loaded only once the GPU is chosen.
    options = CheckOptions(reference_at, rtol, atol, outputs_differ, allow_changes)

    if axis:
        from bench.cli.sweeping import SweepCommand

        given = {"cold": cold or None, "rounds": rounds, "batch": batch}
        named = {
            "inputs": inputs_at,
            "outputs": outputs_at,
            "scratch": scratch_at,
            "reset": reset_at,
        }
        command = SweepCommand(targets, axis, given, out, resume, as_json, details)
        command.compare_callables(device, vars(options) | named)
        return
    if resume:
        raise UsageError("--resume finishes a sweep, so it needs the same --axis options.")
    if out:
        require_unused(out)
    # First, so that the user's file finds the chosen GPU current, and does not run without one.
    open_real_gpu(device, "compare")
    with running_user_code(), never_hanging(what="Your code, or one of its kernels,"):
        works = works_in_files(functions, outputs_at, reset_at)
        loaded = {"reference": reference_at, "inputs": inputs_at, "scratch": scratch_at}
        found = {key: loaded_value(key, target) for key, target in loaded.items() if target}
        result = compare_works(works, settings, replace(options, **found))
    if as_json:
        print_json(result.summary)
    else:
        print_all([*result.blocks(details), ""])
    print_message(f"Saved in {result.save(out)}")
    if result.mismatches:
        raise CheckError(mismatch_message(result))
