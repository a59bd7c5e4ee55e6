"""Coverage, ordering and counts of traces, from their files or else within the summary."""

from collections import Counter
from collections.abc import Iterator

from bench.contract.registry import families
from bench.errors import CheckError
from bench.formatting import counted
from bench.publish.cases.case_view import case_record
from bench.publish.cases.family_views import views_of
from bench.publish.verify.differences import differences
from bench.publish.verify.hashes import noting_fault
from bench.records.files import trace_file
from bench.records.saved_run import SavedRun
from bench.records.summary import Summary, TraceRecord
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


def _replay(summary: Summary, record: TraceRecord, trace: Trace) -> None:
    case = summary.cases[record.case]
    if not views_of(case.family).covers(case, trace):
        raise CheckError(f"its tasks do not cover the work of {record.case}")
    trace.check()
    family = families().get(case.family)
    facts = family.trace_facts(trace) if family else {}
    found = trace.record(record.case, record.file, facts, emulated=summary.emulated, saved=True)
    if wrong := list(map(str, differences(record, found))):
        raise CheckError(f"in the summary, {'; '.join(wrong[:10])}")


def _inconsistencies(summary: Summary, record: TraceRecord) -> Iterator[str]:
    if described := case_record(summary, record.case):
        yield from views_of(described.family).trace_faults(described, record)
    if summary.emulated and record.span_us is not None:
        yield "it has a duration, which no emulated trace can have"
    if (record.span_us or 0) < 0:
        yield "its duration is negative"
    if len(record.observed_sms) > (sms := summary.environment.sms or len(record.observed_sms)):
        yield f"it ran on {len(record.observed_sms):,} SMs, but the GPU has {sms:,}"
    if case := summary.cases.get(record.case):
        if record.variant not in case.passed:
            yield f"{record.variant} is not among the variants that passed"
        if summary.settings.traces == ("none" if record.saved else "all"):
            saved = "saved" if record.saved else "not saved"
            yield f"it is {saved}, although the run had --traces {summary.settings.traces}"
    elif summary.cases:
        yield "its case is not among the finished ones"
