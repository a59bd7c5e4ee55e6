from pathlib import Path
from typing import Annotated

import typer

from bench.cli.opening import open_publication
from bench.cli.options import JsonOption, RunArgument
from bench.cli.output import print_all, print_json, print_message
from bench.cli.saving import replace_file, require_no_input, require_replaceable
from bench.errors import CheckError, UsageError
from bench.publish.document import Note
from bench.records.saved_files import read_main_file
from bench.records.summary import encode_json


def verify(
    run: RunArgument,
    article: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also check the bound values in this Markdown file."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Rewrite the article's bound values from the run.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Say in words what each bound ratio means.")
    ] = False,
    figures: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            help="A folder that `figures` wrote. Default: figures/<run>, and the article's.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the record.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Recompute a run, and check an article's numbers."""
    if update and not article:
        raise UsageError("--update rewrites an article. Name it with --article.")
    read_main_file(run)  # a missing run is refused before the slow imports

    from bench.cli.article_update import updated
    from bench.publish.article.bound import BoundValues, CitedRuns
    from bench.publish.article.scan import Article
    from bench.publish.verify import audit
    from bench.publish.verify.article import verify_article
    from bench.publish.verify.figures import verify_figures
    from bench.publish.verify.view import (
        conclusion_note,
        fault_blocks,
        meaning_blocks,
        unbound_blocks,
        verification_blocks,
    )

    opened = open_publication(run)
    runs = CitedRuns(opened.files)
    bound = BoundValues(Article(article), runs) if article else None
    inputs = [*(each.summary_path for each in runs.all), *filter(None, [article])]
    if out:
        require_no_input(out, inputs)
        require_replaceable(out, "verification")
    record = opened.verification()
    audit.verify_cited_runs(record, runs)
    evidence_holds = bool(record.passed)
    verify_figures(record, runs, figures or [], bound.article if bound else None)
    if bound:
        verify_article(record, updated(bound, runs, evidence_holds) if update else bound, runs)

    if out:
        replace_file(out, encode_json(record))
        print_message(f"Saved the record in {out}")
    if as_json:
        print_json(record)
    else:
        # The shortfalls come first too, so that nobody reads the table as a whole verification.
        print_all([Note(line, "warning") for line in record.shortfalls])
        print_all([Note(opened.origin(), "strong"), "", *verification_blocks(record), ""])
        # Unwrapped, so that bindings and paths can be copied.
        print_all(meaning_blocks(record) if details else [], wrap=False)
        print_all([*unbound_blocks(record), *fault_blocks(record)], wrap=False)
    if not record.passed:
        raise CheckError(record.conclusion)
    if not as_json:
        print_all([conclusion_note(record)])
