"""What the softmax families add to a run's tables and to its verification."""

from collections.abc import Iterator, Mapping

import numpy as np

from bench.contract.registry import families
from bench.families.softmax.cases import RAGGED_GROUP, TILE, Case, case_from_name
from bench.families.softmax.layout import REPEATABLE
from bench.formatting import counted
from bench.model.plan import Array
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews
from bench.publish.cases.tables import described_table
from bench.publish.document import Block, Note
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, Summary, TraceRecord
from bench.records.traces import Trace
from bench.records.verification import Check, FusedResources, Verification

_BRIEF_LEGEND = Note(
    "GPU µs is the GPU's median time for a call in a batch of graph launches. The last column is "
    "for one call and a sync on the host. A ? means undecided.",
    "aside",
)


class SoftmaxViews(FamilyViews):
    bytes_note = "One read and one write of every element"

    def facts(self, record: CaseRecord) -> list[str]:
        return [counted(record.rows, "row")]

    def table(self, view: CaseView, details: bool) -> Block:
        if details:
            return super().table(view, details)
        variants = families()[str(view.family)].variants
        return described_table(view, {each.name: each.description for each in variants})

    def legend(self, details: bool) -> Note | None:
        return super().legend(details) if details else _BRIEF_LEGEND

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        """Bandwidths rest on these."""
        lengths = record.row_lengths
        if lengths and len(lengths) != record.rows:
            yield "its row count is wrong"
            return
        elements = sum(lengths) if lengths else record.elements - record.elements % record.rows
        tiles = int(_row_tiles(record).sum())
        moved = 2 * elements * (4 if record.dtype == "fp32" else 2)
        if (elements, tiles, moved) != (record.elements, record.tiles, record.bytes_moved):
            yield "its elements, tiles and bytes do not follow from its rows"
        named = case_from_name(name)
        if named and (named.rows, named.bytes_moved) != (record.rows, record.bytes_moved):
            yield "its size is not the one in its name"
        if named and (named.family, named.dtype) != (record.family, record.dtype):
            yield "its family or type is not the one in its name"

    def trace_faults(self, case: CaseRecord, record: TraceRecord) -> Iterator[str]:
        # A variant of another release is held to what every variant promises.
        graph = case.task_graphs.get(record.variant, REPEATABLE)
        if record.tasks != 2 * record.tiles + record.rows:
            yield f"{record.tasks:,} tasks are not two a tile and one a row"
        if (
            record.rows != case.rows
            or not 0 <= record.tiles * TILE - case.elements < TILE * case.rows
        ):
            yield "its rows or tiles are not the case's"
        early = record.b_before_last_a, record.c_before_last_a, record.c_before_last_b
        if any(early) and all(wait.offset is None for kind in graph.kinds for wait in kind.waits):
            yield f"its phases overlap, which those of {record.variant} may not"
        # The last B follows the last A, and no task of the last row can be early.
        if not (0 <= early[0] < record.rows and 0 <= early[1] <= early[2] < record.tiles):
            yield "its counts of early tasks are impossible"
        if min(record.repeated_a, record.repeated_b) < 0:
            yield "a count of repeats is negative"
        may_repeat = any(kind.may_repeat for kind in graph.kinds)
        if (record.repeated_a or record.repeated_b) and not may_repeat:
            yield f"it repeats tasks, which {record.variant} may not"

    def covers(self, case: CaseRecord, trace: Trace) -> bool:
        groups = trace.groups
        if groups.keys() != {"A", "B", "C"} or len(groups["B"]) != case.rows:
            return False
        tiles = _row_tiles(case)
        if len(tiles) != case.rows or tiles.sum() != len(groups["A"]):
            return False
        rows = np.repeat(np.arange(case.rows), tiles)
        return np.array_equal(groups["A"], rows) and np.array_equal(groups["C"], rows)

    def verify_run(
        self, run: SavedRun, carried: Verification, record: Verification, work: Check
    ) -> None:
        _check_equal_work(run, carried, record, work)
        record.row_fused_resources = _fused_resources(run.summary) or carried.row_fused_resources


def _check_equal_work(
    run: SavedRun, carried: Verification, record: Verification, check: Check
) -> None:
    """Fills in whether balanced and ragged are equal work, and the elements in a ragged group."""
    summary = run.summary
    twins, matches, groups = list(_twins(summary)), [], set[int]()
    for ragged, balanced in twins:
        sizes = _sizes(summary, ragged.name), _sizes(summary, balanced)
        if not all(sizes):
            continue
        matches.append(len(sizes[0] | sizes[1]) == 1)
        if not matches[-1]:
            check.faults.append(
                f"{run.summary_name}: {ragged.name} and {balanced} are unequal work."
            )
        groups |= _group_elements(summary, ragged)
    if matches:
        check.verified.append(
            f"balanced and ragged are equal work in {counted(len(matches), 'pair')}"
        )
    if unsized := len(twins) - len(matches):
        check.not_checked.append(
            f"Equal work in {counted(unsized, 'pair')} of balanced and ragged: the summary has "
            "neither their sizes nor their traces."
        )
    if len(groups) > 1:
        check.faults.append(f"{run.summary_name}: the ragged groups of eight rows differ in size.")
    record.balanced_ragged_counts_match = all(matches) if matches else None
    record.ragged_group_elements = groups.pop() if len(groups) == 1 else None
    for key in ("balanced_ragged_counts_match", "ragged_group_elements"):
        stored, found = getattr(carried, key), getattr(record, key)
        if None not in (stored, found) and stored != found:
            check.faults.append(f"{run.summary_name}: {key} is {stored}, not {found}.")


def _fused_resources(summary: Summary) -> FusedResources | None:
    """The study's `fused` is one build for every fp32 width."""
    for record in summary.cases.values():
        if record.dtype == "fp32" and record.resources.get("fused"):
            used = record.resources["fused"][0]
            return FusedResources(
                *("resource", used.kernel, used.registers, used.local_bytes),
                *(used.static_shared_bytes, used.active_blocks_per_sm),
            )
    return None


def _row_tiles(record: CaseRecord) -> Array:
    lengths = np.array(record.row_lengths or record.elements // record.rows)
    return np.broadcast_to(-(-lengths // TILE), lengths.shape or record.rows)


def _twins(summary: Summary) -> Iterator[tuple[Case, str]]:
    """Only whole groups of rows make the two layouts equal."""
    names = summary.cases | summary.timing_cases
    for case in filter(None, map(case_from_name, names)):
        balanced = case.name.replace("-ragged", "-balanced")
        if case.lengths == "ragged" and case.rows % RAGGED_GROUP == 0 and balanced in names:
            yield case, balanced


def _sizes(summary: Summary, name: str) -> set[tuple[int, int, int]]:
    """Return the rows, tiles and elements that each record gives. Both layouts fill every tile."""
    sizes = {
        (each.rows, each.tiles, each.tiles * TILE) for each in summary.traces if each.case == name
    }
    if record := summary.cases.get(name):
        sizes.add((record.rows, record.tiles, record.elements))
    return sizes


def _group_elements(summary: Summary, case: Case) -> set[int]:
    record = summary.cases.get(case.name)
    if record and (lengths := record.row_lengths):
        return {sum(lengths[at : at + RAGGED_GROUP]) for at in range(0, len(lengths), RAGGED_GROUP)}
    return {elements * RAGGED_GROUP // case.rows for *_, elements in _sizes(summary, case.name)}
