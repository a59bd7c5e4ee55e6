"""A verification in tables and sentences."""

from collections.abc import Iterator

from bench.formatting import counted
from bench.publish.document import Block, Heading, Items, Note, Words, table
from bench.records.verification import BOUND_VALUES, Check, UnboundValue, Verification

_SHOWN_FAULTS = 50
_SHOWN_CANDIDATES = 3


def verification_blocks(record: Verification) -> Iterator[Block]:
    checks = record.checks or []
    rows = ([each.name, *_outcome(each)] for each in checks if each.verified or each.faults)
    yield table(map(Words, ["check", "result", "what held"]), rows)
    if left := [line for check in checks for line in check.not_checked]:
        yield from ("", Heading("Not checked", level=4), Items(left))
    if record.kernels_changed:
        yield ""
        yield Note(
            "The kernels have changed since this run, so its figures may not hold for today's.",
            "warning",
        )


def conclusion_note(record: Verification) -> Note:
    if not record.passed:
        return Note(record.conclusion or "", "fault")
    is_clear = record.verified and not record.warnings
    return Note(record.conclusion or "", "strong" if is_clear else "warning")


def meaning_blocks(record: Verification) -> Iterator[Block]:
    if ratios := [each for each in record.article_values or [] if each.meaning]:
        yield Heading("What each ratio means", level=4)
        for each in ratios:
            case = f"{each.run}:{each.case}" if each.run else each.case
            yield f"line {each.line}: {each.meaning} ({case}, {each.metric}, {each.stat})"
        yield ""


def unbound_blocks(record: Verification) -> Iterator[Block]:
    if record.unbound_values:
        yield Heading("Not bound, and so not checked", level=4)
        for value in record.unbound_values:
            yield from _unbound(value)
        yield ""


def fault_blocks(record: Verification) -> Iterator[Block]:
    for check in record.checks or []:
        # A writer needs every wrong value, whereas one bad file can fail a thousand figures.
        shown = check.faults if check.name == BOUND_VALUES else check.faults[:_SHOWN_FAULTS]
        yield from (Note(fault, "fault") for fault in shown)
        if hidden := len(check.faults) - len(shown):
            yield f"{hidden:,} more in {check.name}; `verify --json` has them all."
        if check.faults and check.name == BOUND_VALUES:
            yield (
                "A hedge is read only right before a number, as in 'at least 15 µs'. Its unit and "
                "comparing words are read only right after it or in its column's header, as in "
                "'25% faster', '1.3x slower' or '4 µs less time'."
            )


def _outcome(check: Check) -> tuple[str, str]:
    if check.faults:
        return "FAILED", counted(len(check.faults), "fault")
    return "passed", "; ".join(check.verified)


def _unbound(value: UnboundValue) -> Iterator[str]:
    outcome = "could be" if value.candidates else "matches no measurement"
    yield f"line {value.line}: {value.printed} {outcome}"
    yield from (f"  <!-- {each} -->" for each in value.candidates[:_SHOWN_CANDIDATES])
    if value.candidate_count > _SHOWN_CANDIDATES:
        yield f"  or {value.candidate_count - _SHOWN_CANDIDATES:,} more"
