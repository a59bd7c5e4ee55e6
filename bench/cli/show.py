import sys
from typing import Annotated

import typer

from bench.cli.options import DetailsOption, JsonOption, MarkdownOption, RunArgument
from bench.cli.output import print_all, print_json, print_markdown, print_message
from bench.errors import UsageError
from bench.formatting import listed
from bench.records.saved_run import SavedRun


def show(
    run: RunArgument,
    details: DetailsOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every figure as CSV.")] = False,
    markdown: MarkdownOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run's tables again."""
    if as_csv + markdown + as_json > 1:
        raise UsageError("Give only one of --csv, --markdown and --json.")
    saved = SavedRun(run)

    from bench.publish.cases.run_view import EMULATED_NOTICE, body, heading
    from bench.publish.cases.spreadsheet import write_csv

    summary = saved.summary
    if summary.emulated and (as_csv or as_json):
        print_message(EMULATED_NOTICE)
    if summary.unfinished and (as_csv or as_json):
        print_message(f"The run is unfinished: it lacks {listed(summary.unfinished)}.")
    if summary.failed_points and (as_csv or as_json):
        print_message(f"These points could not be measured: {listed(summary.failed_points)}.")
    if as_json:
        print_json(summary)
    elif as_csv:
        write_csv(summary, sys.stdout)
    else:
        (print_markdown if markdown else print_all)([heading(summary), *body(summary, details)])
    saved.require_unchanged_summary()
