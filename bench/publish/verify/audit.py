"""Runs every check, and gathers the outcomes in one record."""

from collections.abc import Collection
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from bench.devices.sources import has_changed
from bench.formatting import counted, listed
from bench.publish.article.bound import CitedRuns
from bench.publish.cases.disturbances import disturbances
from bench.publish.cases.family_views import all_views, views_of
from bench.publish.verify.article import check_stored_values
from bench.publish.verify.consistency import check_consistency
from bench.publish.verify.hashes import check_hashes
from bench.publish.verify.rebuilding import check_rebuilt
from bench.publish.verify.traces import check_traces
from bench.records.format1 import RECORDED_KERNELS
from bench.records.saved_run import SavedRun
from bench.records.summary import Source, Summary, read_versioned
from bench.records.sweep_record import spelled_point
from bench.records.verification import Check, Verification


def verify_evidence(run: SavedRun) -> Verification:
    """Check all that the run's own files can show."""
    carried = read_versioned(run.summary_path, Verification, "a run's summary")
    hashes, hash_counts = check_hashes(run)
    work = _check_work(run)
    checks = [hashes, check_rebuilt(run, carried), check_traces(run), work]
    checks += [check_consistency(run), _check_completeness(run)]
    if carried.article_values:
        checks.append(check_stored_values(CitedRuns(run), carried.article_values))
    work.not_checked.append(
        "Outputs: they were checked when the run was made, and that is not repeated."
    )
    if not (run.summary.cases or run.summary.timing_cases or run.summary.traces):
        work.faults.append(f"{run.summary_name} has no finished case, so nothing was checked.")
    if carried.passed is False:
        work.faults.append(f"{run.summary_name} is the record of a verification that failed.")
    record = replace(
        begin_verification(run.summary, run.summary.kernel_sources),
        hash_verification=hash_counts,
        article_values=carried.article_values,
        sources=carried.sources,
    )
    for views in all_views():
        views.verify_run(run, carried, record, work)
    if record.kernels_changed is None:
        work.not_checked.append(
            "Whether the kernels have changed: the run has no hash of each variant's source."
        )
    if users := sorted({each.file for each in run.summary.kernel_sources if each.is_users}):
        work.not_checked.append(f"Whether your own {listed(users)} changed since the run.")
    record.add(checks)
    return record


def _check_work(run: SavedRun) -> Check:
    check, summary = Check("work", run.name), run.summary
    points = summary.points
    for name, record in summary.cases.items():
        nodes = summary.graph_nodes.get(name, {})
        faults = list(views_of(record.family).case_faults(name, record, nodes))
        at = f" at {spelled_point(points[name])}" if name in points else ""
        faults += (f"{variant} failed its checks: {why}" for variant, why in record.failed.items())
        if doubtful := dict.fromkeys([*record.unverified, *record.unmatched]):
            faults.append(f"the outputs of {listed(doubtful)}{at} were not shown to be right")
        check.faults += [f"{run.summary_name}, {name}: {fault}." for fault in faults]
    if summary.cases:
        check.verified.append(f"the sizes of {counted(len(summary.cases), 'case')} add up")
    return check


def _check_completeness(run: SavedRun) -> Check:
    """What the conclusion must not pass over. Only a point that failed its checks is a fault."""
    check, summary = Check("completeness", run.name, warnings=disturbances(run)), run.summary
    if summary.unfinished:
        check.shortfalls.append(
            f"The run '{run.name}' is unfinished: it lacks {listed(summary.unfinished, 3)}."
        )
    for case, failure in summary.failed_points.items():
        if failure.kind == "check":
            check.faults.append(f"{run.summary_name}, {case}: {failure.reason}")
    if summary.failed_points:
        check.shortfalls.append(
            f"The run '{run.name}' could not measure {listed(summary.failed_points, 3)}."
        )
    if run.folder is None or (summary.timing_cases and not summary.cases):
        check.shortfalls.append(
            f"Nothing was recomputed for '{run.name}', because its summary comes without the raw "
            "files of a run."
        )
    if summary.emulated:
        check.warnings.append("The run was emulated, so it has no timings.")
    return check


def begin_verification(summary: Summary, sources: Collection[Source]) -> Verification:
    changes = [has_changed(source) for source in sources if not source.is_users]
    if not sources and summary.environment.kernel_sha256 not in (None, RECORDED_KERNELS):
        changes.append(True)
    return Verification(
        **asdict(summary),
        checked_at=datetime.now(UTC).isoformat(),
        kernels_changed=any(changes) if changes else None,
    )


def verify_cited_runs(record: Verification, runs: CitedRuns) -> None:
    """A value is only as good as the run that it is bound to."""
    for name, (run, _) in runs.opened.items():
        if name is not None:
            cited = verify_evidence(run)
            changed = ", with other kernels than today's" if cited.kernels_changed else ""
            scope = "its files" if run.summary.cases and run.folder else "its summary alone"
            check = Check("cited run", name, [f"{name}, from {scope}{changed}"])
            check.faults += [f"In {name}: {fault}" for fault in cited.faults]
            check.shortfalls += cited.shortfalls
            check.warnings += [f"In {name}: {warning}" for warning in cited.warnings]
            record.add([check])
