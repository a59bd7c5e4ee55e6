"""What was launched and on how much: node counts, case sizes, and balanced against ragged."""

import re
from collections.abc import Iterator

import numpy as np

from bench.families.chain.cases import chain_name
from bench.families.softmax.cases import RAGGED_GROUP, TILE, Case, case_from_name
from bench.formatting import counted, listed
from bench.model.plan import Array
from bench.publish.verify.hashes import noting_fault
from bench.records.files import graph_file
from bench.records.saved_run import SavedRun
from bench.records.summary import FLOORS, CaseRecord, Summary
from bench.records.verification import Check

# As the driver and the emulator declare a node. An edge has an arrow before its attributes.
_NODE = re.compile(r'^"?(?:graph_\d+_)?node_\d+"? ?\[', re.MULTILINE)


def check_graphs(run: SavedRun) -> Check:
    check = Check("graphs", run.name)
    counted_again = bare = 0
    for case, variants in run.summary.graph_nodes.items():
        if not run.has_evidence(case):
            bare += len(variants)
            continue
        for variant, nodes in variants.items():
            with noting_fault(check):
                name = graph_file(case, variant)
                found = len(run.parse(name, _NODE.findall))
                counted_again += 1
                if found != nodes:
                    has = counted(found, "node")
                    check.faults.append(f"{name} has {has}; the summary says {nodes}.")
    if counted_again:
        check.verified.append(f"nodes counted in {counted(counted_again, 'graph')}")
    if bare:
        check.not_checked.append(
            f"Node counts: the files of {counted(bare, 'graph')} are not here."
        )
    return check


def check_work(run: SavedRun) -> tuple[Check, bool | None, int | None]:
    """Also whether balanced and ragged are equal work, and the elements in a ragged group."""
    check, summary = Check("work", run.name), run.summary
    for name, record in summary.cases.items():
        nodes = summary.graph_nodes.get(name, {})
        faults = [
            *(_size_faults(name, record) if record.rows else _chain_faults(name, record, nodes))
        ]
        if record.unverified:
            check.not_checked.append(f"The graph of {listed(record.unverified)}: it is unverified.")
            check.shortfalls.append(
                f"No output of {listed(record.unverified)} in '{run.name}' was checked, so the "
                "graph that was timed may not do the work."
            )
        faults += (f"{variant} failed its checks: {why}" for variant, why in record.failed.items())
        if record.unmatched:
            check.shortfalls.append(
                f"The outputs of {listed(record.unmatched)} in '{run.name}' are not shown to be "
                "right."
            )
        check.faults += [f"{run.summary_name}, {name}: {fault}." for fault in faults]
    if summary.cases:
        check.verified.append(f"the sizes of {counted(len(summary.cases), 'case')} add up")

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
    return check, all(matches) if matches else None, groups.pop() if len(groups) == 1 else None


def row_tiles(record: CaseRecord) -> Array:
    lengths = np.array(record.row_lengths or record.elements // record.rows)
    return np.broadcast_to(-(-lengths // TILE), lengths.shape or record.rows)


def _size_faults(name: str, record: CaseRecord) -> Iterator[str]:
    """Bandwidths rest on these."""
    lengths = record.row_lengths
    if lengths and len(lengths) != record.rows:
        yield "its row count is wrong"
        return
    elements = sum(lengths) if lengths else record.elements - record.elements % record.rows
    tiles = int(row_tiles(record).sum())
    moved = 2 * elements * (4 if record.dtype == "fp32" else 2)
    if (elements, tiles, moved) != (record.elements, record.tiles, record.bytes_moved):
        yield "its elements, tiles and bytes do not follow from its rows"
    named = case_from_name(name)
    if named and (named.rows, named.bytes_moved) != (record.rows, record.bytes_moved):
        yield "its size is not the one in its name"
    if named and (named.family, named.dtype) != (record.family, record.dtype):
        yield "its family or type is not the one in its name"


def _chain_faults(name: str, record: CaseRecord, nodes: dict[str, int]) -> Iterator[str]:
    """The fits rest on these."""
    if shape := record.chain:
        if name != chain_name(shape):
            yield "its shape is not the one in its name"
        for variant, count in nodes.items():
            if variant not in FLOORS and count != shape.nodes:
                yield f"the graph of {variant} has {counted(count, 'node')}"


def _twins(summary: Summary) -> Iterator[tuple[Case, str]]:
    """Only whole groups of rows make the two layouts equal."""
    names = summary.cases | summary.timing_cases
    for case in filter(None, map(case_from_name, names)):
        balanced = case.name.replace("-ragged", "-balanced")
        if case.lengths == "ragged" and case.rows % RAGGED_GROUP == 0 and balanced in names:
            yield case, balanced


def _sizes(summary: Summary, name: str) -> set[tuple[int, int, int]]:
    """Rows, tiles and elements, by each record that gives them. Both layouts fill every tile."""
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
