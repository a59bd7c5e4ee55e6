from pathlib import Path
from typing import Annotated

import typer

from bench.cli.opening import open_publication
from bench.cli.options import JsonOption, LabelOption
from bench.cli.output import print_json, print_message
from bench.cli.saving import replace_file, require_no_input, require_replaceable
from bench.errors import CheckError
from bench.formatting import listed


def report(
    runs: Annotated[
        list[Path], typer.Argument(help="Run folders or summary files, the oldest first.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
    label: LabelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page about one or several runs."""
    saved = [open_publication(run) for run in runs]
    inputs = [run.files.summary_path for run in saved]
    require_no_input(out, inputs)
    require_replaceable(out, "report")

    from bench.publish.cases.side_by_side import run_labels
    from bench.publish.render.html import to_html
    from bench.publish.report.page import report_blocks

    labels = run_labels([run.files.name for run in saved], label or [])
    records = [run.verification() for run in saved]
    title = f"launchbench: {listed(labels)}"
    replace_file(out, to_html(title, report_blocks(saved, records, labels)))
    print_message(f"Saved in {out}")
    if as_json:
        passed = all(record.passed for record in records)
        verified = all(record.verified for record in records)
        print_json({"report": str(out), "passed": passed, "verified": verified})
    for path, record in zip(runs, records, strict=True):
        if record.faults:
            raise CheckError(
                f"In {path}: {record.faults[0]}\nThe page's Checks section has every fault."
            )
