"""A run's cases in tables and sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence

from bench.contract.registry import named_case
from bench.formatting import counted, size, spelled
from bench.publish.cases import tables
from bench.publish.cases.case_view import CaseView, case_record
from bench.publish.cases.family_views import all_views, views_of
from bench.publish.cases.findings import access_checks, noise_floor, warnings
from bench.publish.decision.sentences import case_decision
from bench.publish.document import Block, Fold, Heading, Note
from bench.publish.sweeps.view import sweep_blocks
from bench.records.saved_run import SavedRun, published_runs
from bench.records.summary import UNROLLED, CaseRecord, Summary

EMULATED_NOTICE = "Emulated on the CPU: outputs and traces are checked, but there are no timings."


def heading(summary: Summary) -> Note:
    return Note(EMULATED_NOTICE if summary.emulated else origin(summary), "strong")


def body(summary: Summary, details: bool = False) -> Iterator[Block]:
    published = published_runs() if summary.emulated else []
    # The table of a sweep stands for the tables of its points.
    hidden = {} if details else summary.points
    shown = [CaseView(summary, name) for name in summary.timing_cases if name not in hidden]
    for sweep in summary.sweeps:
        yield from ("", *sweep_blocks(summary, sweep, details))
    for name in (each for each in summary.cases | summary.timing_cases if each not in hidden):
        yield ""
        recorded = _runs_with(name, summary, published)[: None if details else 1]
        shown += (CaseView(run.summary, name) for run in recorded)
        yield from case_blocks(summary, name, details, recorded=recorded)
    yield from run_blocks(summary)
    for legend in legends(shown, details):
        yield from ("", legend)
    if summary.unfinished:
        yield ""
        yield f"Unfinished: {', '.join(summary.unfinished)}."
        if summary.sweeps:
            yield "The same command does the rest, if it is given `--resume --out` and this folder."
        else:
            yield "`run --resume --out` with this run's folder does the rest."


def run_blocks(summary: Summary, level: int = 3) -> Iterator[Block]:
    """Yield what the families say of several cases together."""
    for views in all_views():
        yield from views.run_blocks(summary, level)


def legends(shown: Iterable[CaseView], details: bool = True) -> list[Note]:
    found = (views_of(view.family).legend(details) for view in shown)
    return list(dict.fromkeys(filter(None, found)))


def machine(summary: Summary) -> str:
    if summary.emulated:
        return "Emulated on the CPU"
    return summary.environment.gpu or "GPU not recorded"


def origin(summary: Summary) -> str:
    """Say who measured it, on what and when."""
    day = re.match(r"(\d{4})(\d\d)(\d\d)T", summary.run_id)
    version = summary.environment.versions.get("launchbench")
    parts = [
        machine(summary),
        day and "-".join(day.groups()),
        f"run {summary.run_id}",
        summary.origin or (version and f"launchbench {version}"),
        "" if summary.emulated else f"{'cold' if summary.settings.cold else 'warm'} L2",
    ]
    return ", ".join(filter(None, parts))


def case_blocks(
    summary: Summary, name: str, details: bool, level: int = 3, recorded: Sequence[SavedRun] = ()
) -> Iterator[Block]:
    """The times of `recorded` stand in for those that an emulated run lacks."""
    record, timings = summary.cases.get(name), summary.timing_cases.get(name)
    yield Heading(name, _case_facts(summary, name), level)
    for run in recorded:
        view, source = CaseView(run.summary, name), f"results/{run.name} ({origin(run.summary)})"
        yield from (Note(f"Not measured here: these times are from {source}.", "strong"), "")
        yield from (*views_of(view.family).timing_blocks(view, details), "")
    if timings:
        view = CaseView(summary, name)
        if decision := decision_of(view):
            yield from decision
            yield ""
        yield from views_of(view.family).timing_blocks(view, details)
        if floor := noise_floor(timings):
            yield Note(floor, "aside")
        yield from (Note(note, "warning") for note in warnings(timings))
    if record:
        yield from _tuning(record)
        if record.passed and not timings and (details or not recorded):
            yield tables.check_table(summary, name)
            yield from filter(None, [access_checks(summary, name)])
        elif passed := views_of(record.family).checks_passed(summary, name):
            yield passed
        skipped = record.skipped_variants
        yield from (f"{variant} was skipped: {why}." for variant, why in skipped.items())
        yield from (f"{variant} has no trace: {why}." for variant, why in record.untraced.items())
        yield from (
            Note(f"{variant} FAILED: {why}.", "fault") for variant, why in record.failed.items()
        )
    if details and (more := list(_details(summary, name))):
        yield Fold("Details", more)


def decision_of(view: CaseView) -> list[Note]:
    return case_decision(view) if views_of(view.family).has_decision(view) else []


def _runs_with(name: str, summary: Summary, runs: Iterable[SavedRun]) -> list[SavedRun]:
    """Only a well-formed name promises that a recorded case had the same shape and input."""
    if not named_case(name) or (name in summary.cases and summary.cases[name].own_input):
        return []
    return [run for run in runs if name in run.summary.timing_cases]


def _details(summary: Summary, name: str) -> Iterator[Block]:
    record, timings = summary.cases.get(name), summary.timing_cases.get(name)
    if timings:
        yield from ("", tables.metric_table(timings), "", tables.ratio_table(timings))
        view = CaseView(summary, name)
        if timings.unrolled:
            yield from ("", tables.unrolled_table(view))
        for series, why in timings.missing_unrolled.items():
            yield f"{series} lacks {UNROLLED}: {why}."
        if timings.setup:
            yield from ("", tables.setup_table(timings))
        yield from views_of(view.family).detail_blocks(view)
        if record:
            yield from views_of(view.family).kernel_tables(summary, name)
    for variant, chosen in record.configs.items() if record else ():
        yield f"{variant} ({chosen.source}): {spelled(chosen.parameters)}"


def _tuning(record: CaseRecord) -> Iterator[str]:
    if tuned := [name for name, chosen in record.configs.items() if chosen.source == "tuned"]:
        untuned = [name for name in record.configs if name not in tuned]
        uneven = f", but not for {', '.join(untuned)}" if untuned else ""
        yield f"The tuner's winners ran for {', '.join(tuned)}{uneven}."


def _case_facts(summary: Summary, name: str) -> str:
    record = case_record(summary, name)
    if record is None:
        return ""
    facts = views_of(record.family).facts(record)
    if record.bytes_moved:
        each = " in each" if record.iterations > 1 else ""
        facts.append(f"{size(record.bytes_moved)} moved{each}")
        if l2_bytes := summary.environment.l2_bytes:
            facts.append(f"{'fits in' if record.bytes_moved <= l2_bytes else 'exceeds'} L2")
    if (timings := summary.timing_cases.get(name)) and timings.rounds:
        facts.append(counted(timings.rounds, "round"))
    return ", ".join(facts)
