"""Shows what a graph buys a user's own callables and what it costs, in tables and words."""

from collections.abc import Iterator

from msgspec.structs import replace

from bench.formatting import counted, duration, factor, judged, listed, microseconds, size
from bench.model.modes import COPYING, MODES, NATIVE, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import shown_metrics
from bench.publish.document import Block, Items, Note, Table, Words, table
from bench.records.summary import UNROLLED, CaseRecord, Ratio, Settings, Summary

_METRIC_TITLES = ["call and sync", "host time to enqueue", "in a batch", "between events"]
_METRIC_TITLES += ["GPU time", "in one graph"]
_IF_THEY_DIFFER = (
    "If a difference of that size is fine, give `rtol` or `atol`. If an array is only scratch "
    "space, name it in `scratch`. If the callables are meant to differ, give outputs_differ=True "
    "(--outputs-differ)."
)


class ComparisonViews(FamilyViews):
    stars_python = has_fixed_batches = False
    is_named_after_first = compares_whole_graphs = True

    def legend(self, details: bool) -> None:
        return None

    def has_decision(self, view: CaseView) -> bool:
        return len(view.timings.variants) > 1

    def findings(self, view: CaseView) -> str:
        return " ".join(_verdicts(view, variant) for variant in view.timings.variants)

    def headline(self, view: CaseView) -> str:
        return self.findings(view)

    def over_first(self, view: CaseView, variant: str) -> Ratio | None:
        # We copy nothing for work that launches its own graph, so its rival's copies do not count.
        has_own_graph = any(map(view.is_graph_already, (view.baseline or variant, variant)))
        mode = "graph" if has_own_graph else view.judged_mode(variant)
        return view.over_baseline(variant, mode, "host_single_us")

    def checks_passed(self, summary: Summary, case: str) -> str:
        """That line comes before the table here."""
        return ""

    def kernel_tables(self, summary: Summary, case: str) -> list[Block]:
        return []

    def is_due(self, record: CaseRecord, series: Series, settings: Settings) -> bool:
        """`compare` times the callables that it is given, and their native mode where it can."""
        is_asked = any(mode.name == series.mode for mode in record.modes)
        is_skipped = str(series) in record.skipped
        return is_asked and series.variant in record.assurances and not is_skipped

    def rebuilt_outcomes(self, record: CaseRecord) -> CaseRecord:
        """Every callable has a report, and only its modes may be skipped."""
        verified = sorted(set(record.roles) - set(record.unverified))
        skipped = record.skipped.items()
        return replace(
            record,
            assurances={name: record.assurances.get(name) for name in record.roles},
            passed={name: record.passed.get(name) for name in verified},
            skipped={key: why for key, why in skipped if Series.parse(key).variant in record.ran},
        )

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        assert view.record  # it names the family
        return _blocks(view, view.record, details)


def _blocks(view: CaseView, record: CaseRecord, details: bool) -> Iterator[Block]:
    """The answer comes first, then any warning, then the checks."""
    variants = view.timings.variants
    yield from (Note(_agreement(view, variant), "fault") for variant in view.unmatched)
    for variant in variants:
        is_doubted = variant in record.unverified
        yield Note(_graph_verdict(view, variant), "warning" if is_doubted else "strong")
    for assurance in record.assurances.values():
        yield from (Note(each, "warning") for each in assurance.cautions)
        if left := listed(assurance.not_restored, 3):
            yield Note(f"Left as the calls made them: {left}.", "warning")
    if view.unmatched:
        yield Note(_IF_THEY_DIFFER, "aside")
    yield _checks_in_a_line(view, record)
    yield from ("", _timing_table(view))
    if len(variants) > 1:
        yield from ("", _rival_table(view))
    for variant in variants:
        costs = [*_setup(view, variant), *_costs(view, variant)]
        if said := " ".join([*costs, _shares(view, record, variant)]).strip():
            yield from ("", said)
        if details:
            yield Items(list(_checks(view, record, variant)))


def _checks_in_a_line(view: CaseView, record: CaseRecord) -> str:
    reports, outcomes = record.assurances.values(), [a.outcome for a in view.agreements.values()]
    passed = []
    if graphs := sum(each.verified and not each.is_graph_already for each in reports):
        passed.append(f"{counted(graphs, 'graph')} against plain calls")
    if same := outcomes.count("same"):
        passed.append(f"the results of {counted(same, 'callable')}")
    said = f"Passed: {' and '.join(passed) or 'no check'}. See --details."
    if "waived" in outcomes or (len(view.timings.variants) > 1 and not outcomes):
        return f"{said} Whether they compute the same was not checked."
    return said


def _checks(view: CaseView, record: CaseRecord, variant: str) -> Iterator[str]:
    if variant in view.agreements and variant not in view.unmatched:
        yield _agreement(view, variant)
    if assurance := record.assurances.get(variant):
        yield from (f"Checked: {line}" for line in assurance.checked)
        yield from (f"Not checked: {line}" for line in assurance.not_checked)


def _verdicts(view: CaseView, variant: str) -> str:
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
        said = f"{variant} is UNVERIFIED, so there is no verdict"
        if variant in view.unmatched:
            return f"{said}: it may be wrong."
        report = view.record.assurances.get(variant) if view.record else None
        reasons = report.not_checked if report else []
        return f"{said}. Not checked: {reasons[0]}" if reasons else f"{said}."
    ends = [end for end in (gain.low, gain.high) if end]
    if gain.verdict == "slower":
        ends = [1 / end for end in reversed(ends)]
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
    timings, metrics = view.timings, shown_metrics(view.timings)
    rows = (
        [f"{variant}, {mode}", *(microseconds(timings.median(series, m)) for m in metrics)]
        for variant in view.timings.variants
        for mode in ("stream", NATIVE, "graph", COPYING.name)
        if timings.has(series := Series(variant, mode))
        and (mode == "stream" or not view.is_graph_already(variant))
    )
    return table([Words("median µs a call"), *_METRIC_TITLES[: len(metrics)]], rows)


def _setup(view: CaseView, variant: str) -> Iterator[str]:
    if setup := view.timings.setup.get(variant):
        parts = setup.capture_us, setup.instantiate_us, setup.first_launch_us
        costs = "{} to capture, {} to instantiate and {} to launch first".format(
            *(duration(1000 * each) for each in parts)
        )
        replays, nodes = view.payback_replays(variant), counted(view.nodes.get(variant, 0), "node")
        payback = f" It has paid for itself after {counted(replays, 'replay')}." if replays else ""
        yield f"For {variant}, a graph of {nodes} took {costs}.{payback}"


def _shares(view: CaseView, record: CaseRecord, variant: str) -> str:
    gain = view.graph_gain(variant)
    if not gain or gain.verdict != "faster":
        return ""
    if why := record.skipped.get(str(Series(variant, NATIVE))):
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
        yield from (view.over_baseline(variant, mode, "host_single_us") for mode in MODES)
        yield view.over_baseline(variant, "graph", "gated_us")
        if view.timings.unrolled:
            yield view.over_baseline(variant, "graph", UNROLLED)

    titles = [f"speed-up over {view.baseline}", "call and sync, stream", "call and sync, graph"]
    titles += ["GPU time, graph", *(["in one graph"] if view.timings.unrolled else [])]
    others = (variant for variant in view.timings.variants if variant != view.baseline)
    return table(map(Words, titles), ([each, *map(judged, ratios(each))] for each in others))


def _costs(view: CaseView, variant: str) -> Iterator[str]:
    if view.is_graph_already(variant):
        if view.copies_inputs(variant):
            yield "No copies into its inputs are timed, apart from any that it makes itself."
        return
    cost = view.record.graph_costs.get(variant) if view.record else None
    if cost is None:
        return
    alone = view.timings.ratio(Series.stream(variant), Series.graph(variant), "host_single_us")
    bare_us, whole_us = view.completion_us(variant, "graph"), view.graph_us(variant)
    if view.copies_inputs(variant) and not cost.input_arrays:
        yield "It reaches none of the inputs, so nothing is copied for it."
    elif view.copies_inputs(variant) and alone and bare_us and whole_us:
        without = f" Without the copies, the graph would be {factor(alone.median)} as fast."
        yield (
            f"Copying {counted(cost.input_arrays, 'input')} ({size(cost.input_bytes)}) into the "
            f"graph's buffers adds {microseconds(max(0, whole_us - bare_us))} µs to a call."
            f"{without if alone.verdict else ''}"
        )
    if cost.memory_bytes is None:
        yield "The graph allocates device memory, and the driver would not say how much."
    elif cost.memory_bytes:
        yield f"The graph holds {size(cost.memory_bytes)} of device memory for its arrays."
    else:
        yield "The graph holds no device memory for arrays of its own."
