"""Figures against their provenance, and that against the runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from bench.errors import UsageError
from bench.formatting import counted
from bench.publish.article.bound import CitedRuns
from bench.publish.article.scan import Article
from bench.publish.verify.hashes import noting_fault
from bench.records.files import hash_file
from bench.records.provenance import (
    PROVENANCE_FILE,
    Provenance,
    default_figure_folder,
    read_provenance,
)
from bench.records.saved_files import EvidenceError, SavedFiles, file_within
from bench.records.summary import SUMMARY_FILE
from bench.records.verification import Check, Verification


def verify_figures(
    record: Verification, runs: CitedRuns, given: Sequence[Path], article: Article | None
) -> None:
    """Check the given folders, or else the default ones and those that the article shows."""
    check, main = Check("figures"), runs.main
    shown = [] if given or article is None else _folders_shown(article)
    nearby = [default_figure_folder(main.name), *([main.folder / "figures"] if main.folder else [])]
    found = [each for each in (*shown, *nearby) if (each / PROVENANCE_FILE).is_file()]
    counts = []
    for folder in {each.resolve(): each for each in reversed(given or found)}.values():
        try:
            drawn = read_provenance(folder)
        except UsageError:
            if given:
                raise
            check.not_checked.append(f"Figures in {_named(folder)}: its provenance is unreadable.")
            continue
        if drawn.runs:
            is_ours = _check_overlaid_inputs(check, folder, drawn, runs.all, folder in shown)
            if given and not is_ours:
                check.faults.append(f"{_named(folder)} was drawn from other runs.")
            if is_ours or given or folder in shown:
                counts.append(_check_pictures(check, folder, drawn))
            continue
        source = next((run for run in runs.all if run.run_id == drawn.run_id), None)
        # A run of the same name and another id was recorded again, so the article's are stale.
        is_stale = given or (folder in shown and any(run.name == drawn.run for run in runs.all))
        if source:
            _check_inputs(check, folder, drawn, source)
        elif is_stale:
            check.faults.append(f"{_named(folder)} was drawn from another run, {drawn.run_id}.")
        else:
            check.not_checked.append(f"{_named(folder)} shows another run, {drawn.run_id}.")
        if source or given or folder in shown:
            counts.append(_check_pictures(check, folder, drawn))
    if not (given or found):
        check.not_checked.append("Figure hashes: no figures were found. --figures names a folder.")
    record.figure_output_hashes_verified = sum(counts) if counts else None
    record.add([check])


def _folders_shown(article: Article) -> list[Path]:
    local = (each for each in article.images if not re.match(r"\w+:|//", each))
    paths = (unquote(re.split("[?#]", each)[0]) for each in local)
    return [(article.path.parent / path).parent for path in paths if "\0" not in path]


def _named(folder: Path) -> str:
    """Without its parents, as a record may be published."""
    return f"{folder.resolve().name}/"


def _check_pictures(check: Check, folder: Path, drawn: Provenance) -> int:
    verified = 0
    for name, digest in drawn.pictures.items():
        with noting_fault(check, _named(folder)):
            if hash_file(file_within(folder, name)) != digest:
                raise EvidenceError(folder / name, name, "has changed since it was drawn")
            verified += 1
    check.verified.append(f"{counted(verified, 'file')} in {_named(folder)}, as drawn")
    return verified


def _check_inputs(check: Check, folder: Path, drawn: Provenance, run: SavedFiles) -> None:
    inputs = {name: digest for each in drawn.figures for name, digest in each.inputs.items()}
    if run.folder is None and drawn.run != run.name:
        if inputs.get(SUMMARY_FILE) != run.digest(SUMMARY_FILE):
            check.not_checked.append(f"The inputs of {_named(folder)}: another copy of this run.")
        return
    for name, digest in inputs.items():
        if run.folder or name == SUMMARY_FILE:
            with noting_fault(check):
                if run.digest(name) != digest:
                    raise run.fault(name, f"has changed since {_named(folder)} was drawn from it")


def _check_overlaid_inputs(
    check: Check, folder: Path, drawn: Provenance, runs: Sequence[SavedFiles], is_shown: bool
) -> bool:
    """Returns whether any of the runs at hand is among those that the figures show."""
    is_ours = False
    digests = {run.digest(SUMMARY_FILE) for run in runs}
    # Runs that began in the same second share an id, so a run that matches one is no other's.
    unmatched = [
        run
        for run in runs
        if all(run.digest(SUMMARY_FILE) != each.summary_sha256 for each in drawn.runs)
    ]
    for each in drawn.runs:
        if each.summary_sha256 in digests:
            is_ours = True
        elif changed := next((run for run in unmatched if run.run_id == each.run_id), None):
            is_ours = True
            problem = f"has changed since {_named(folder)} was drawn from it"
            check.faults.append(changed.fault(SUMMARY_FILE, problem).portable)
        elif is_shown and any(run.name == each.run for run in unmatched):
            check.faults.append(f"{_named(folder)} was drawn from another run, {each.run_id}.")
        else:
            check.not_checked.append(f"{_named(folder)} also shows another run, {each.run_id}.")
    return is_ours
