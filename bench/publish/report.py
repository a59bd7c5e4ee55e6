"""The report on one or several runs: findings, figures, tables, environment and checks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from bench.errors import BenchError
from bench.publish.diff import view as diff_view
from bench.publish.diff.conclusion import conclusion, tally
from bench.publish.diff.judging import compare_runs
from bench.publish.document import Block, Fold, Heading, Items, Note, Picture, table
from bench.publish.figures.drawing import encode_all
from bench.publish.publication import Publication
from bench.publish.verify.view import conclusion_note, fault_blocks, verification_blocks
from bench.records.saved_run import SavedRun
from bench.records.verification import Verification


def report_blocks(runs: Sequence[Publication], records: Sequence[Verification]) -> Iterator[Block]:
    labels = _labels(runs)
    named = list(zip(labels, runs, records, strict=True))

    def heading(label: str, run: Publication) -> Block:
        return Heading(label, run.origin()) if len(runs) > 1 else ""

    yield Heading("Findings", level=2)
    for label, run, record in named:
        yield heading(label, run) or Note(run.origin(), "aside")
        if not record.passed:
            yield Note("This run fails verification. Do not quote it: see Checks.", "fault")
        yield conclusion_note(record)
        yield from run.findings()
    timed = ((label, run.files) for label, run, _ in named if isinstance(run.files, SavedRun))
    for (old_label, old), (new_label, new) in pairwise(timed):
        yield Heading(f"From {old_label} to {new_label}")
        yield from _comparison(old, new)

    yield Heading("Figures", level=2)
    for label, run, _ in named:
        yield heading(label, run)
        yield from _figures(run)

    yield Heading("Tables", level=2)
    for label, run, _ in named:
        yield heading(label, run)
        yield from run.tables()

    yield Heading("Environment", level=2)
    yield _environments(labels, runs)

    yield Heading("Checks", level=2)
    for label, run, record in named:
        yield heading(label, run)
        yield from fault_blocks(record)
        yield from verification_blocks(record)
        yield conclusion_note(record)


def _labels(runs: Sequence[Publication]) -> list[str]:
    names = [run.files.name for run in runs]
    return [
        name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, start=1)
    ]


def _comparison(old: SavedRun, new: SavedRun) -> Iterator[Block]:
    try:
        diff = compare_runs(old, new)
    except BenchError:
        yield "They cannot be compared: they have no timing in common, or one's files are damaged."
        return
    yield from (*conclusion(diff), *tally(diff))
    yield Fold("What changed", list(diff_view.particulars(diff)))


def _figures(run: Publication) -> Iterator[Block]:
    try:
        found = run.figures()
    except BenchError:
        yield Note("Nothing is drawn from files that fail their checks.", "fault")
        return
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
    return (
        table(["<condition", *(f"<{label}" for label in labels)], rows) if rows else "Not recorded."
    )
