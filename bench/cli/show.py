import sys
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import JsonOption
from bench.cli.output import print_all, print_json
from bench.errors import UsageError
from bench.records.summary import read_summary


def show(
    run: Annotated[Path, typer.Argument(help="A run folder or a summary file.")],
    details: Annotated[
        bool,
        typer.Option("--details", help="Add every metric, intervals, set-up times and resources."),
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every figure as CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run's tables again."""
    from bench.publish.spreadsheet import write_csv
    from bench.publish.terminal import EMULATED_NOTICE, body, heading

    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")
    summary = read_summary(run)
    if summary.emulated and (as_csv or as_json):
        print(EMULATED_NOTICE, file=sys.stderr)
    if as_json:
        print_json(summary)
    elif as_csv:
        write_csv(summary, sys.stdout)
    else:
        print_all([heading(summary), *body(summary, details)])
