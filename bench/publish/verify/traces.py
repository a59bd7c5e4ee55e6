"""Coverage, ordering and counts of traces, from their files or else within the summary."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from bench.errors import CheckError
from bench.families.softmax.cases import TILE
from bench.families.softmax.variants import BY_NAME
from bench.formatting import counted
from bench.publish.case_view import case_shape
from bench.publish.verify.hashes import noting_fault
from bench.publish.verify.timings import field_differences
from bench.publish.verify.work import row_tiles
from bench.records.files import trace_file
from bench.records.ordering import Ordering
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, Summary, TraceRecord
from bench.records.traces import Trace
from bench.records.verification import Check


def check_traces(run: SavedRun) -> Check:
    check, summary = Check("traces", run.name), run.summary
    replayed = []
    for record in summary.traces:
        subject = f"{run.summary_name}, trace {record.case}/{record.file}"
        check.faults += [f"{subject}: {fault}." for fault in _inconsistencies(summary, record)]
        if record.saved and run.has_evidence(record.case):
            with noting_fault(check):
                trace = run.trace(record)
                try:
                    _replay(summary, record, trace)
                    replayed.append(record)
                except CheckError as fault:
                    check.faults.append(f"{trace_file(record.case, record.file)}: {fault}.")
    listings = Counter((record.case, record.file) for record in summary.traces)
    check.faults += [
        f"{run.summary_name} lists the trace {case}/{file} {count:,} times."
        for (case, file), count in listings.items()
        if count > 1
    ]
    counted_checks = summary.saved_validation.trace_checks
    # A variant that failed later had its earlier traces counted, but not kept.
    if counted_checks not in (0, len(summary.traces)) and not any(
        case.failed for case in summary.cases.values()
    ):
        check.faults.append(
            f"{run.summary_name} counts {counted_checks:,} traces, "
            f"but lists {len(summary.traces):,}."
        )
    if replayed:
        tasks = counted(sum(record.tasks for record in replayed), "task")
        check.verified.append(
            f"{tasks} in {counted(len(replayed), 'file')}, all there and in order"
        )
    if unsaved := sum(not (each.saved and run.has_evidence(each.case)) for each in summary.traces):
        check.verified.append(f"{counted(unsaved, 'record')} consistent within the summary")
        check.not_checked.append(
            f"Task order in {counted(unsaved, 'trace')}: their files are not here."
        )
    return check


def _ordering(record: TraceRecord) -> Ordering:
    """A variant of another release is held to what every variant promises."""
    variant = BY_NAME.get(record.variant)
    return variant.ordering if variant and variant.ordering else Ordering.REPEATABLE


def _replay(summary: Summary, record: TraceRecord, trace: Trace) -> None:
    case = summary.cases[record.case]
    if len(trace.b) != case.rows or not _has_tiles_of(case, trace):
        raise CheckError(f"its tasks do not cover the rows and tiles of {record.case}")
    trace.check(_ordering(record))
    found = trace.record(record.case, record.file, emulated=summary.emulated, saved=True)
    if differences := list(field_differences(record, found)):
        raise CheckError(f"in the summary, {'; '.join(differences)}")


def _has_tiles_of(case: CaseRecord, trace: Trace) -> bool:
    in_row_order = np.all(np.diff(trace.tile_rows) >= 0)
    return bool(in_row_order) and np.array_equal(np.bincount(trace.tile_rows), row_tiles(case))


def _inconsistencies(summary: Summary, record: TraceRecord) -> Iterator[str]:
    if record.tasks != 2 * record.tiles + record.rows:
        yield f"{record.tasks:,} tasks are not two a tile and one a row"
    shape = case_shape(summary, record.case)
    if shape and (
        record.rows != shape.rows
        or not 0 <= record.tiles * TILE - shape.elements < TILE * shape.rows
    ):
        yield "its rows or tiles are not the case's"
    early = record.b_before_last_a, record.c_before_last_a, record.c_before_last_b
    if any(early) and _ordering(record) is Ordering.PHASES:
        yield f"its phases overlap, which those of {record.variant} may not"
    # The last B follows the last A, and no task of the last row can be early.
    if not (0 <= early[0] < record.rows and 0 <= early[1] <= early[2] < record.tiles):
        yield "its counts of early tasks are impossible"
    if summary.emulated and record.span_us is not None:
        yield "it has a duration, which no emulated trace can have"
    if min(record.span_us or 0, record.repeated_a, record.repeated_b) < 0:
        yield "its duration or a count of repeats is negative"
    if (record.repeated_a or record.repeated_b) and _ordering(record) is not Ordering.REPEATABLE:
        yield f"it repeats tasks, which {record.variant} may not"
    if len(record.observed_sms) > (sms := summary.environment.sms or len(record.observed_sms)):
        yield f"it ran on {len(record.observed_sms):,} SMs, but the GPU has {sms:,}"
    if case := summary.cases.get(record.case):
        if record.variant not in case.passed:
            yield f"{record.variant} is not among the variants that passed"
        if summary.settings.traces == ("none" if record.saved else "all"):
            saved = "saved" if record.saved else "not saved"
            yield f"it is {saved}, although the run had --traces {summary.settings.traces}"
