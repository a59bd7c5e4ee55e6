"""A run's cases in tables and sentences."""

import re
from collections.abc import Iterator

from bench.comparison.tables import user_blocks
from bench.counters.tables import counter_origin
from bench.families.chain import tables as chain_view
from bench.formatting import counted, size, spelled
from bench.measure.case_files import named_case
from bench.publish import tables
from bench.publish.case_view import CaseView, case_shape
from bench.publish.document import Block, Fold, Heading, Note
from bench.publish.findings import findings, noise_floor, warnings
from bench.records.saved_run import SavedRun, published_runs
from bench.records.summary import SOFTMAX_FAMILIES, CaseRecord, Summary

EMULATED_NOTICE = "Emulated on the CPU: outputs and traces are checked, but there are no timings."
LEGEND = Note(
    "stream, graph: one call and a sync. gated, events: GPU time a call in a batch of graph "
    "launches. All are medians. ?: undecided. 1/50: 50 times slower.",
    "aside",
)


def heading(summary: Summary) -> Note:
    return Note(EMULATED_NOTICE if summary.emulated else origin(summary), "strong")


def body(summary: Summary, details: bool = False) -> Iterator[Block]:
    published = published_runs() if summary.emulated else []
    shows_timings = any(not CaseView(summary, name).is_users for name in summary.timing_cases)
    for name in summary.cases | summary.timing_cases:
        yield ""
        yield from case_blocks(summary, name, details)
        # Only a well-formed name promises that a recorded case had the same shape and input.
        if not named_case(name) or (name in summary.cases and summary.cases[name].own_input):
            continue
        for recorded in published:
            if name in recorded.summary.timing_cases:
                shows_timings = True
                yield ""
                yield Heading(f"Not measured here: {name} as recorded in results/{recorded.name}")
                yield origin(recorded.summary)
                yield from _timings(CaseView(recorded.summary, name))
    yield from chain_view.fit_blocks(summary.chain_fits)
    if shows_timings:
        yield from ("", LEGEND)
    if summary.unfinished:
        yield ""
        yield f"Unfinished: {', '.join(summary.unfinished)}."
        yield "`run --resume --out` with this run's folder does the rest."


def machine(summary: Summary) -> str:
    if summary.emulated:
        return "Emulated on the CPU"
    return summary.environment.gpu or "GPU not recorded"


def origin_of(run: SavedRun) -> str:
    return counter_origin(run.counters) if run.counters else origin(run.summary)


def origin(summary: Summary) -> str:
    """Who measured it, on what and when."""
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


def case_blocks(summary: Summary, name: str, details: bool, level: int = 3) -> Iterator[Block]:
    record, timings = summary.cases.get(name), summary.timing_cases.get(name)
    yield Heading(name, _case_facts(summary, name), level)
    if timings:
        view = CaseView(summary, name)
        yield from user_blocks(view, record) if record and view.is_users else _timings(view)
        if floor := noise_floor(timings):
            yield Note(floor, "aside")
        yield from (Note(note, "warning") for note in warnings(timings))
    if record:
        yield from _tuning(record)
        if record.passed and not timings:
            yield tables.check_table(summary, name)
        skipped = {} if record.family == "user" else record.skipped
        yield from (f"{variant} was skipped: {why}." for variant, why in skipped.items())
        yield from (
            Note(f"{variant} FAILED: {why}.", "fault") for variant, why in record.failed.items()
        )
    if details and (more := list(_details(summary, name))):
        yield Fold("Details", more)


def _details(summary: Summary, name: str) -> Iterator[Block]:
    record, timings = summary.cases.get(name), summary.timing_cases.get(name)
    if timings:
        yield from ("", tables.metric_table(timings), "", tables.ratio_table(timings))
        if timings.setup:
            yield from ("", tables.setup_table(timings))
        if timings.life:
            yield from ("", chain_view.life_table(timings))
        if record and record.family != "user":
            yield from (
                "",
                tables.resource_table(record),
                "",
                tables.check_table(summary, name),
                "",
            )
    for variant, chosen in record.configs.items() if record else ():
        yield f"{variant} ({chosen.source}): {spelled(chosen.parameters)}"


def _tuning(record: CaseRecord) -> Iterator[str]:
    if tuned := [name for name, chosen in record.configs.items() if chosen.source == "tuned"]:
        untuned = [name for name in record.configs if name not in tuned]
        uneven = f", but not for {', '.join(untuned)}" if untuned else ""
        yield f"The tuner's winners ran for {', '.join(tuned)}{uneven}."


def _case_facts(summary: Summary, name: str) -> str:
    shape = case_shape(summary, name)
    if shape is None:
        return ""
    facts = []
    if shape.family in SOFTMAX_FAMILIES:
        facts += [counted(shape.rows, "row"), f"{size(shape.bytes_moved)} moved"]
        if l2_bytes := summary.environment.l2_bytes:
            verb = "fits in" if shape.bytes_moved <= l2_bytes else "exceeds"
            facts.append(f"{verb} L2")
    elif isinstance(shape, CaseRecord) and (chain := shape.chain):
        facts.append(chain_view.series_name(chain.spin_ns, chain.streams))
    if (timings := summary.timing_cases.get(name)) and timings.rounds:
        facts.append(counted(timings.rounds, "round"))
    return ", ".join(facts)


def _timings(view: CaseView) -> Iterator[Block]:
    yield chain_view.launch_table(view) if view.family == "chain" else tables.timing_table(view)
    if set(view.through_python) & set(view.timings.variants):
        yield "* Its stream mode is submitted by Python, and includes Python's cost."
    if sentences := findings(view):
        yield sentences
    if view.timings.life:
        yield chain_view.life_sentence(view.timings)
