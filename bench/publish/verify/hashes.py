"""A run's files against its manifest."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.formatting import counted, listed
from bench.records import files
from bench.records.saved_files import EvidenceError, portable_name
from bench.records.saved_run import SavedRun
from bench.records.summary import SUMMARY_FILE
from bench.records.verification import Check, HashCounts


@contextmanager
def noting_fault(check: Check, folder: str = "") -> Iterator[None]:
    """One fault must not hide the others. `folder` is put before the name of a file."""
    try:
        yield
    except EvidenceError as fault:
        if (message := folder + fault.portable) not in check.faults:
            check.faults.append(message)


def check_hashes(run: SavedRun) -> tuple[Check, HashCounts | None]:
    check = Check("file hashes", run.name)
    if run.folder is None:
        check.not_checked.append("File hashes: a bare summary has no manifest.")
        return check, None
    if not (run.folder / files.MANIFEST_FILE).is_file():
        check.faults.append(f"{files.MANIFEST_FILE} is missing.")
        return check, None
    # Arrays are large, and no figure rests on them, so a published run may go without.
    arrays = set(map(files.arrays_file, run.summary.cases))
    remote = {name for name in arrays if name in run.manifest and not run.path_of(name).exists()}
    verified = 0
    for name in (name for name in run.manifest if name not in remote):
        with noting_fault(check):
            run.require_unchanged([name])
            verified += 1
    needed = set(_needed_files(run))
    if unlisted := sorted(needed - set(run.manifest)):
        cure = " If the run was killed, `run --resume` mends that." if run.manifest_lags else ""
        check.faults.append(f"{files.MANIFEST_FILE} lacks {listed(unlisted, 3)}.{cure}")
    # Otherwise a summary could disown the files that contradict it.
    if disowned := sorted(set(run.manifest) - needed - arrays):
        named = listed(map(portable_name, disowned), 3)
        check.faults.append(f"{run.summary_name} does not account for {named}.")
    present = (path for part in files.CASE_FOLDERS for path in (run.folder / part).rglob("*"))
    names = {path.relative_to(run.folder).as_posix() for path in present if path.is_file()}
    if strays := sorted(names - needed - set(run.manifest)):
        check.not_checked.append(f"Files that are no part of the run: {listed(strays, 3)}.")
    if remote:
        check.not_checked.append(f"Arrays that are listed but absent: {listed(sorted(remote), 3)}.")
    check.verified.append(f"{counted(verified, 'file')} as in the manifest")
    return check, HashCounts(verified, len(remote))


def _needed_files(run: SavedRun) -> Iterator[str]:
    summary = run.summary
    yield SUMMARY_FILE
    yield from (files.samples_file(case) for case in summary.timing_cases if case in summary.cases)
    yield from (files.life_file(case) for case, each in summary.timing_cases.items() if each.life)
    yield from (files.trace_file(trace.case, trace.file) for trace in summary.traces if trace.saved)
    for case in summary.cases:
        yield from (files.graph_file(case, each) for each in summary.graph_nodes.get(case, {}))
