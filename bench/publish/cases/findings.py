"""Says in words what won a case, and what its reader should know."""

from collections.abc import Iterable

from bench.formatting import counted, factor, listed, microseconds
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.disturbances import Disturbance
from bench.records.summary import CaseTimings, Summary


def findings(view: CaseView, graphed: str | None = None) -> str:
    """One sentence says what a graph does for `graphed`, or else for the winner."""
    ranked = list(view.ranking())
    if not ranked:
        return ""
    effect = graph_effect(view, graphed if graphed in ranked else ranked[0])
    sentences = (_winner(view, ranked), _losses(view, ranked), effect, _unrolled(view, ranked[0]))
    return " ".join(filter(None, sentences))


def checks_passed(summary: Summary, case: str) -> str:
    record = summary.cases[case]
    checked = {name: error for name, error in record.passed.items() if name not in record.floors}
    if not checked:
        return ""
    place = " here, on the emulator" if summary.emulated else ""
    parts = [f"{counted(len(checked), 'variant')} passed{place}"]
    if record.bytes_moved:
        parts.append(f"the worst error is {max(checked.values()):.1%} of the tolerance")
    if traces := sum(each.case == case for each in summary.traces):
        parts.append(f"{counted(traces, 'trace')} kept every dependency")
    return f"Checks: {'; '.join(parts)}. {access_checks(summary, case)}".strip()


def access_checks(summary: Summary, case: str) -> str:
    """Say what is known of the accesses of the variants that passed."""
    record = summary.cases[case]
    if not summary.emulated:
        return "A GPU can hide a race, and --device cpu looks for them."
    if not summary.environment.checks_accesses or set(record.passed) <= set(record.floors):
        return ""
    found = "Those that passed had no race, no stray access and no output from unwritten memory."
    exempt = [name for name in record.allows_races if name in record.passed]
    return f"{found} Races were not looked for in {listed(exempt)}." if exempt else found


def warnings(timings: CaseTimings) -> list[str]:
    return [*Disturbance.of(timings).sentences, *_sampling_warnings(timings)]


def _sampling_warnings(timings: CaseTimings) -> list[str]:
    notes = [f"{name}: {reason}." for name, reason in timings.missing_samples.items()]
    controls = timings.control.ratios.values() if timings.control else ()
    if any(ratio.verdict in ("faster", "slower") for ratio in controls):
        notes.append("The A/A control differs from itself, so close verdicts may be wrong too.")
    return notes


def noise_floor(timings: CaseTimings) -> str:
    """Name the far end of each interval of the A/A control."""
    if timings.control is None:
        return ""
    nouns = {"host_single_us": "call and sync", "gated_us": "GPU time"}
    bounds = [
        f"{max(ratio.high - 1, 1 - ratio.low):.1%} ({nouns[metric]})"
        for metric, ratio in timings.control.ratios.items()
        if metric in nouns and ratio.low and ratio.high
    ]
    said = f"A/A noise floor: {' and '.join(bounds)}."
    return said if bounds else ""


def cases_by_sampling_warning(summary: Summary, cases: Iterable[str]) -> dict[str, list[str]]:
    affected: dict[str, list[str]] = {}
    for case in cases:
        for warning in _sampling_warnings(summary.timing_cases[case]):
            affected.setdefault(warning, []).append(case)
    return affected


def _winner(view: CaseView, ranked: list[str]) -> str:
    best = ranked[0]
    time = f"{microseconds(view.device_us(best))} µs"
    lead = view.speed_up(best, over=ranked[1]) if len(ranked) > 1 else None
    if lead is None:
        return f"{best} takes {time} on the GPU."
    if lead.verdict == "same":
        return f"{best} takes {time} on the GPU, and ties with {ranked[1]}."
    if lead.verdict not in ("faster", None):
        margin = f"{factor(lead.median)} lead over {ranked[1]}"
        return f"{best} takes {time} on the GPU; its {margin} is undecided."
    margins = [f"{factor(lead.median)} as fast as {ranked[1]}"]
    if view.baseline != ranked[1] and (gain := view.speed_up(best, over=view.baseline)):
        margins.append(f"{factor(gain.median)} as fast as {view.baseline}")
    verb = "wins" if lead.verdict else "leads"
    return f"{best} {verb} at {time} on the GPU, {' and '.join(margins)}."


def _losses(view: CaseView, ranked: list[str]) -> str:
    """Names what beat a featured variant, unless the sentence on the winner already has."""
    for ours in (each for each in ranked[2:] if view.record and each in view.record.featured):
        ratios = {other: view.speed_up(ours, over=other) for other in ranked[: ranked.index(ours)]}
        if ahead := [
            f"{other} ({factor(1 / ratio.median)})"
            for other, ratio in ratios.items()
            if ratio and ratio.verdict == "slower"
        ]:
            return f"{ours} loses to {' and '.join(ahead)}."
    return ""


def _unrolled(view: CaseView, variant: str) -> str:
    shape, time = view.timings.unrolled.get(variant), view.unrolled_us(variant)
    if not (shape and time) or shape.calls == 1:
        return ""
    return (
        f"With {shape.calls:,} calls in one graph, {variant} takes {microseconds(time)} µs a call."
    )


def graph_effect(view: CaseView, variant: str) -> str:
    gain = view.graph_gain(variant)
    if gain is None or gain.verdict is None:
        return ""
    call = f"one call of {variant}"
    return {
        "faster": f"A graph makes {call} {factor(gain.median)} as fast.",
        "slower": f"A graph makes {call} {factor(1 / gain.median)} slower.",
        "same": f"A graph makes no difference to {call}.",
        "undecided": f"Whether a graph helps {call} is undecided.",
    }[gain.verdict]
