"""The report on one or several runs: findings, figures, tables, environment and checks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from bench.counters.reading import explained
from bench.counters.tables import counter_blocks, counter_findings
from bench.errors import BenchError
from bench.formatting import MISSING, judged, listed, microseconds
from bench.publish import run_view
from bench.publish.case_view import CaseView
from bench.publish.diff import view as diff_view
from bench.publish.diff.conclusion import conclusion, tally
from bench.publish.diff.conditions import conditions
from bench.publish.diff.judging import compare_runs
from bench.publish.document import Block, Fold, Heading, Items, Note, Picture, table
from bench.publish.family_views import views_of
from bench.publish.figures.catalogue import Catalogue
from bench.publish.figures.drawing import encode_all
from bench.publish.findings import cases_by_sampling_warning
from bench.publish.verify.view import conclusion_note, fault_blocks, verification_blocks
from bench.records.saved_run import SavedRun
from bench.records.summary import Summary
from bench.records.verification import Verification

_HEADLINE_KEY = Note(
    "Each line is about the variant with the least median GPU time: its speed-up over the "
    "baseline, and what a graph gains for one call of it and a sync. ?: undecided. *: Python "
    "submits its stream mode.",
    "aside",
)


def report_blocks(runs: Sequence[SavedRun], records: Sequence[Verification]) -> Iterator[Block]:
    labels = _labels(runs)
    named = list(zip(labels, runs, records, strict=True))
    counters = {
        run.summary_path: explained(run.counters, run.summary_path) for run in runs if run.counters
    }

    def heading(label: str, run: SavedRun) -> Block:
        return Heading(label, run_view.origin_of(run)) if len(runs) > 1 else ""

    yield Heading("Findings", level=2)
    for label, run, record in named:
        yield heading(label, run) or Note(run_view.origin_of(run), "aside")
        if not record.passed:
            yield Note("This run fails verification. Do not quote it: see Checks.", "fault")
        yield conclusion_note(record)
        if run.counters:
            yield Items(list(counter_findings(counters[run.summary_path])))
        else:
            yield from _findings(run.summary)
    for (old_label, old, _), (new_label, new, _) in pairwise(
        each for each in named if not each[1].counters
    ):
        yield Heading(f"From {old_label} to {new_label}")
        yield from _comparison(old, new)

    yield Heading("Figures", level=2)
    for label, run, _ in named:
        yield heading(label, run)
        yield from _figures(run)

    yield Heading("Tables", level=2)
    summaries = (run.summary for run in runs)
    yield from run_view.legends(
        CaseView(each, case) for each in summaries for case in each.timing_cases
    )
    for label, run, _ in named:
        yield heading(label, run)
        for case in run.summary.cases | run.summary.timing_cases:
            yield from run_view.case_blocks(run.summary, case, details=True, level=4)
        if run.counters:
            yield from counter_blocks(counters[run.summary_path], level=4)
        yield from run_view.run_blocks(run.summary, level=4)

    yield Heading("Environment", level=2)
    yield _environments(labels, runs)

    yield Heading("Checks", level=2)
    for label, run, record in named:
        yield heading(label, run)
        yield from fault_blocks(record)
        yield from verification_blocks(record)
        yield conclusion_note(record)


def _labels(runs: Sequence[SavedRun]) -> list[str]:
    names = [run.name for run in runs]
    return [
        name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, start=1)
    ]


def _findings(summary: Summary) -> Iterator[Block]:
    for case, record in summary.cases.items():
        for variant, why in record.failed.items():
            yield Note(f"{variant} FAILED on {case}: {why}.", "fault")
    if summary.emulated:
        yield Note(run_view.EMULATED_NOTICE, "strong")
        yield Items(
            [
                f"{case}: {listed(record.passed, 20) or 'no variant'} passed."
                for case, record in summary.cases.items()
            ]
        )
        return
    views = [CaseView(summary, case) for case in summary.timing_cases]
    troubles = cases_by_sampling_warning(summary, summary.timing_cases)
    yield from (Note(f"{listed(cases)}: {what}", "warning") for what, cases in troubles.items())
    rows = [_headline(view) for view in views if view.ranking()]
    headers = ["<case", "<fastest", "GPU µs", "<baseline", "<speed-up", "<graph speed-up"]
    yield from (table(headers, rows), _HEADLINE_KEY) if rows else ["No variant can be ranked."]
    said = {view.name: views_of(view.family).findings(view) for view in views}
    yield Items([f"{case}: {sentences}" for case, sentences in said.items() if sentences])


def _headline(view: CaseView) -> list[str]:
    best, time = next(iter(view.ranking().items()))
    return [
        view.name,
        f"{best}*" if best in view.through_python else best,
        microseconds(time),
        view.baseline or MISSING,
        judged(view.speed_up(best, over=view.baseline)),
        judged(view.graph_gain(best)),
    ]


def _comparison(old: SavedRun, new: SavedRun) -> Iterator[Block]:
    try:
        diff = compare_runs(old, new)
    except BenchError:
        yield "They cannot be compared: they have no timing in common, or one's files are damaged."
        return
    yield from (*conclusion(diff), *tally(diff))
    yield Fold("What changed", list(diff_view.particulars(diff)))


def _figures(run: SavedRun) -> Iterator[Block]:
    try:
        run.require_unchanged_summary()
        catalogue = Catalogue(run)
    except BenchError:
        yield Note("Nothing is drawn from files that fail their checks.", "fault")
        return
    for drawing, encoded in zip(
        catalogue.drawings, encode_all(catalogue.drawings, "svg"), strict=True
    ):
        yield from (Picture(drawing.title, svg) for svg in encoded.values())
    if catalogue.left_out:
        yield from (Heading("Left out", level=4), Items(catalogue.left_out))


def _environments(labels: Sequence[str], runs: Sequence[SavedRun]) -> Block:
    found = [conditions(run.summary) for run in runs]
    rows = [
        [key, *(diff_view.shown_condition(key, each.get(key)) for each in found)]
        for key in dict.fromkeys(key for each in found for key in each)
    ]
    return (
        table(["<condition", *(f"<{label}" for label in labels)], rows) if rows else "Not recorded."
    )
