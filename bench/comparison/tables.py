"""What a graph buys a user's own callables, in a table and in words."""

from collections.abc import Iterator
from typing import Final

from bench.comparison.cost_sentences import cost_sentences
from bench.formatting import counted, duration, factor, judged, listed, microseconds
from bench.model.modes import COPYING, MODES
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import shown_metrics
from bench.publish.document import Block, Items, Note, Table, table
from bench.records.format1 import NATIVE
from bench.records.summary import CaseRecord, Ratio

_HEADERS = ["<median µs a call", "  call and\nsync", "  host time\nto enqueue", "  in a\nbatch"]
_HEADERS += ["  between\nevents", "  GPU time\n(gated)", "  in one\ngraph"]
_IF_THEY_DIFFER = (
    "If a difference of that size is fine, give `rtol` or `atol`. If only some arrays count, give "
    "`outputs`. If the callables are meant to differ, give outputs_differ=True (--outputs-differ)."
)


class ComparisonViews(FamilyViews):
    def legend(self, details: bool) -> None:
        return None

    def has_decision(self, view: CaseView) -> bool:
        return len(view.timings.variants) > 1

    def findings(self, view: CaseView) -> str:
        return " ".join(headline(view, variant) for variant in view.timings.variants)

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        assert view.record  # it names the family
        return _blocks(view, view.record)


def _blocks(view: CaseView, record: CaseRecord) -> Iterator[Block]:
    if view.unmatched:
        said = f"The outputs of {listed(view.unmatched)} are not shown to match: see below."
        yield from (Note(said, "fault"), "")
    yield _timing_table(view)
    for variant in view.timings.variants:
        yield ""
        yield from _outcome(view, record, variant)
        if assurance := record.assurances.get(variant):
            yield from (Note(each, "warning") for each in assurance.cautions)
            lines = [f"Checked: {line}" for line in assurance.checked]
            lines += [f"Not checked: {line}" for line in assurance.not_checked]
            if assurance.not_restored:
                lines.append(f"Left as the calls made them: {listed(assurance.not_restored, 3)}.")
            yield Items(lines)
    if len(view.timings.variants) > 1:
        yield from ("", _rival_table(view))
        if not view.agreements:
            yield "Whether they compute the same was not checked."
    elif view.agreements:
        yield ""
    for variant in sorted(view.agreements, key=view.unmatched.__contains__):
        said = _agreement(view, variant)
        yield Note(said, "fault") if variant in view.unmatched else said
    if any(each.outcome == "different" for each in view.agreements.values()):
        yield Note(_IF_THEY_DIFFER, "aside")


def headline(view: CaseView, variant: str) -> str:
    mismatch = _agreement(view, variant) if variant in view.unmatched else ""
    return " ".join(filter(None, [mismatch, _graph_verdict(view, variant)]))


def _agreement(view: CaseView, variant: str) -> str:
    agreement = view.agreements[variant]
    other = agreement.against
    no_verdict = f", so there is no verdict on {variant} against another"
    if other in view.timings.variants:
        no_verdict = ", so there is no verdict between them"
    elif len(view.timings.variants) == 1:
        no_verdict = ""
    start = {
        "same": f"{variant} gives the outputs of {other}.",
        "different": f"{variant} gives OTHER OUTPUTS than {other}{no_verdict}.",
        "unknown": f"{variant} CANNOT BE COMPARED with {other}{no_verdict}.",
        "waived": f"{variant} is not held to the outputs of {other}.",
    }[agreement.outcome]
    return f"{start} {agreement.detail}"


def _graph_verdict(view: CaseView, variant: str) -> str:
    if view.is_graph_already(variant):
        return f"{variant} launches a graph of its own, so it is timed as it is."
    gain = view.graph_gain(variant)
    if gain is None:
        return ""
    if gain.verdict is None:
        doubt = "it may be wrong" if variant in view.unmatched else "its graph may not do the work"
        return f"{variant} is UNVERIFIED, so there is no verdict: {doubt}."
    power = -1 if gain.verdict == "slower" else 1
    ends = sorted(end**power for end in (gain.low, gain.high) if end)
    interval = f" (95% interval {ends[0]:.3g} to {ends[-1]:.3g})" if ends else ""
    interval += ", counting the copies into its inputs" if view.copies_inputs(variant) else ""
    return {
        "faster": f"A graph makes {variant} {factor(gain.median)} as fast{interval}.",
        "slower": f"A graph makes {variant} {factor(1 / gain.median)} slower{interval}.",
        "same": f"A graph makes no difference to {variant}{interval}.",
        "undecided": f"Whether a graph helps {variant} is undecided: "
        f"{factor(gain.median)} as fast{interval}.",
    }[gain.verdict]


def _timing_table(view: CaseView) -> Table:
    timed, metrics = view.timings.timing_variants, shown_metrics(view.timings)
    rows = (
        [f"{variant}, {mode}", *(microseconds(view.timings.median(name, m)) for m in metrics)]
        for variant in view.timings.variants
        for mode in ("stream", NATIVE, "graph", COPYING.name)
        if (name := f"{variant}_{mode}") in timed
        and (mode == "stream" or not view.is_graph_already(variant))
    )
    return table(_HEADERS[: 1 + len(metrics)], rows)


def _outcome(view: CaseView, record: CaseRecord, variant: str) -> Iterator[Block]:
    tone: Final = "warning" if variant in record.unverified else "strong"
    yield Note(_graph_verdict(view, variant), tone)
    yield from cost_sentences(view, variant)
    if shares := _shares(view, record, variant):
        yield shares
    if setup := view.timings.setup.get(variant):
        parts = setup.capture_us, setup.instantiate_us, setup.first_launch_us
        costs = "{} to capture, {} to instantiate and {} to launch first".format(
            *(duration(1000 * each) for each in parts)
        )
        replays = view.payback_replays(variant)
        payback = f" It has paid for itself after {counted(replays, 'replay')}." if replays else ""
        yield f"Its graph of {counted(view.nodes.get(variant, 0), 'node')} took {costs}.{payback}"


def _shares(view: CaseView, record: CaseRecord, variant: str) -> str:
    gain = view.graph_gain(variant)
    if not gain or gain.verdict != "faster":
        return ""
    if why := record.skipped.get(f"{variant}_{NATIVE}"):
        return f"The gain is not split into Python's share and the driver's, as {why}."
    stream, native, graph = (view.completion_us(variant, m) for m in ("stream", NATIVE, "graph"))
    if not (stream and native and graph):
        return ""
    saves = "saves a call before the copies" if view.copies_inputs(variant) else "saves a call"
    if not graph < native < stream:
        whose = "Python's" if native <= graph else "the driver's"
        return (
            f"The {microseconds(stream - graph)} µs that it {saves} are all {whose}: without "
            f"Python or a graph, a call takes {microseconds(native)} µs."
        )
    return (
        f"Of the {microseconds(stream - graph)} µs that it {saves}, Python's share is "
        f"{microseconds(stream - native)} µs and the driver's {microseconds(native - graph)} µs."
    )


def _rival_table(view: CaseView) -> Table:
    def ratios(variant: str) -> Iterator[Ratio | None]:
        for mode in MODES:
            pair = f"{view.baseline}_{mode}/{variant}_{mode}"
            yield view.timings.paired_completion_ratios.get(pair)
        yield view.timings.gated_ratios.get(f"{view.baseline}_graph/{variant}_graph")
        if view.timings.unrolled:
            yield view.unrolled_speed_up(variant)

    headers = [f"<speed-up over {view.baseline}", "< call and sync,\n stream"]
    headers += ["< call and sync,\n graph", "< GPU time,\n graph"]
    headers += ["< in one\n graph"] if view.timings.unrolled else []
    others = (variant for variant in view.timings.variants if variant != view.baseline)
    return table(headers, ([each, *(f" {judged(r)}" for r in ratios(each))] for each in others))
