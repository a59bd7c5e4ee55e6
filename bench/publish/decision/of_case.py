"""Decides which way wins one case. A winner must beat every other way in a paired verdict."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from bench.model.modes import COPYING, GRAPH, STREAM, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.decision.leads import Lead, Leads
from bench.records.summary import CaseRecord
from bench.records.ways import timed_ways


class Way(NamedTuple):
    variant: str
    # "stream" or "graph". Work that launches a graph of its own has only "graph".
    mode: str

    def __str__(self) -> str:
        return f"{self.variant} ({self.mode})"


@dataclass(frozen=True)
class Decision:
    """What wins one case, by the time of one call and a sync."""

    # The fastest way, followed by every way that it is not shown to beat.
    best: list[Way]
    # "win": `best` is one way. "tie": all of `best` are the same within 2%. "undecided": neither.
    outcome: Literal["win", "tie", "undecided"]
    # The median time of the fastest way.
    microseconds: float
    # The fastest beaten way, of another variant if there is one, and the lead over it.
    runner_up: Way | None
    lead: Lead | None
    # The baseline's stream launches, and the lead over them unless they are among the best.
    baseline: Way | None
    over_baseline: Lead | None
    # The variant whose graph beats every other's in GPU time, if there is one.
    gpu_winner: str | None

    @property
    def winner(self) -> str | None:
        """The variant that beats all others, although its two modes may tie."""
        return _only([way.variant for way in self.best])

    @property
    def mode(self) -> str | None:
        """The mode of the best ways, if they all have the same."""
        return _only([way.mode for way in self.best])


def decide(view: CaseView) -> Decision | None:
    """Return None if no work was both timed and shown to be right."""
    if not (view.record and (medians := timed_ways(view.record, view.timings))):
        return None
    leads = Leads(view.timings.paired_completion_ratios)
    leader, *others = ranked = _without_idle_twins(view, list(medians), leads)
    found = {each: _lead(view, leads, leader, each) for each in others}
    verdicts = {each: lead and lead.verdict for each, lead in found.items()}
    level = [each for each in others if verdicts[each] != "faster"]
    beaten = [each for each in others if verdicts[each] == "faster"]
    winning = {each.variant for each in (leader, *level)}
    rivals = [each for each in beaten if view.twins.get(each.variant) not in winning]
    runner_up = min(rivals, key=lambda each: each.variant in winning, default=None)
    baseline = Series.stream(view.baseline or "")
    is_tie = all(verdicts[each] == "same" for each in level)
    return Decision(
        best=[_way(view, each) for each in (leader, *level)],
        outcome="win" if not level else "tie" if is_tie else "undecided",
        microseconds=medians[leader],
        runner_up=_way(view, runner_up) if runner_up else None,
        lead=found[runner_up] if runner_up else None,
        baseline=_way(view, baseline) if baseline in ranked else None,
        over_baseline=found[baseline] if baseline in beaten else None,
        gpu_winner=_gpu_winner(view),
    )


def left_out(record: CaseRecord) -> list[str]:
    """Return the variants that were asked for, but take no part in the decision."""
    # Every twin is skipped on an older GPU, where it is no choice that the user has.
    skipped = [name for name in record.skipped if name not in record.variants_of_twins]
    absent = {*record.failed, *skipped, *record.unverified, *record.unmatched}
    return [name for name in record.roles if name in absent and name not in record.floors]


def _without_idle_twins(view: CaseView, ranked: list[Series], leads: Leads) -> list[Series]:
    """A twin competes only in a mode in which it beats its variant."""
    kept = []
    for each in ranked:
        own = Series(view.twins.get(each.variant, ""), each.mode)
        if own not in ranked or leads.is_faster(each, than=own):
            kept.append(each)
    return kept


def _lead(view: CaseView, leads: Leads, *pair: Series) -> Lead | None:
    # We copy nothing for work that launches its own graph, so its rival's copies must not count.
    if any(view.is_graph_already(each.variant) for each in pair):
        pair = tuple(
            each._replace(mode=GRAPH.name) if each.mode == COPYING.name else each for each in pair
        )
    return leads.of(*pair)


def _gpu_winner(view: CaseView) -> str | None:
    leads = Leads(view.timings.gated_ratios)
    graphs = list(map(Series.graph, view.ranking()))
    ranked = _without_idle_twins(view, graphs, leads)
    if len(ranked) > 1 and all(leads.is_faster(ranked[0], than=each) for each in ranked[1:]):
        return ranked[0].variant
    return None


def _way(view: CaseView, series: Series) -> Way:
    is_plain = series.mode == STREAM.name and not view.is_graph_already(series.variant)
    return Way(series.variant, STREAM.name if is_plain else GRAPH.name)


def _only(names: list[str]) -> str | None:
    return names[0] if len(set(names)) == 1 else None
