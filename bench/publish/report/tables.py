"""The report's tables of runs. Each holds all the cases of a family, from all the runs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from bench.contract.registry import families
from bench.formatting import MISSING, judged, listed, microseconds
from bench.publish.cases import run_view
from bench.publish.cases.case_view import CaseView, case_record
from bench.publish.cases.family_views import all_views, views_of
from bench.publish.cases.side_by_side import LabelledRun, cases_in_runs
from bench.publish.diff.record import EVENT_INTERVAL
from bench.publish.document import (
    Block,
    Fold,
    Heading,
    Items,
    Note,
    Row,
    Table,
    Words,
    table_of,
)

# Beyond this, a list of findings is folded away.
_MOST_OPEN_FINDINGS = 24
# A folded table is named after its headers, but these would say nothing there.
_UNTELLING_HEADERS = ("", "run", "of")
_RUN = Words("run")
_STAR_KEY = "A star means that Python submits the variant's stream mode, which adds its own cost."
_HEADLINE_KEY = Note(
    "The fastest variant is the one with the least median GPU time. Its lead is over the next "
    "variant, and its speed-up is over the baseline. The last column gives what a graph gains for "
    "one call of it and a sync. A question mark means that the verdict is undecided. " + _STAR_KEY,
    "aside",
)


class StackedTables:
    """Gathers the rows of many cases and runs into few tables, which a reader can sort."""

    def __init__(self, subject_title: str) -> None:
        self._subject = Words(subject_title)
        # The rows are grouped by their table's first two columns, their subject and their name.
        self._rows: dict[object, dict[str, dict[object, list[Row]]]] = {}

    def add(self, subject: str, label: str, part: Table) -> None:
        """The rows that several runs have for one subject and one name will follow each other."""
        by_name = self._rows.setdefault(tuple(part.columns[:2]), {}).setdefault(subject, {})
        for cells in part.rows:
            first, *others = pairs = list(zip(part.columns, cells, strict=True))
            name = tuple(takewhile(lambda pair: isinstance(pair[0], Words), pairs))
            run = [(_RUN, label)] if label else []
            by_name.setdefault(name, []).append(
                dict([(self._subject, subject), first, *run, *others])
            )

    def __iter__(self) -> Iterator[Table]:
        for by_subject in self._rows.values():
            groups = (rows for by_name in by_subject.values() for rows in by_name.values())
            yield table_of([row for rows in groups for row in rows])


def headlines(runs: Sequence[LabelledRun]) -> Iterator[Block]:
    """Say who won each case, and then what the families find in several cases together."""
    names = dict.fromkeys(case for _, run in runs for case in run.summary.timing_cases)
    rows, sentences, unranked, ungated = [], [], [], []
    for case in cases_in_runs(runs, names):
        for place, own in case.views.items():
            # A winner is chosen by the best clock of its own run, whatever the others have.
            view, label = CaseView(runs[place].run.summary, own.name), _label(runs, place)
            where, views = _where(case.title, label), views_of(view.family)
            if said := views.headline(view):
                if view.unmatched or view.unverified:
                    yield Note(f"{where}: {said}", "warning")
                else:
                    sentences.append(f"{where}: {said}")
            if views.is_ranked_by_gpu_time and not view.ranking():
                unranked.append(where)
            elif views.is_ranked_by_gpu_time and not views.has_decision(view):
                rows.append(_headline_row(case.title, label, view))
                ungated += [label] if view.device_metric == EVENT_INTERVAL else []
    if rows:
        yield from (table_of(rows), _HEADLINE_KEY)
    if ungated:
        whose = f" of {listed(dict.fromkeys(ungated))}" if len(runs) > 1 else ""
        yield Note(
            f"Where gated_us is lacking, the GPU time{whose} is {EVENT_INTERVAL}. In a "
            "small case, that also counts the GPU's waits for the host.",
            "aside",
        )
    if unranked:
        yield f"No variant can be ranked in {listed(unranked)}."
    yield from _across_cases(runs)
    if len(sentences) > _MOST_OPEN_FINDINGS:
        yield Fold("What each of these cases shows", [Items(sentences)])
    elif sentences:
        yield Items(sentences)


def case_tables(runs: Sequence[LabelledRun]) -> Iterator[Block]:
    """Yield all that `show --details` says. Warnings and faults are never folded away."""
    main: dict[str, StackedTables] = {}
    details = StackedTables("case")
    alerts: dict[Note, list[str]] = {}
    remarks: list[str] = []
    for place, (_, run) in enumerate(runs):
        summary, label = run.summary, _label(runs, place)
        for case in summary.cases | summary.timing_cases:
            record, said = case_record(summary, case), []
            family = record.family if record else "other"
            for block, is_folded in _unfolded(run_view.case_blocks(summary, case, details=True)):
                if isinstance(block, Table):
                    pile = details if is_folded else main.setdefault(family, StackedTables("case"))
                    pile.add(case, label, block)
                elif isinstance(block, Note) and block.tone in ("warning", "fault"):
                    alerts.setdefault(block, []).append(_where(case, label))
                else:
                    said += _sentences(block)
            remarks += [f"{_where(case, label)}: {' '.join(said)}"] if said else []
    for alert, places in alerts.items():
        yield Note(f"{listed(places, len(places))}: {alert.text}", alert.tone)
    timed = [CaseView(run.summary, case) for _, run in runs for case in run.summary.timing_cases]
    for family, tables in main.items():
        yield Heading(f"The {family} cases")
        views = [view for view in timed if (view.family or "other") == family]
        yield _variants_in_words(family, views)
        yield from tables
        yield from _legends(views)
    folded = list(details)
    if remarks or folded:
        yield Heading("Details")
    if remarks:
        yield Fold("Each case in words", [Items(remarks)])
    for each in folded:
        titles = [title for title in each.columns[1:] if title not in _UNTELLING_HEADERS]
        yield Fold(f"{titles[0].capitalize()}: {listed(titles[1:])}", [each])


def _variants_in_words(family: str, views: Sequence[CaseView]) -> Items:
    """Whoever is sent the page may not have the manual."""
    known = families()[family].variants if family in families() else ()
    shown = {variant for view in views for variant in view.timings.variants}
    return Items([f"{each.name}: {each.description}" for each in known if each.name in shown])


def _legends(views: Sequence[CaseView]) -> Iterator[Note]:
    yield from run_view.legends(views)
    if any(view.through_python and views_of(view.family).stars_python for view in views):
        yield Note(_STAR_KEY, "aside")


def _label(runs: Sequence[LabelledRun], place: int) -> str:
    return runs[place].label if len(runs) > 1 else ""


def _where(case: str, label: str) -> str:
    return f"{case} in {label}" if label else case


def _headline_row(case: str, label: str, view: CaseView) -> Row:
    best, *others = view.ranking()
    row: Row = {Words("case"): case, _RUN: label} if label else {Words("case"): case}
    row |= {Words("fastest"): view.starred(best), "GPU µs": microseconds(view.device_us(best))}
    if view.timings.unrolled:
        row["unrolled µs"] = microseconds(view.unrolled_us(best))
    return row | {
        Words("next"): others[0] if others else MISSING,
        Words("lead"): judged(view.speed_up(best, over=others[0]) if others else None),
        Words("baseline"): view.baseline or MISSING,
        Words("speed-up"): judged(view.speed_up(best, over=view.baseline)),
        Words("graph speed-up"): judged(view.graph_gain(best)),
    }


def _across_cases(runs: Sequence[LabelledRun]) -> Iterator[Block]:
    """Take one family at a time, so that each key stands under its own table."""
    for views in all_views():
        tables, keys = StackedTables("fit"), dict[Note, None]()
        for place, (_, run) in enumerate(runs):
            subject = ""
            for block in views.run_blocks(run.summary, level=3):
                if isinstance(block, Heading):
                    subject = block.text
                elif isinstance(block, Table):
                    tables.add(subject, _label(runs, place), block)
                elif isinstance(block, Note):
                    keys[block] = None
        yield from tables
        yield from keys


def _unfolded(blocks: Iterable[Block], is_folded: bool = False) -> Iterator[tuple[Block, bool]]:
    for block in blocks:
        if isinstance(block, Fold):
            yield from _unfolded(block.blocks, True)
        else:
            yield block, is_folded


def _sentences(block: Block) -> list[str]:
    match block:
        case str(text) | Note(text) | Heading(detail=text):
            return [f"{text.rstrip('.')}."] if text else []
        case Items(lines):
            return list(lines)
    return []
