"""A diff in tables and sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bench.formatting import MISSING, counted, listed, microseconds, size
from bench.model.modes import Series
from bench.publish.cases.run_view import origin
from bench.publish.diff.conclusion import conclusion, tally
from bench.publish.diff.record import LAUNCH, Change, Diff, Unmatched, timings_in
from bench.publish.document import Block, Fold, Heading, Items, Row, Table, Words, table, table_of
from bench.records.summary import UNROLLED, Summary

_HASH_DIGITS = 12
# GitHub refuses a comment of over 65,536 characters, and a row takes up to about 100.
_MOST_ROWS_IN_A_COMMENT = 600


def for_terminal(diff: Diff, old: Summary, new: Summary) -> Iterator[Block]:
    """The conclusion comes last, where it stays on the screen."""
    yield from _origins(old, new)
    yield from _case_tables(diff)
    yield from _context(diff)
    yield from ("", *tally(diff), "", *conclusion(diff))


def for_page(diff: Diff, old: Summary, new: Summary) -> Iterator[Block]:
    """The conclusion comes first, then what moved, and the rest is folded away."""
    yield from (*conclusion(diff), *tally(diff))
    yield Items(_origins(old, new))
    yield from particulars(diff)


def particulars(diff: Diff) -> Iterator[Block]:
    moved = [change for change in diff.all_changes if change.has_moved]
    # What fails comes first, so that it is never among the rows that are left out.
    moved.sort(key=lambda change: (not change.fails, -change.ratio))
    if moved:
        shown = moved[: _MOST_ROWS_IN_A_COMMENT // 2]
        yield _table(shown, with_case=True)
        if len(moved) > len(shown):
            yield f"{len(moved) - len(shown):,} more that moved are not shown."
    yield from _context(diff)
    everything = list(_case_tables(diff))
    rows = sum(len(block.rows) for block in everything if isinstance(block, Table))
    if everything and len(moved) + rows <= _MOST_ROWS_IN_A_COMMENT:
        yield Fold(f"All {counted(len(timings_in(diff.all_changes)), 'timing')}", everything)


def _origins(old: Summary, new: Summary) -> list[str]:
    return [f"old: {origin(old)}", f"new: {origin(new)}"]


def _case_tables(diff: Diff) -> Iterator[Block]:
    """Launch times and unrolled times are shown only where they say something of their own."""
    tables: dict[str, dict[str, list[Change]]] = {}
    for change in diff.all_changes:
        if diff.metric or change.metric not in (LAUNCH, UNROLLED) or change.has_moved:
            tables.setdefault(change.case, {}).setdefault(change.metric, []).append(change)
    for case, by_metric in tables.items():
        for metric, changes in by_metric.items():
            yield from ("", Heading(case, metric, level=4), _table(changes))


def _table(changes: Sequence[Change], with_case: bool = False) -> Table:
    def row(change: Change) -> Row:
        place: Row = {Words("case"): change.case, Words("metric"): change.metric}
        interval = MISSING if change.low is None else f"{change.low:.3f}-{change.high:.3f}"
        return (place if with_case else {}) | {
            Words("variant"): change.variant,
            "old µs": microseconds(change.old_us),
            "new µs": microseconds(change.new_us),
            "new/old": f"{change.ratio:.3f}",
            "95% interval": interval,
            Words("verdict"): "suspect" if change.suspect else change.verdict,
        }

    return table_of(list(map(row, changes)))


def _unmatched(title: str, unmatched: Sequence[Unmatched]) -> Iterator[Block]:
    cases: dict[tuple[str, str], list[str]] = {}
    for each in unmatched:
        cases.setdefault((listed(_short(each.series), 12), each.reason), []).append(each.case)
    lines = [
        f"{variants and f'{variants} on '}{listed(names, 40)}: {reason}."
        for (variants, reason), names in cases.items()
    ]
    if lines:
        yield from ("", Heading(title, level=4), Items(lines))


def _context(diff: Diff) -> Iterator[Block]:
    yield from _unmatched("Lost by the new run", diff.lost)
    yield from _unmatched("Not compared", diff.unmatched)
    yield from _unmatched("Compared by the host's time alone", diff.host_only)
    yield from _unmatched("Compared without the unrolled time", diff.not_unrolled)
    yield ""
    both, only_old, only_new = [], [], []
    for each in diff.environment:
        old, new = shown_condition(each.what, each.old), shown_condition(each.what, each.new)
        if each.old and each.new:
            both.append([each.what, old, new])
        elif each.old:
            only_old.append(f"{each.what} {old}")
        else:
            only_new.append(f"{each.what} {new}")
    if both:
        yield Heading("What else differs", level=4)
        yield table(map(Words, ["condition", "old", "new"]), both)
    elif not diff.environment:
        yield "Nothing that is recorded of the environments and inputs differs."
    notes = [
        f"Only the {side} run records {listed(facts, 40)}."
        for side, facts in (("old", only_old), ("new", only_new))
        if facts
    ]
    yield Items([*notes, *diff.notes])


def shown_condition(key: str, value: str | None) -> str:
    if value is None:
        return MISSING
    if key.endswith("_bytes") and value.isdecimal():
        return size(int(value))
    return value[:_HASH_DIGITS] if key.endswith("_sha256") else value


def _short(every: list[Series]) -> list[str]:
    """A variant that is there in several modes is named once."""
    counts = Counter(each.variant for each in every)
    names = (each.variant if counts[each.variant] > 1 else str(each) for each in every)
    return list(dict.fromkeys(names))
