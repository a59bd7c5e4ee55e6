"""Builds a run's summary again, and compares the whole of it with the stored one.

Figures come from the raw files, by the code that wrote them. A reading that only the summary has,
such as a set-up time, is copied, but only to the keys where the run must or may have it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from bench.contract.registry import families
from bench.formatting import counted, listed
from bench.model.modes import GRAPH, Series
from bench.model.repeat import LOOP_KERNELS
from bench.publish.cases.family_views import views_of
from bench.publish.sweeps.lines import crossovers_of
from bench.publish.verify.differences import differences, unknown_keys
from bench.publish.verify.hashes import noting_fault
from bench.records.files import count_drawn_nodes, graph_file, read_text, samples_file
from bench.records.samples import Samples
from bench.records.saved_run import SavedRun
from bench.records.summary import (
    AA_CONTROL,
    EMPTY_SYNC,
    METRICS,
    UNROLLED,
    CaseRecord,
    CaseTimings,
    Summary,
    calls_that_fit,
)
from bench.records.verification import Check, Verification


def check_rebuilt(run: SavedRun, carried: Verification) -> Check:
    check, summary = Check("summary", run.name), run.summary
    # The study's record lists no cases, and so does not say what it should hold.
    if summary.cases or summary.settings.cases:
        written = msgspec.json.decode(read_text(run.summary_path, "a run's summary"))
        found = [*unknown_keys(written, carried), *differences(summary, _rebuilt(run, check))]
        check.faults += [f"{run.summary_name}: {each}." for each in found]
    if run.folder and summary.cases:
        records = sum(timings.samples for timings in summary.timing_cases.values())
        graphs = sum(map(len, summary.graph_nodes.values()))
        check.verified.append(
            f"built again from {counted(records, 'timing record')} and {counted(graphs, 'graph')}"
        )
        check.not_checked.append(
            "What only the summary records: the environment, the settings, the description of "
            "each case, the passes of your loops, set-up times, throttling, and batch sizes that "
            "no option fixed."
        )
    else:
        check.not_checked.append("Percentiles, ratios and node counts: there are no raw samples.")
    return check


def _rebuilt(run: SavedRun, check: Check) -> Summary:
    stored = run.summary
    fresh = replace(stored, cases={}, timing_cases={}, graph_nodes={}, chain_fits=[])
    for case, record in stored.cases.items():
        fresh.cases[case] = _record(stored, case)
        # What cannot be read is a fault already, and then the stored figures stand.
        nodes = _exactly(record.ran, stored.graph_nodes.get(case, {}))
        for variant in record.ran if run.folder else ():
            with noting_fault(check):
                nodes[variant] = run.parse(graph_file(case, variant), count_drawn_nodes)
        fresh.graph_nodes[case] = nodes
        if record.ran and not stored.emulated:
            fresh.timing_cases[case] = timings = stored.timing_cases.get(
                case, CaseTimings(0, {}, {})
            )
            with noting_fault(check):
                fresh.timing_cases[case] = _timings(run, case, timings, nodes)
    if stored.format_version > 1:
        fresh.environment = replace(stored.environment, kernel_sha256=stored.sources_sha256)
    _add_totals(fresh)
    return fresh


def _add_totals(fresh: Summary) -> None:
    """What follows from the cases together."""
    counts = fresh.saved_validation = replace(fresh.saved_validation)
    counts.timing_records = sum(timings.samples for timings in fresh.timing_cases.values())
    # A variant that failed had its earlier traces counted, but not kept.
    if not any(record.failed for record in fresh.cases.values()):
        counts.trace_checks = len(fresh.traces)
    asked = fresh.points or [*fresh.cases, *fresh.settings.cases]
    fresh.settings = replace(fresh.settings, cases=_exactly(asked, fresh.settings.cases))
    sweeps = {each.name: each for each in fresh.sweeps}.values()
    fresh.sweeps = [replace(each, crossovers=crossovers_of(fresh, each)) for each in sweeps]
    for family in families().values():
        family.summarise(fresh)


def _record(summary: Summary, case: str) -> CaseRecord:
    stored = summary.cases[case]
    ran, roles, skipped = stored.ran, stored.roles, stored.skipped
    record = replace(
        stored,
        baseline=next(iter(roles), None),
        featured=[name for name in stored.featured if name in roles],
        resources=_exactly(ran, stored.resources),
        untraced=_at_most(ran, stored.untraced),
        configs=_at_most(roles, stored.configs),
        through_python=[name for name in stored.through_python if name in roles],
        allows_races=[name for name in stored.allows_races if name in roles],
        agreements=_at_most(stored.assurances, stored.agreements),
        graph_costs=_at_most(stored.assurances, stored.graph_costs),
        plan_sha256=_at_most(roles, stored.plan_sha256),
        loops=_exactly(_looping(stored), stored.loops),
        compilers=_at_most(roles, stored.compilers),
        sources={},
    )
    if own := views_of(record.family).rebuilt_outcomes(record):
        return own
    asked = [name for name in roles if stored.was_requested(name, summary.settings)]
    record.assurances = {}
    record.failed = _at_most(asked, stored.failed)
    record.skipped = _at_most(set(asked) - set(record.failed), skipped)
    record.passed = _exactly(sorted(set(asked) - {*record.failed, *record.skipped}), stored.passed)
    if summary.format_version > 1:
        record.sources = _at_most(asked, stored.sources) | _exactly(ran, stored.sources)
        traced = (trace.variant for trace in summary.traces if trace.case == case)
        record.task_graphs = _exactly(traced, stored.task_graphs)
    return record


def _looping(record: CaseRecord) -> list[str]:
    built_from = ((name, each) for name in record.ran for each in record.sources.get(name, ()))
    return [name for name, source in built_from if source.file == LOOP_KERNELS]


def _timings(
    run: SavedRun, case: str, stored: CaseTimings, nodes: Mapping[str, int]
) -> CaseTimings:
    record, settings = run.summary.cases[case], run.summary.settings
    samples = _samples(run, case, stored)
    figures = samples.summarise(record)
    if run.summary.format_version == 1 and record.floors:
        # Format 1 set the host's times of two variants against each other only in `compare`.
        figures.paired_completion_ratios = samples.completion_ratios()
    captured = [variant for variant, count in nodes.items() if count != 0]
    timings = replace(
        stored,
        timing_variants=figures.timing_variants,
        paired_completion_ratios=figures.paired_completion_ratios,
        gated_ratios=figures.gated_ratios,
        unrolled_ratios=figures.unrolled_ratios,
        control=None,
        batches=_exactly(record.ran, stored.batches),
        setup=_at_most(record.ran, stored.setup) | _exactly(captured, stored.setup),
        life={},
    )
    # The control repeats the baseline or, if that was skipped, the first variant that ran.
    twin = next(filter(record.ran.__contains__, record.roles), None)
    if AA_CONTROL in samples.names and twin:
        timings.control = samples.control(Series.graph(twin))
    if stored.life:
        timings.life = dict(views_of(record.family).life(run, case))
    _add_gaps(timings, samples, is_raw=run.folder is not None)
    if settings.batch and not settings.cold and views_of(record.family).has_fixed_batches:
        _fix_batches(timings, settings.batch, nodes)
    if run.folder:
        timings.samples, timings.rounds = figures.samples, figures.rounds
    else:
        _keep_figures(timings, stored)
    return timings


def _samples(run: SavedRun, case: str, stored: CaseTimings) -> Samples:
    """Those of the variants that ran. Without raw files, the medians stand in as one round."""
    record = run.summary.cases[case]
    graphs = [str(Series.graph(variant)) for variant in record.ran]
    if run.folder:
        samples = run.samples(case)
        if np.any(np.sort(samples.positions) != np.arange(len(samples.names))):
            raise run.fault(samples_file(case), "has positions in a round that do not count from 0")
        if absent := [name for name in graphs if name not in samples.names]:
            raise run.fault(samples_file(case), f"lacks {listed(absent)}")
    else:
        names = list(dict.fromkeys([*stored.timing_variants, *graphs]))
        every = map(Series.parse, names)
        medians = [[stored.median(each, metric) or np.nan for metric in METRICS] for each in every]
        samples = Samples(names, np.arange(len(names))[None], np.array([medians])).of_case(record)
    possible = {str(Series(variant, mode.name)) for variant in record.ran for mode in record.modes}
    possible = (possible - set(record.skipped)) | {EMPTY_SYNC, AA_CONTROL}
    # The stored order decides between variants whose medians are equal.
    names = list(dict.fromkeys([*stored.timing_variants, *samples.names]))
    return samples.keeping([name for name in names if name in possible & set(samples.names)])


def _add_gaps(timings: CaseTimings, samples: Samples, is_raw: bool) -> None:
    """A series has a reason exactly if it lacks samples. Medians show only a lack of them all."""
    turns = [name for name in samples.names if name != EMPTY_SYNC]
    graphs = [name for name in turns if name == AA_CONTROL or Series.parse(name).mode == GRAPH.name]
    taken = {name: ~np.isnan(samples.of(name, UNROLLED)) for name in graphs}
    last = max((int(at) for each in taken.values() for at in np.flatnonzero(each)), default=-1)
    rounds = timings.unrolled_rounds = max(timings.unrolled_rounds, last + 1)
    lacks_gated = [name for name in turns if np.isnan(samples.of(name, "gated_us")).any()]
    lacks_unrolled = [name for name in graphs if not taken[name][:rounds].all()]
    if not is_raw:
        lacks_gated += _at_most(turns, timings.missing_samples)
        lacks_unrolled += _at_most(graphs, timings.missing_unrolled)
    timings.missing_samples = _exactly(lacks_gated, timings.missing_samples)
    timings.missing_unrolled = _exactly(lacks_unrolled, timings.missing_unrolled)
    unrolled = [each for each in samples.variants if taken[str(Series.graph(each))].any()]
    possible = _at_most(samples.variants if rounds else (), timings.unrolled)
    timings.unrolled = possible | _exactly(unrolled, timings.unrolled)


def _fix_batches(timings: CaseTimings, batch: int, nodes: Mapping[str, int]) -> None:
    """With --batch, the calls in a batch or a graph follow from the nodes of one call."""
    for variant, count in nodes.items():
        calls = min(batch, calls_that_fit(count or 1))
        if batches := timings.batches.get(variant):
            timings.batches[variant] = replace(batches, gated=calls)
        if shape := timings.unrolled.get(variant):
            timings.unrolled[variant] = replace(shape, calls=calls)


def _keep_figures(timings: CaseTimings, stored: CaseTimings) -> None:
    """Medians alone imply which figures there are, but not their values."""
    for name, spreads in timings.timing_variants.items():
        spreads |= _at_most(spreads, stored.timing_variants.get(name, {}))
    tables = list(
        zip(timings.ratios_by_metric.values(), stored.ratios_by_metric.values(), strict=True)
    )
    if timings.control and stored.control:
        tables.append((timings.control.ratios, stored.control.ratios))
    for ratios, kept in tables:
        for key, ratio in _at_most(ratios, kept).items():
            ratios[key] = ratio if ratios[key].verdict else replace(ratio, verdict=None)


def _exactly(keys: Iterable[str], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A key that is not stored gets None, and is then reported as missing."""
    return {key: stored.get(key) for key in keys}


def _at_most(keys: Collection[str], stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key in keys}
