import sys
from typing import Annotated

import typer

from bench.cli.options import JsonOption, RunArgument
from bench.cli.output import print_all, print_json, print_message
from bench.errors import UsageError
from bench.records.saved_run import SavedRun


def show(
    run: RunArgument,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add every metric, intervals, set-up times and resources."),
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every figure as CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run's tables again."""
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")
    saved = SavedRun(run)

    from bench.formatting import listed
    from bench.publish.run_view import EMULATED_NOTICE, body, heading
    from bench.publish.spreadsheet import write_csv

    summary = saved.summary
    if summary.emulated and (as_csv or as_json):
        print_message(EMULATED_NOTICE)
    if summary.unfinished and (as_csv or as_json):
        print_message(f"The run is unfinished: it lacks {listed(summary.unfinished)}.")
    if as_json:
        print_json(summary)
    elif as_csv:
        write_csv(summary, sys.stdout)
    else:
        print_all([heading(summary), *body(summary, details)])
    saved.require_unchanged_summary()
