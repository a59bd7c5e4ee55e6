import re
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import JsonOption, MarkdownOption
from bench.cli.output import print_all, print_json, print_markdown
from bench.errors import CheckError, UsageError, unknown
from bench.publish.diff.record import HOST_THRESHOLD
from bench.records.saved_run import SavedRun
from bench.records.summary import METRICS, REGRESSION_THRESHOLD


def diff(
    old: Annotated[Path, typer.Argument(help="The baseline: a run folder or a summary file.")],
    new: Annotated[Path, typer.Argument(help="The run to judge.")],
    metric: Annotated[
        str | None,
        typer.Option(
            "--metric",
            metavar="NAME",
            help="Judge this metric alone. Default: the GPU's time and the host's.",
        ),
    ] = None,
    threshold: Annotated[
        str,
        typer.Option(metavar="PERCENT", help="How much slower the GPU's time or --metric may be."),
    ] = f"{REGRESSION_THRESHOLD:.0%}",
    host_threshold: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="How much slower the host's time for a call may be. "
            f"Default: {HOST_THRESHOLD:.0%}, or --threshold if that is wider.",
        ),
    ] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare two runs. Exits 1 if something became slower, is missing or cannot be compared."""
    if as_markdown and as_json:
        raise UsageError("Give --markdown or --json, not both.")
    if metric is not None and metric not in METRICS:
        raise unknown("metric", metric, METRICS, f"The metrics are {', '.join(METRICS)}.")
    if metric is not None and host_threshold is not None:
        raise UsageError("--metric judges one metric, by --threshold. Leave out --host-threshold.")
    share = _share("--threshold", threshold)
    host_share = None if host_threshold is None else _share("--host-threshold", host_threshold)

    before, after = SavedRun(old), SavedRun(new)

    from bench.publish.diff.judging import compare_runs
    from bench.publish.diff.view import for_page, for_terminal

    found = compare_runs(before, after, metric, share, host_share)
    if as_json:
        print_json(found)
    elif as_markdown:
        print_markdown(for_page(found, before.summary, after.summary))
    else:
        print_all(for_terminal(found, before.summary, after.summary))
    if not found.passed:
        raise typer.Exit(CheckError.exit_code)


def _share(option: str, threshold: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,6}(?:[.,]\d*)?|\.\d+)\s*(%?)\s*", threshold)
    if not match:
        raise UsageError(f"{option} takes a percentage, such as 5%, not '{threshold}'.")
    percent = float(match[1].replace(",", "."))
    if 0 < percent < 1 and not match[2]:
        raise UsageError(
            f"{option} {match[1]} is ambiguous. Write {percent * 100:g}% or {percent:g}%."
        )
    return percent / 100
