"""The decision in at most five lines, which open a workload, several callables or a sweep."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from bench.formatting import counted, factor, listed, microseconds
from bench.model.modes import GRAPH
from bench.publish.cases.case_view import CaseView
from bench.publish.decision.leads import Lead
from bench.publish.decision.of_case import Decision, Way, decide, left_out
from bench.publish.decision.of_sweep import changes_of, decisions_of, span, stretches
from bench.publish.document import Note
from bench.records.summary import Summary
from bench.records.sweep_record import SweepRecord, spelled_point

MOST_LINES = 5
# A line lists this many places or names, and counts the rest.
_MOST_LISTED = 3


def case_decision(view: CaseView) -> list[Note]:
    if not (view.record and (decision := decide(view))):
        return []
    time = f"{microseconds(decision.microseconds)} µs"
    lines = [f"{_outcome(decision, '')} One call and a sync take {time}.", _margins([decision])]
    if _other_gpu_winner(decision):
        lines.append(f"By GPU time alone, {decision.gpu_winner} wins.")
    return _notes(lines, listed(left_out(view.record), _MOST_LISTED))


def sweep_decision(summary: Summary, sweep: SweepRecord) -> list[Note]:
    """Points with the same outcome share a line. If the lines run out, the rarest are counted."""
    if not (decisions := decisions_of(summary, sweep)):
        return []
    by_outcome: dict[str, list[str]] = {}
    by_size = [case for _, cases in sweep.along_size() for case in cases.values()]
    for case in filter(decisions.__contains__, by_size or sweep.points):
        by_outcome.setdefault(_outcome(decisions[case], ""), []).append(case)
    absent = listed(_left_out_of_sweep(summary, sweep, decisions), _MOST_LISTED)
    closing = [*_changes(sweep, decisions), *_gpu_winners(sweep, decisions)]
    room = MOST_LINES - len(closing) - bool(absent)
    groups = list(by_outcome.values())
    shown = groups if len(groups) <= room else sorted(groups, key=len, reverse=True)[: room - 1]
    lines = []
    for cases in filter(shown.__contains__, groups):
        found = [decisions[case] for case in cases]
        lines.append(f"{_outcome(found[0], f' at {_places(sweep, cases)}')} {_margins(found)}")
    if others := len(decisions) - sum(map(len, shown)):
        lines.append(f"`show --details` has the outcomes of {counted(others, 'more point')}.")
    return _notes([*lines, *closing], absent)


def _notes(lines: Iterable[str], absent: str) -> list[Note]:
    notes = [Note(line.strip(), "strong") for line in lines if line]
    return [*notes, Note(f"This leaves out {absent}: see below.", "warning")] if absent else notes


def _outcome(decision: Decision, where: str) -> str:
    winner, runner_up = decision.winner, decision.runner_up
    level = "tie" if decision.outcome == "tie" else "are too close to call"
    if winner is None:
        return f"{listed(map(str, sorted(decision.best)), _MOST_LISTED)} {level}{where}."
    is_graph = decision.mode == GRAPH.name
    if runner_up and runner_up.variant != winner:
        if decision.mode is None:
            return f"{winner} wins{where}. Its graph and its stream launches {level}."
        return f"{winner} wins {'as a graph' if is_graph else 'with stream launches'}{where}."
    # A variant without a rival has won nothing, and only its modes compete.
    if decision.mode is None:
        return f"For {winner}, a graph and stream launches {level}{where}."
    if runner_up is None:
        return f"Nothing competes with {decision.best[0]}{where}."
    return f"For {winner}, {'a graph wins' if is_graph else 'stream launches win'}{where}."


def _margins(decisions: Sequence[Decision]) -> str:
    """Give the leads over the runner-up and over the baseline, from the least to the greatest."""
    margins = [
        _margin([(each.runner_up, each.lead) for each in decisions], "the next best"),
        _margin([(each.baseline, each.over_baseline) for each in decisions], "the baseline"),
    ]
    if not (said := ", and ".join(dict.fromkeys(filter(None, margins)))):
        return ""
    return f"{'That is' if len(decisions[0].best) == 1 else 'The best is'} {said}."


def _margin(leads: Sequence[tuple[Way | None, Lead | None]], unnamed: str) -> str:
    """Return nothing unless the lead holds at every point."""
    medians = [lead.median for _, lead in leads if lead]
    if len(medians) < len(leads):
        return ""
    ends = dict.fromkeys(map(factor, (min(medians), max(medians))))
    ways = {way for way, _ in leads}
    return f"{' to '.join(ends)} as fast as {ways.pop() if len(ways) == 1 else unnamed}"


def _other_gpu_winner(decision: Decision) -> str | None:
    return None if decision.gpu_winner == decision.winner else decision.gpu_winner


def _gpu_winners(sweep: SweepRecord, decisions: Mapping[str, Decision]) -> Iterator[str]:
    cases: dict[str, list[str]] = {}
    for case, decision in decisions.items():
        if winner := _other_gpu_winner(decision):
            cases.setdefault(winner, []).append(case)
    if wins := [f"{winner} wins at {_places(sweep, each)}" for winner, each in cases.items()]:
        yield f"By GPU time alone, {listed(wins, _MOST_LISTED)}."


def _changes(sweep: SweepRecord, decisions: Mapping[str, Decision]) -> Iterator[str]:
    spans: dict[str, list[str]] = {str(fixed): [] for fixed, _ in sweep.along_size()}
    for change in changes_of(sweep, decisions):
        spans[str(change.fixed)].append(
            f"between {sweep.size_axis}={change.below} and {change.above}"
        )
    if said := _with_other_axes(sweep, list(spans.values())):
        yield f"The winner changes {said}."


def _left_out_of_sweep(
    summary: Summary, sweep: SweepRecord, decisions: Collection[str]
) -> Iterator[str]:
    cases: dict[str, list[str]] = {}
    for case in sweep.points:
        for name in left_out(summary.cases[case]) if case in decisions else ["all work"]:
            cases.setdefault(name, []).append(case)
    return (f"{name} at {_places(sweep, each)}" for name, each in cases.items())


def _places(sweep: SweepRecord, cases: Collection[str]) -> str:
    """Neighbouring sizes are named together, but never across a size that is not among them."""
    if sweep.size_axis is None:
        return listed((spelled_point(sweep.points[case]) for case in cases), _MOST_LISTED)
    spans = [
        [span(sweep.size_axis, sizes) for sizes in stretches(by_size, cases.__contains__)]
        for _, by_size in sweep.along_size()
    ]
    return _with_other_axes(sweep, spans)


def _with_other_axes(sweep: SweepRecord, spans: Sequence[Sequence[str]]) -> str:
    """Take the spans of each combination of the other axes, which are named if they matter."""
    if all(each == spans[0] for each in spans):
        return listed(spans[0] if spans else (), _MOST_LISTED)
    named = (
        f"{one} with {spelled_point(fixed)}"
        for (fixed, _), each in zip(sweep.along_size(), spans, strict=True)
        for one in each
    )
    return listed(named, _MOST_LISTED)
