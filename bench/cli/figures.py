from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import JsonOption
from bench.cli.output import print_all, print_json
from bench.errors import UsageError


class TraceMode(StrEnum):
    graph = "graph"
    stream = "stream"


def figures(
    run: Annotated[
        Path | None,
        typer.Argument(
            help="A run folder or a summary file. Default: the published twelve-case runs."
        ),
    ] = None,
    case: Annotated[
        list[str] | None,
        typer.Option("--case", metavar="CASE", help="Only this case, or this glob. Repeatable."),
    ] = None,
    mode: Annotated[
        TraceMode, typer.Option(help="Which launch the task timelines show.")
    ] = TraceMode.graph,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: figures/<the run's name>.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a run as PNG and SVG, and export its traces for Perfetto."""
    from bench.cli.opening import open_publication
    from bench.cli.saving import replace_file, require_no_input
    from bench.records.provenance import PROVENANCE_FILE, default_figure_folder
    from bench.records.saved_run import published_folders

    if case and not (run and out):
        raise UsageError("--case needs a run, and an --out folder apart from its full set.")
    # The wide suites would be megabytes of pictures in every clone.
    paths = (
        [run] if run else [each for each in published_folders() if not each.name.endswith("-wide")]
    )
    runs = list(map(open_publication, paths))
    names = [each.files.name for each in runs]
    folders = [
        default_figure_folder(name) if not out else out if run else out / name for name in names
    ]
    for each, folder in zip(runs, folders, strict=True):
        require_no_input(folder / PROVENANCE_FILE, [each.files.summary_path])

    from bench.formatting import counted
    from bench.publish.document import Block, Heading, Items, Note
    from bench.publish.figures.folder import PERFETTO_FOLDER, write_figures

    written = {}
    for each, folder in zip(runs, folders, strict=True):
        found = each.figures(case or [], mode.value)
        drawn = written[str(folder)] = write_figures(each.files, found, folder, replace_file)
        lines = [f"{figure.name}.png, .svg" for figure in drawn.figures]
        if drawn.chrome_traces:
            traces = counted(len(drawn.chrome_traces), "trace")
            lines.append(f"{PERFETTO_FOLDER}/: {traces} to open in Perfetto")
        heading = Heading(str(folder), counted(len(drawn.figures), "figure"))
        left_out: list[Block] = (
            [Heading("Left out"), Items(drawn.left_out)] if drawn.left_out else []
        )
        warnings = [Note(sentence, "warning") for sentence in each.disturbances()]
        print_all([heading, Items(lines), *left_out, *warnings], stderr=as_json)
    if as_json:
        print_json(written)
