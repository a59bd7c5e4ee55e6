import re
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import JsonOption, MarkdownOption
from bench.cli.output import print_all, print_json, print_markdown, print_message
from bench.errors import UsageError
from bench.publish.document import Note
from bench.records.file_kinds import TIMELINES, head_of

_USUAL_TOP = 10
_TIME = re.compile(r"\s*(\d{1,12}(?:\.\d*)?|\.\d+)\s*([nuµμm]?)s\s*")
_NANOSECONDS = {"n": 1, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}


def explain(
    profile: Annotated[
        Path,
        typer.Argument(
            help="An Nsight Systems report or SQLite export, a PyTorch profiler trace, or a "
            "folder with one for each rank."
        ),
    ],
    after: Annotated[
        Path | None, typer.Argument(help="A profile made after a change, to set beside the first.")
    ] = None,
    step_time: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A step's time without the profiler, such as 1.2ms."),
    ] = None,
    range_name: Annotated[
        str | None,
        typer.Option("--range", metavar="NAME", help="Only the work in these ranges, each a step."),
    ] = None,
    skip_first: Annotated[
        int, typer.Option(metavar="N", min=0, help="Leave out so many steps, and all before them.")
    ] = 0,
    step_kernels: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=10**9, help="The kernels in a step that is not marked."
        ),
    ] = None,
    costs: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Take launch costs from this run, made on your GPU."),
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Print every step and table.")] = False,
    top: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=100_000, help="Lines in each ranked table. Default: 10."
        ),
    ] = None,
    per_process: Annotated[
        bool, typer.Option("--per-process", help="Print every table for each process too.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with a timeline.")
    ] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read a program's profile, and say what graphs, fusion or a persistent kernel would buy it."""
    if as_markdown and as_json:
        raise UsageError("Give --markdown or --json, not both.")
    if after and step_time:
        raise UsageError(
            "--step-time goes with one profile. Two are compared as they were profiled."
        )
    step_time_ns = None if step_time is None else _nanoseconds(step_time)
    paths = [profile, after] if after else [profile]
    for path in paths:
        if not path.is_dir():
            head_of(path, TIMELINES)

    from bench.cli.saving import replace_file, require_no_input, require_replaceable
    from bench.explain.analysis import explanation
    from bench.explain.analysis.changes import compare
    from bench.explain.analysis.costs import load_costs
    from bench.explain.readers.opening import open_profile
    from bench.explain.readers.ranks import open_ranks
    from bench.explain.results import Comparison
    from bench.explain.views.change_tables import change_blocks
    from bench.explain.views.full_report import full_report
    from bench.explain.views.tables import first_that_fits, overview_blocks

    if html:
        require_no_input(html, [*paths, *filter(None, [costs])])
        require_replaceable(html, "page")
    rows = top or _USUAL_TOP
    request = explanation.Request(
        load_costs(costs), rows, range_name, skip_first, step_kernels, step_time_ns
    )
    timelines = [
        (_name(path, paths), open_ranks(path) if path.is_dir() else open_profile(path))
        for path in paths
    ]
    comparison = None
    if after:
        change, sides = compare(timelines, request)
        comparison = Comparison(change, sides[0].found, sides[1].found)
    else:
        sides = [explanation.explain(timeline, name, request) for name, timeline in timelines]

    if html:
        from bench.publish.render.html import to_html

        title = f"launchbench: {' and '.join(name for name, _ in timelines)}"
        replace_file(html, to_html(title, full_report(sides, comparison, rows, draws=True)))
        print_message(f"Saved in {html}")
    if as_json:
        print_json(comparison or sides[0].found)
    elif as_markdown:
        print_markdown(full_report(sides, comparison, rows))
    elif details or per_process or (top and not comparison):
        print_all(full_report(sides, comparison, rows, narrow=True, per_process=per_process))
        if not comparison:
            # Again, since its start has scrolled away.
            print_all(["", Note(sides[0].found.verdict, "strong")])
    elif comparison:
        lengths = [top] if top else range(rows, -1, -1)
        print_all(first_that_fits(change_blocks(comparison, each) for each in lengths))
    else:
        print_all(overview_blocks(sides[0].found))


def _nanoseconds(time: str) -> int:
    found = _TIME.fullmatch(time)
    if not (found and (nanoseconds := round(float(found[1]) * _NANOSECONDS[found[2]]))):
        raise UsageError(
            f"--step-time takes a time with its unit, such as 640us or 1.2ms, not '{time}'."
        )
    return nanoseconds


def _name(path: Path, paths: list[Path]) -> str:
    """Name a profile by its file, and by its folder too if both files are called the same."""
    from bench.explain.readers.opening import file_name

    whole = path.absolute()
    is_shared = len({each.absolute().name for each in paths}) < len(paths)
    return f"{file_name(whole.parent)}/{file_name(whole)}" if is_shared else file_name(whole)
