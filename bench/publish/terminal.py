"""A run as it is shown in a terminal."""

import re
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from bench.paths import RESULTS
from bench.publish import tables
from bench.publish.case_view import CaseView, case_shape
from bench.publish.findings import findings, warnings
from bench.publish.numbers import counted, size, spelled
from bench.records.summary import SUMMARY_FILE, CaseRecord, Summary, read_summary
from bench.workloads.cases import case_from_name

EMULATED_NOTICE = "Emulated on the CPU: outputs and traces are checked, but there are no timings."

_PUBLISHED_RUNS = ("h100", "h100-wide", "h200", "h200-wide", "reference")
_LEGEND = (
    "stream, graph: one call and a sync. gated, events: GPU time a call in a batch of graph "
    "launches. All are medians. ?: undecided. 1/50: 50 times slower."
)


def heading(summary: Summary) -> Text:
    return Text(EMULATED_NOTICE if summary.emulated else _provenance(summary), style="bold")


def body(summary: Summary, details: bool = False) -> Iterator[RenderableType]:
    published = _published_runs() if summary.emulated else {}
    shows_timings = bool(summary.timing_cases)
    for name in summary.cases | summary.timing_cases:
        yield ""
        yield from _case(summary, name, details)
        # Only a well-formed name promises that a recorded case had the same shape and input.
        if not case_from_name(name) or (name in summary.cases and summary.cases[name].own_input):
            continue
        for folder, recorded in published.items():
            if name in recorded.timing_cases:
                shows_timings = True
                yield ""
                yield Text(f"Not measured here: {name} as recorded in results/{folder}", "bold")
                yield _provenance(recorded)
                yield from _timings(CaseView(recorded, name))
    if shows_timings:
        yield ""
        yield Text(_LEGEND, style="dim")
    if summary.unfinished:
        yield ""
        yield f"Unfinished: {', '.join(summary.unfinished)}."
        yield "`run --resume --out` with this run's folder does the rest."


def _published_runs() -> dict[str, Summary]:
    return {
        folder: read_summary(RESULTS / folder)
        for folder in _PUBLISHED_RUNS
        if (RESULTS / folder / SUMMARY_FILE).exists()
    }


def _provenance(summary: Summary) -> str:
    day = re.match(r"(\d{4})(\d\d)(\d\d)T", summary.run_id)
    version = summary.environment.versions.get("launchbench")
    parts = [
        summary.environment.gpu or "GPU not recorded",
        day and "-".join(day.groups()),
        f"run {summary.run_id}",
        summary.origin or (version and f"launchbench {version}"),
    ]
    return ", ".join(filter(None, parts))


def _case(summary: Summary, name: str, details: bool) -> Iterator[RenderableType]:
    record, timings = summary.cases.get(name), summary.timing_cases.get(name)
    yield Text.assemble((name, "bold"), _case_facts(summary, name))
    if timings:
        yield from _timings(CaseView(summary, name))
        yield from (Text(note, style="yellow") for note in warnings(timings))
    if timings and details:
        yield from ("", tables.metric_table(timings), "", tables.ratio_table(timings))
        if timings.setup:
            yield from ("", tables.setup_table(timings))
        if record:
            yield from ("", tables.resource_table(record), "")
    if record:
        yield from _configs(record, details)
        if record.passed and (details or not timings):
            yield tables.check_table(summary, name)
        yield from (f"{variant} was skipped: {why}." for variant, why in record.skipped.items())
        yield from (
            Text(f"{variant} FAILED: {why}.", "red") for variant, why in record.failed.items()
        )


def _configs(record: CaseRecord, details: bool) -> Iterator[str]:
    if details:
        for variant, chosen in record.configs.items():
            yield f"{variant} ({chosen.source}): {spelled(chosen.parameters)}"
    elif tuned := [name for name, chosen in record.configs.items() if chosen.source == "tuned"]:
        untuned = [name for name in record.configs if name not in tuned]
        uneven = f", but not for {', '.join(untuned)}" if untuned else ""
        yield f"The tuner's winners ran for {', '.join(tuned)}{uneven}."


def _case_facts(summary: Summary, name: str) -> str:
    shape = case_shape(summary, name)
    if shape is None:
        return ""
    facts = [counted(shape.rows, "row"), f"{size(shape.bytes_moved)} moved"]
    if l2_bytes := summary.environment.l2_bytes:
        verb = "fits in" if shape.bytes_moved <= l2_bytes else "exceeds"
        facts.append(f"{verb} L2")
    if (timings := summary.timing_cases.get(name)) and timings.rounds:
        facts.append(counted(timings.rounds, "round"))
    return f": {', '.join(facts)}"


def _timings(view: CaseView) -> Iterator[RenderableType]:
    yield tables.timing_table(view)
    if set(view.through_python) & set(view.timings.variants):
        yield "* Its stream mode is submitted by Python, and includes Python's cost."
    if sentences := findings(view):
        yield sentences
