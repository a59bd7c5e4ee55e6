"""A sweep's decision and its table, followed by what its reader must know."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from bench.formatting import counted, factor, listed, size
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import views_of
from bench.publish.cases.findings import warnings
from bench.publish.cases.tables import twins_note
from bench.publish.decision.of_sweep import span
from bench.publish.decision.sentences import sweep_decision
from bench.publish.document import Block, Heading, Items, Note
from bench.publish.sweeps.lines import PADDING_TOLERANCE, Line, plain_rival, shown_lines
from bench.publish.sweeps.table import sweep_tables
from bench.records.summary import Ratio, Summary
from bench.records.sweep_record import Size, SweepRecord, spelled_point

_VERDICTS = {
    "faster": "faster",
    "slower": "slower",
    "same": "no different",
    "undecided": "undecided",
}


def sweep_blocks(
    summary: Summary, sweep: SweepRecord, details: bool, level: int = 3
) -> Iterator[Block]:
    facts = f"{counted(len(sweep.points), 'point')} over {listed(sweep.axes)}"
    yield Heading(sweep.name, facts, level)
    if decision := sweep_decision(summary, sweep):
        yield from decision
        yield ""
    lines = shown_lines(summary, sweep) if details else []
    timed = [CaseView(summary, case) for case in sweep.points if case in summary.timing_cases]
    first_table, *other_tables = tables = sweep_tables(summary, sweep, lines)
    yield first_table
    yield from twins_note(timed)
    if notes := list(troubles(summary, sweep)):
        yield ""
        yield from notes
    for line in lines:
        others = filter(None, [_rivalry(summary, line), _captures(line)])
        yield from ("", Note(_graph_verdicts(line), "strong"), Items(list(others)))
    for table in other_tables:
        yield from ("", table)
    if timed:
        titles = (title for table in tables for title in table.columns)
        yield from ("", Note(_legend(titles), "aside"))


def troubles(summary: Summary, sweep: SweepRecord) -> Iterator[Note]:
    """A remark that holds at several points is made once."""
    places: dict[Note, list[str]] = {}
    for case, point in sweep.points.items():
        for note in _troubles_of_point(summary, sweep, case):
            places.setdefault(note, []).append(spelled_point(point))
    measured = [spelled_point(each) for case, each in sweep.points.items() if case in summary.cases]
    for note, points in places.items():
        where = listed(points, 4)
        if len(points) == len(sweep.points) > 1:
            where = "every point"
        elif points == measured and len(points) > 1:
            where = "every point that was measured"
        yield Note(f"At {where}: {note.text}", note.tone)


def _troubles_of_point(summary: Summary, sweep: SweepRecord, case: str) -> Iterator[Note]:
    if failure := sweep.failures.get(case):
        yield Note(f"NOT MEASURED. {failure.reason}", "fault")
    if record := summary.cases.get(case):
        yield from (Note(f"{name} FAILED: {why}.", "fault") for name, why in record.failed.items())
        for name in record.unmatched:
            agreement = record.agreements[name]
            said = f"The outputs of {name} are NOT SHOWN TO MATCH those of {agreement.against}."
            yield Note(f"{said} {agreement.detail}", "fault")
        for name in (each for each in record.unverified if each not in record.unmatched):
            why = " ".join(record.assurances[name].not_checked[:1])
            said = f"{name} is UNVERIFIED, so there is no verdict: its graph may not do the work."
            yield Note(f"{said} Not checked: {why}" if why else said, "warning")
        for name, report in record.assurances.items():
            yield from (Note(each, "warning") for each in report.cautions)
            if changed := listed(report.not_restored, 3):
                yield Note(f"The calls of {name} have left {changed} changed.", "warning")
        for name, why in record.skipped_variants.items():
            yield Note(f"{name} was skipped: {why}.", "aside")
    if timings := summary.timing_cases.get(case):
        view = CaseView(summary, case)
        for name in filter(view.is_graph_already, timings.variants):
            yield Note(" ".join(_own_graph(view, name)), "aside")
        for twin in view.shown_variants:
            if twin in view.twins and (own := plain_rival(view, twin)):
                yield Note(
                    f"{twin} is always a graph, so its stream time is that of {own}.", "aside"
                )
        yield from (Note(warning, "warning") for warning in warnings(timings))


def _own_graph(view: CaseView, name: str) -> Iterator[str]:
    yield f"{name} launches a graph of its own, so it is timed as it is."
    if rival := plain_rival(view, name):
        yield f"Its stream time is that of {rival}, and its speed-up is over that."
    else:
        yield "To get its speed-up, give a plain callable as the first."
    if view.copies_inputs(name):
        yield "No copies are added to it, or to a graph that it is set against."


def _graph_verdicts(line: Line) -> str:
    ratios = {each.size: each.speedup for each in line.readings}
    said = f"Against stream launches, the graph of {line} is {_stretches(line, ratios)}."
    if not (spans := [f"between {each.below} and {each.above}" for each in line.crossovers]):
        return said
    subject = "The crossover lies" if len(spans) == 1 else "Crossovers lie"
    return f"{said} {subject} {listed(spans)}."


def _rivalry(summary: Summary, line: Line) -> str:
    views = [(each.size, CaseView(summary, each.case)) for each in line.readings]
    ratios = {
        at: ratio
        for at, view in views
        if (ratio := views_of(view.family).over_first(view, line.variant)) and ratio.verdict
    }
    baselines = {view.baseline for _, view in views}
    if not ratios or len(baselines) > 1:
        return ""
    # Callables are compared by their graphs, which a reader could take for the plain calls.
    whose = "the graph of " if views_of(views[0][1].family).compares_whole_graphs else ""
    return f"Against {whose}{baselines.pop()}, {line.variant} is {_stretches(line, ratios)}."


def _stretches(line: Line, ratios: Mapping[Size, Ratio]) -> str:
    """Neighbouring sizes with the same verdict are named together."""
    every_size = sorted([*line.gaps, *(each.size for each in line.readings)])
    verdicts = {at: ratio.verdict for at, ratio in ratios.items()}
    parts = []
    for verdict, group in groupby(every_size, key=verdicts.get):
        if verdict is None:
            continue
        sizes = list(group)
        # As in the table, a slowdown is the factor by which it is slower.
        medians = [ratios[at].median for at in (sizes[0], sizes[-1])]
        ends = dict.fromkeys(factor(1 / each if verdict == "slower" else each) for each in medians)
        factors = "" if verdict == "same" else f" ({' to '.join(ends)})"
        parts.append(f"{_VERDICTS[verdict]} at {span(line.axis, sizes)}{factors}")
    return listed(parts, len(parts))


def _captures(line: Line) -> str:
    paying = line.paying
    if not line.can_be_padded or len(paying) < 2:
        return ""
    captured = line.sizes_to_capture()
    limit = f"{PADDING_TOLERANCE:.0%}"
    if len(captured) == len(paying):
        said = (
            f"Each {line.axis} at which a graph pays needs its own: padding it up to the next "
            f"would cost over {limit}, or all of the gain."
        )
    else:
        sizes = {each.size for each in paying}
        worst = max(each.extra for each in line.padding(captured) if each.size in sizes)
        said = (
            f"If the work can be padded, it is enough to capture {line.axis}="
            f"{listed(map(str, captured), len(captured))}. Padding the other sizes where a graph "
            f"pays then costs at most {max(0, worst):.0%}."
        )
    held = sum(each.memory_bytes or 0 for each in paying if each.size in captured)
    graphs = "That graph holds" if len(captured) == 1 else "Together, those graphs hold"
    return f"{said} {graphs} {size(held)}." if held else said


def _legend(titles: Iterable[str]) -> str:
    shown = set(titles)
    meanings = {
        "stream µs": "The stream's and the graph's times are medians of one call and a sync, and "
        "they decide what wins. A ? means undecided.",
        "copies + graph µs": "The copies bring the inputs into the graph's buffers.",
        "GPU µs": "The GPU time is for one call in a batch of graph launches.",
        "speed-up vs the first": "The speed-up over the first compares "
        + ("GPU times" if "GPU µs" in shown else "the graphs' calls")
        + " at the same point.",
        "padding costs": "The cost of padding is how much longer a call takes in the graph of the "
        "next size. The padded speed-up is what is then left.",
    }
    return " ".join(meaning for title, meaning in meanings.items() if title in shown)
