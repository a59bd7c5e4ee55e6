from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.opening import open_publication
from bench.cli.options import JsonOption, LabelOption
from bench.cli.output import print_all, print_json
from bench.cli.saving import replace_file, require_no_input
from bench.errors import UsageError
from bench.formatting import counted
from bench.publish.document import Block, Heading, Items, Note
from bench.publish.publication import Publication
from bench.records.provenance import PROVENANCE_FILE, Provenance, default_figure_folder
from bench.records.saved_run import SavedRun, published_folders

_LONGEST_FOLDER_NAME = 60


class TraceMode(StrEnum):
    graph = "graph"
    stream = "stream"


def figures(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Run folders or summary files. Several share their charts. "
            "Default: each of the published runs."
        ),
    ] = None,
    label: LabelOption = None,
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
    """Draw runs as PNG and SVG, and export a run's traces for Perfetto."""
    if case and not (runs and out):
        raise UsageError("--case needs a run, and an --out folder apart from its full set.")
    if label and len(runs or []) < 2:
        raise UsageError("--label tells runs apart in the same charts, so it needs several runs.")
    if runs:
        opened = list(map(open_publication, runs))
        names = [each.files.name for each in opened]
        name = "-vs-".join(names)[:_LONGEST_FOLDER_NAME] if len(runs) > 1 else names[0]
        folder = out or default_figure_folder(name)
        require_no_input(folder / PROVENANCE_FILE, [each.files.summary_path for each in opened])
        if len(runs) > 1:
            drawn = _draw_together(opened, label or [], case or [], folder, as_json)
        else:
            drawn = _draw_alone(opened[0], case or [], mode, folder, as_json)
        written = {str(folder): drawn}
    else:
        written = _draw_published(out or default_figure_folder(""), mode, as_json)
    if as_json:
        print_json(written)


def _draw_published(home: Path, mode: TraceMode, as_json: bool) -> dict[str, Provenance]:
    from bench.publish.figures.folder import INDEX_FILE, index_page, is_index_page

    # The wide suites would be megabytes of pictures in every clone.
    paths = [each for each in published_folders() if not each.name.endswith("-wide")]
    runs = {home / run.files.name: run for run in map(open_publication, paths)}
    for folder, run in runs.items():
        require_no_input(folder / PROVENANCE_FILE, [run.files.summary_path])
    written = {str(at): _draw_alone(run, [], mode, at, as_json) for at, run in runs.items()}
    index = home / INDEX_FILE
    if index.is_symlink() or (index.exists() and not (index.is_file() and is_index_page(index))):
        print_all([f"No index was written, because {index} is somebody else's."], stderr=as_json)
    else:
        replace_file(index, index_page([(written[str(at)], r.origin()) for at, r in runs.items()]))
        print_all([f"{index} shows every picture."], stderr=as_json)
    return written


def _draw_alone(
    run: Publication, cases: Sequence[str], mode: TraceMode, folder: Path, as_json: bool
) -> Provenance:
    from bench.publish.figures.folder import write_figures

    drawn = write_figures(run.files, run.figures(cases, mode.value), folder, replace_file)
    _print_drawn(folder, drawn, run.disturbances(), as_json)
    return drawn


def _draw_together(
    opened: Sequence[Publication],
    given_labels: Sequence[str],
    cases: Sequence[str],
    folder: Path,
    as_json: bool,
) -> Provenance:
    from bench.publish.cases.side_by_side import LabelledRun, run_labels
    from bench.publish.figures.catalogue import overlaid_figures
    from bench.publish.figures.folder import write_figures

    labels = run_labels([each.files.name for each in opened], given_labels)
    runs, warnings = [], []
    for label, each in zip(labels, opened, strict=True):
        if not isinstance(each.files, SavedRun):
            raise UsageError(f"{label} holds counters, which are drawn one record at a time.")
        runs.append(LabelledRun(label, each.files))
        warnings += [f"{label}: {sentence}" for sentence in each.disturbances()]
    drawn = write_figures(runs[0].run, overlaid_figures(runs, cases), folder, replace_file, runs)
    _print_drawn(folder, drawn, warnings, as_json)
    return drawn


def _print_drawn(folder: Path, drawn: Provenance, warnings: list[str], as_json: bool) -> None:
    from bench.publish.figures.folder import PERFETTO_FOLDER

    lines = [f"{figure.name}.png, .svg" for figure in drawn.figures]
    if drawn.chrome_traces:
        traces = counted(len(drawn.chrome_traces), "trace")
        lines.append(f"{PERFETTO_FOLDER}/: {traces} to open in Perfetto")
    heading = Heading(str(folder), counted(len(drawn.figures), "figure"))
    left_out: list[Block] = [Heading("Left out"), Items(drawn.left_out)] if drawn.left_out else []
    notes = [Note(sentence, "warning") for sentence in warnings]
    print_all([heading, Items(lines), *left_out, *notes], stderr=as_json)
