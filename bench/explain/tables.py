"""An explanation in sentences and tables."""

from collections.abc import Iterator, Sequence

from bench.explain.findings import describe_blocker
from bench.explain.results import CAUSES, Explanation, Finding, Scope
from bench.formatting import MISSING, counted, duration, listed, percent
from bench.kernel_names import base_name, clipped, short_name
from bench.publish.document import Block, Fold, Heading, Items, Note, Picture, Table, table


def explanation_blocks(
    found: Explanation,
    pictures: Sequence[Picture] = (),
    *,
    narrow: bool = False,
    per_process: bool = True,
) -> Iterator[Block]:
    """`narrow` is for a terminal, where long names go below their table."""
    names = dict.fromkeys(row.name for row in found.devices if row.name)
    gpus = counted(len(found.devices), "GPU") + (f" ({listed(names)})" if names else "")
    yield Note(
        f"{found.file}: {found.profiler}, {counted(found.kernel_count, 'kernel')} on {gpus}",
        "aside",
    )
    yield from ("", Note(found.verdict, "strong"))
    yield from _section("Findings", _findings(found))
    yield from _section("Timeline", iter(pictures))
    yield from _section("Sequences to capture", _candidates(found))
    yield from _scope(found, 2, narrow)
    yield from _section("NVLink during NCCL", _nvlink(found))
    if len(found.processes) > 1:
        yield from _section("Processes", _processes(found.processes, narrow, per_process))
    yield from _section("What the file lacks", iter([Items(found.lacks)] if found.lacks else []))
    terms = [f"{term}: {meaning}" for term, meaning in found.definitions.items()]
    yield from _section("Definitions", iter([Items(terms)]))


def _section(title: str, blocks: Iterator[Block], level: int = 2) -> Iterator[Block]:
    if content := list(blocks):
        yield from ("", Heading(title, level=level), *content)


def _spaced(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Figures get a space more in a terminal, and stay on one line."""
    return table(headers, ([row[0], *(f" {cell}" for cell in row[1:])] for row in rows))


def _findings(found: Explanation) -> Iterator[Block]:
    def stake(finding: Finding) -> str:
        time = finding.time_at_stake_ns
        share = percent(finding.share)
        return f", {duration(time)} at stake ({share})" if time else ""

    for number, each in enumerate(found.findings, start=1):
        yield Heading(f"{number}. {each.title}", each.severity + stake(each), level=4)
        yield Items([each.evidence, each.advice])
    if not found.findings:
        yield "Nothing stands out."


def _candidates(found: Explanation) -> Iterator[Block]:
    if not found.graph_candidates:
        yield "No sequence of kernels outside graphs repeats."
        return
    numbered = list(enumerate(found.graph_candidates, start=1))
    rows = [
        [
            *(str(number), f"{each.kernels:,}", f"{each.repeats:,}", str(each.device)),
            *map(duration, (each.kernel_ns, each.launch_idle_ns)),
            *map(duration, (each.saving_low_ns, each.saving_likely_ns, each.saving_high_ns)),
        ]
        for number, each in numbered
    ]
    headers = ["no.", "kernels", "repeats", "GPU", "kernel\ntime", "late\nidle"]
    yield _spaced([*headers, "saving\nlow", "saving\nlikely", "saving\nhigh"], rows)
    lines = []
    for number, each in numbered:
        process = f", process {each.process}" if len(found.processes) > 1 else ""
        inside = f", in {clipped(each.enclosing_range)}" if each.enclosing_range else ""
        blockers = [describe_blocker(blocker, each.repeats) for blocker in each.blockers]
        lines.append(
            f"No. {number}{process}: from {short_name(each.first_kernels[0], 40)}{inside}. "
            + (
                f"Capture is blocked by {listed(blockers)}."
                if blockers
                else "Nothing seen blocks capture."
            )
        )
    yield Items(lines)
    costs = found.costs
    yield Note(
        f"Costs: {duration(costs.stream_launch_ns)} a launch, {duration(costs.graph_launch_ns)} a "
        f"graph launch, {duration(costs.graph_node_ns)} a node. From {costs.source}.",
        "aside",
    )


def _scope(scope: Scope, level: int, narrow: bool) -> Iterator[Block]:
    sections = {
        "Busy and idle": _devices(scope),
        "Kernels": _kernels(scope, narrow),
        "CPU barriers": _barriers(scope),
        "NCCL": _nccl(scope),
        "Ranges": _ranges(scope),
    }
    for title, blocks in sections.items():
        yield from _section(title, blocks, level)


def _processes(scopes: Sequence[Scope], narrow: bool, in_full: bool) -> Iterator[Block]:
    rows = [
        [
            str(each.process or "unknown"),
            listed(map(str, each.busy_ns)),
            f"{each.kernel_count:,}",
            duration(each.total_kernel_ns),
            percent(sum(each.busy_ns.values()) / max(1, each.window_ns)),
            f"{each.sync_call_count:,}",
            "yes" if each.launches.is_storm else "no",
        ]
        for each in scopes
    ]
    yield _spaced(["process", "GPU", "kernels", "kernel time", "busy", "syncs", "storm"], rows)
    if not in_full:
        yield Note("--per-process adds every table for each.", "aside")
    for each, (name, *_) in zip(scopes, rows, strict=True) if in_full else ():
        yield from ("", Heading(f"Process {name}"))
        yield Fold("Its own tables", list(_scope(each, 4, narrow)))


def _devices(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(str(row.device), duration(row.window_ns), duration(row.busy_ns)),
            percent(row.busy_ns / row.window_ns) if row.window_ns else MISSING,
            *(duration(row.idle_ns_by_cause[cause]) for cause in CAUSES),
        ]
        for row in scope.devices
    ]
    yield _spaced(
        ["GPU", "window", "busy", "share", *(f"idle:\n{cause}" for cause in CAUSES)], rows
    )
    rows = [
        [
            *(str(gap.device), f"{gap.start_ns / 1e6:,.3f}", duration(gap.duration_ns), gap.cause),
            short_name(gap.next_work, 40) + (f", after {gap.blocked_in}" if gap.blocked_in else ""),
        ]
        for gap in scope.longest_gaps
    ]
    if rows:
        yield from ("", _spaced(["GPU", "at ms", "longest gaps", "< cause", "< next work"], rows))


def _kernels(scope: Scope, narrow: bool) -> Iterator[Block]:
    if not scope.top_kernels:
        return
    numbered = list(enumerate(scope.top_kernels, start=1))
    rows = [
        [
            f"{number} {base_name(row.name, 18)}" if narrow else short_name(row.name, 100),
            f"{row.count:,}",
            duration(row.total_ns),
            percent(row.share),
            *map(duration, (row.min_ns, row.p50_ns, row.p90_ns, row.max_ns)),
        ]
        for number, row in numbered
    ]
    first = f"<top {len(rows)} of {scope.distinct_kernels:,}"
    yield _spaced([first, "count", "total", "share", "min", "p50", "p90", "max"], rows)
    if narrow:
        yield from (
            Note(f"{number} {longer}", "aside")
            for number, row in numbered
            if (longer := short_name(row.name, 76)) != base_name(row.name, 18)
        )
    else:
        yield Fold("Full names", [Items([row.name for row in scope.top_kernels])])
    launches = scope.launches
    if launches.per_second:
        shares = launches.share_under_5_us, launches.share_under_10_us, launches.share_under_20_us
        under_5, under_10, under_20 = (percent(share or 0) for share in shares)
        # A storm can rest on this rate alone.
        steady = launches.steady_per_second or 0
        middle = f", or {steady:,.0f} over the middle 90%" * (steady > 1.1 * launches.per_second)
        yield (
            f"Outside graphs: {counted(launches.kernels, 'kernel')}, "
            f"{launches.per_second:,.0f} a second{middle}. {under_5} are under 5 µs, "
            f"{under_10} under 10 µs and {under_20} under 20 µs. "
            f"That is {'a' if launches.is_storm else 'no'} launch storm."
        )


def _barriers(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(row.name, row.kind, f"{row.count:,}", duration(row.total_ns), duration(row.max_ns)),
            MISSING if row.idle_ns is None else duration(row.idle_ns),
        ]
        for row in scope.barriers
    ]
    headers = ["<barrier", "< kind", "count", "host time", "longest", "GPU idle"]
    yield _spaced(headers, rows) if rows else "None was recorded."


def _nccl(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(row.operation, f"{row.count:,}", duration(row.total_ns), duration(row.max_ns)),
            percent(row.overlap_ns / max(1, row.total_ns)),
            f"{row.ranks[0].label}, {duration(row.ranks[0].total_ns)}"
            if len(row.ranks) > 1
            else MISSING,
        ]
        for row in scope.nccl
    ]
    if rows:
        yield _spaced(
            ["<operation", "count", "total", "longest", "overlap", "< slowest rank"], rows
        )


def _nvlink(found: Explanation) -> Iterator[Block]:
    rows = [
        [
            *(row.metric, str(row.device), f"{row.samples:,}"),
            *(
                MISSING if x is None else f"{x:,.2f}"
                for x in (row.mean, row.max, row.mean_otherwise)
            ),
        ]
        for row in found.nvlink
    ]
    if rows:
        yield _spaced(["<metric", "GPU", "samples", "mean", "max", "mean at\nother times"], rows)


def _ranges(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(clipped(row.name), f"{row.count:,}", duration(row.host_ns), f"{row.kernels:,}"),
            *(duration(row.kernel_ns), percent(row.kernel_ns / max(1, scope.total_kernel_ns))),
        ]
        for row in scope.ranges
    ]
    if rows:
        first = f"<top {len(rows)} of {scope.distinct_ranges:,}"
        yield _spaced([first, "count", "host time", "kernels", "kernel time", "share"], rows)
    if scope.range_coverage is not None:
        yield f"Ranges cover {percent(scope.range_coverage)} of the kernel time."
