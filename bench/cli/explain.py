from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import JsonOption, MarkdownOption
from bench.cli.output import print_all, print_json, print_markdown, print_message
from bench.errors import UsageError
from bench.publish.document import Note
from bench.records.file_kinds import TIMELINES, head_of


def explain(
    trace: Annotated[
        Path,
        typer.Argument(
            help="An Nsight Systems report or SQLite export, or a PyTorch profiler trace."
        ),
    ],
    costs: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Take launch costs from this run, made on your GPU."),
    ] = None,
    top: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="Lines in each ranked table.")
    ] = 10,
    per_process: Annotated[
        bool, typer.Option("--per-process", help="Print every table for each process too.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with a timeline.")
    ] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read a program's profile, and say what graphs would buy it."""
    if as_markdown and as_json:
        raise UsageError("Give --markdown or --json, not both.")
    head_of(trace, TIMELINES)

    from bench.cli.saving import replace_file, require_no_input, require_replaceable
    from bench.explain import analysis
    from bench.explain.costs import load_costs
    from bench.explain.readers.opening import open_profile
    from bench.explain.tables import explanation_blocks

    if html:
        require_no_input(html, [trace, *filter(None, [costs])])
        require_replaceable(html, "page")
    measured = load_costs(costs)
    timeline = open_profile(trace)
    # A name that is not UTF-8 is legal on disk, and not in JSON.
    name = trace.name.encode(errors="replace").decode()
    found, gaps = analysis.explain(timeline, name, measured, top)
    if html:
        from bench.explain.timeline_figure import timeline_picture
        from bench.publish.render.html import to_html

        blocks = explanation_blocks(found, [timeline_picture(timeline, gaps, found)])
        replace_file(html, to_html(f"launchbench: {name}", blocks))
        print_message(f"Saved in {html}")
    if as_json:
        print_json(found)
    elif as_markdown:
        print_markdown(explanation_blocks(found))
    else:
        print_all(explanation_blocks(found, narrow=True, per_process=per_process))
        # Again, since its start has scrolled away.
        print_all(["", Note(found.verdict, "strong")])
