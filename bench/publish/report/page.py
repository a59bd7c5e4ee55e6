"""The report on one or several runs: findings, figures, tables, environment and checks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from bench.errors import BenchError, CheckError, UsageError
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.diff import view as diff_view
from bench.publish.diff.conclusion import conclusion, tally
from bench.publish.diff.judging import compare_runs
from bench.publish.document import Block, Fold, Heading, Items, Note, Picture, Words, table
from bench.publish.figures.catalogue import MAX_RUNS, overlaid_figures
from bench.publish.figures.drawing import encode_all
from bench.publish.publication import FigureSet, Publication
from bench.publish.report.tables import case_tables, headlines
from bench.publish.verify.view import conclusion_note, fault_blocks, verification_blocks
from bench.records.saved_run import SavedRun
from bench.records.verification import Verification


def report_blocks(
    runs: Sequence[Publication], records: Sequence[Verification], labels: Sequence[str]
) -> Iterator[Block]:
    named = list(zip(labels, runs, records, strict=True))
    timed = [LabelledRun(at, run.files) for at, run, _ in named if isinstance(run.files, SavedRun)]

    def heading(label: str, run: Publication) -> Block:
        return Heading(label, run.origin()) if len(runs) > 1 else ""

    yield Heading("Findings", level=2)
    for label, run, record in named:
        yield heading(label, run) or Note(run.origin(), "aside")
        if not record.passed:
            yield Note("This run fails verification. Do not quote it: see Checks.", "fault")
        yield conclusion_note(record)
        yield from run.findings()
    if found := list(headlines(timed)):
        yield from (Heading("What wins") if len(runs) > 1 else "", *found)
    for (old_label, old), (new_label, new) in pairwise(timed):
        yield Heading(f"From {old_label} to {new_label}")
        yield from _comparison(old, new)

    yield Heading("Figures", level=2)
    yield from _figures(dict(zip(labels, runs, strict=True)))

    yield Heading("Tables", level=2)
    yield from case_tables(timed)
    for label, run, _ in named:
        if own := list(run.tables()):
            yield from (heading(label, run), *own)

    yield Heading("Environment", level=2)
    yield _environments(labels, runs)

    yield Heading("Checks", level=2)
    for label, run, record in named:
        yield heading(label, run)
        yield from fault_blocks(record)
        yield from verification_blocks(record)
        yield conclusion_note(record)


def _comparison(old: SavedRun, new: SavedRun) -> Iterator[Block]:
    try:
        diff = compare_runs(old, new)
    except CheckError:
        yield "They cannot be compared, because the files of one fail their checks."
        return
    except UsageError:
        yield "They have no timing in common."
        return
    yield from (*conclusion(diff), *tally(diff))
    # The timings that did not move are in the report's own tables.
    moved = [block for block in diff_view.particulars(diff) if not isinstance(block, Fold)]
    if moved:
        yield Fold("What changed", moved)


def _figures(runs: Mapping[str, Publication]) -> Iterator[Block]:
    """Yield the charts that the runs share, and then what only a run's own figures show."""
    own: dict[str, FigureSet] = {}
    for label, run in runs.items():
        try:
            own[label] = run.figures()
        except BenchError:
            yield Note(f"Nothing is drawn of {label}, whose files fail their checks.", "fault")
    shared = [
        LabelledRun(label, run.files)
        for label, run in runs.items()
        if isinstance(run.files, SavedRun)
        and label in own
        and any(drawing.can_overlay for drawing in own[label].drawings)
    ][-MAX_RUNS:]
    if len(shared) > 1:
        yield from _pictures(overlaid_figures(shared))
        for label, _ in shared:
            rest = [drawing for drawing in own[label].drawings if not drawing.can_overlay]
            own[label] = own[label]._replace(drawings=rest)
    for label, found in own.items():
        if pictures := list(_pictures(found)):
            yield from (Heading(label) if len(runs) > 1 else "", *pictures)


def _pictures(found: FigureSet) -> Iterator[Block]:
    for drawing, encoded in zip(found.drawings, encode_all(found.drawings, "svg"), strict=True):
        yield from (Picture(drawing.title, svg) for svg in encoded.values())
    if found.left_out:
        yield from (Heading("Left out", level=4), Items(found.left_out))


def _environments(labels: Sequence[str], runs: Sequence[Publication]) -> Block:
    found = [run.conditions() for run in runs]
    rows = [
        [key, *(diff_view.shown_condition(key, each.get(key)) for each in found)]
        for key in dict.fromkeys(key for each in found for key in each)
    ]
    return table(map(Words, ["condition", *labels]), rows) if rows else "Not recorded."
