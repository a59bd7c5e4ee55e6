"""An explanation in sentences and tables: one screen of it, or all."""

from collections.abc import Iterable, Iterator, Sequence

from bench.explain.analysis.findings import MEDIUM
from bench.explain.brief_names import brief_name, telling_name
from bench.explain.results import CAUSES, Explanation, Finding, Scope
from bench.explain.views.step_tables import (
    all_steps,
    assumptions,
    fusion_blocks,
    leading_steps,
    step_blocks,
)
from bench.formatting import MISSING, counted, duration, listed, percent
from bench.kernel_names import clipped
from bench.publish.document import Block, Fold, Heading, Items, Note, Picture, Words, table
from bench.publish.render.terminal import to_text

_SCREEN_LINES = 30
# How many findings and fusion candidates the first screen shows: the first pair that fits.
_SCREEN_CHOICES = (4, 3), (2, 3), (2, 2), (2, 1), (1, 3), (1, 2), (1, 1), (1, 0), (0, 0)


def origin(found: Explanation) -> Note:
    names = dict.fromkeys(row.name for row in found.devices if row.name)
    gpus = counted(len(found.devices), "GPU") + (f" ({listed(names)})" if names else "")
    selection = f", {found.selection}" if found.selection else ""
    kernels = counted(found.kernel_count, "kernel")
    return Note(f"{found.file}: {found.profiler}, {kernels} on {gpus}{selection}", "aside")


def first_that_fits(screens: Iterable[Iterable[Block]]) -> list[Block]:
    """Take the first of these screens that is short enough at 80 columns, or else the last."""
    blocks: list[Block] = []
    for blocks in map(list, screens):
        if len(to_text(blocks).splitlines()) <= _SCREEN_LINES:
            break
    return blocks


def overview_blocks(found: Explanation) -> list[Block]:
    return first_that_fits(_overview(found, *choice) for choice in _SCREEN_CHOICES)


def _overview(found: Explanation, findings: int, chains: int) -> Iterator[Block]:
    yield from _opening(found)
    for step in found.steps[:1]:
        yield from step_blocks(found, step, brief=True)
        yield from fusion_blocks(step, chains, brief=True)
    # The ladder has said what these two kinds would.
    others = [f for f in found.findings if f.kind not in ("graph_candidate", "already_graphed")]
    if shown := others[:findings]:
        yield from ("", *_findings(shown))
    more = [(len(found.steps) - 1, "more step"), (len(others) - len(shown), "more finding")]
    added = listed([*(counted(*each) for each in more if each[0] > 0), "every table"])
    costs = f"Costs are from {found.costs.run}. " if found.steps else ""
    yield from ("", Note(f"{costs}--details adds {added}.", "aside"))


def _opening(found: Explanation) -> Iterator[Block]:
    yield origin(found)
    if found.record_faults:
        yield Note(" ".join(found.record_faults), "warning")
    yield from ("", Note(found.verdict, "strong"))


def explanation_blocks(
    found: Explanation, top: int, pictures: Sequence[Picture], narrow: bool, per_process: bool
) -> Iterator[Block]:
    """Yield the whole report. `narrow` is for a terminal, where long names go below their table."""
    yield from _opening(found)
    yield from _section("Steps", _steps(found, top))
    yield from _section("Findings", _findings(found.findings))
    yield from _section("Timeline", pictures)
    yield from _scope(found, 2, narrow)
    yield from _section("NVLink during communication", _nvlink(found))
    if len(found.processes) > 1:
        yield from _section("Processes", _processes(found.processes, narrow, per_process))
    yield from _section("What the file lacks", [Items(found.lacks)] if found.lacks else [])
    terms = [f"{term}: {meaning}" for term, meaning in found.definitions.items()]
    yield from _section("Definitions", [Items(terms)])


def _section(title: str, blocks: Iterable[Block], level: int = 2) -> Iterator[Block]:
    if content := list(blocks):
        yield from ("", Heading(title, level=level), *content)


def _findings(findings: Sequence[Finding]) -> Iterator[Block]:
    def stake(finding: Finding) -> str:
        time = finding.time_at_stake_ns
        return f", {duration(time)} ({percent(finding.share)})" if time else ""

    for number, each in enumerate(findings, start=1):
        yield Heading(f"{number}. {each.title}", each.severity + stake(each), level=4)
        yield f"{each.evidence} {each.advice}"
    if not findings:
        yield "Nothing stands out."


def _steps(found: Explanation, top: int) -> Iterator[Block]:
    if not found.steps:
        yield "No step is marked, and no sequence of launches repeats."
        return
    if len(found.steps) > 1:
        yield all_steps(found.steps[:top])
    for step in leading_steps(found.steps[:top]):
        yield from step_blocks(found, step, brief=False)
        yield from fusion_blocks(step, top, brief=False)
    yield from _section("What the estimates assume", assumptions(found), level=3)


def _scope(scope: Scope, level: int, narrow: bool) -> Iterator[Block]:
    sections = {
        "Busy and idle": _devices(scope),
        "Kernels": _kernels(scope, narrow),
        "CPU barriers": _barriers(scope),
        "Communication": _nccl(scope),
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
    yield table(["process", "GPU", "kernels", "kernel time", "busy", "syncs", "storm"], rows)
    if not in_full:
        yield Note("--per-process adds every table for each.", "aside")
    for each, (name, *_) in zip(scopes, rows, strict=True) if in_full else ():
        yield from ("", Heading(f"Process {name}"))
        yield Fold("Its own tables", list(_scope(each, 4, narrow)))


def _devices(scope: Scope) -> Iterator[Block]:
    causes = [
        cause for cause in CAUSES if cause not in ("capture", "first load") or scope.idle_ns(cause)
    ]
    rows = [
        [
            *(str(row.device), duration(row.window_ns), duration(row.busy_ns)),
            percent(row.busy_ns / row.window_ns) if row.window_ns else MISSING,
            *(duration(row.idle_ns_by_cause[cause]) for cause in causes),
        ]
        for row in scope.devices
    ]
    yield table(["GPU", "window", "busy", "share", *(f"idle: {cause}" for cause in causes)], rows)
    if files := [f"GPU {row.device} is from {row.file}." for row in scope.devices if row.file]:
        yield Note(" ".join(files), "aside")
    rows = [
        [
            *(str(gap.device), f"{gap.start_ns / 1e6:,.3f}", duration(gap.duration_ns), gap.cause),
            brief_name(gap.next_work, 40) + (f", after {gap.blocked_in}" if gap.blocked_in else ""),
        ]
        for gap in scope.longest_gaps
    ]
    if rows:
        headers = ["GPU", "at ms", "longest gaps", Words("cause"), Words("next work")]
        yield from ("", table(headers, rows))


def _kernels(scope: Scope, narrow: bool) -> Iterator[Block]:
    if not scope.top_kernels:
        return
    numbered = list(enumerate(scope.top_kernels, start=1))
    rows = [
        [
            f"{number} {brief_name(row.name, 17)}" if narrow else telling_name(row.name, 100),
            f"{row.count:,}",
            duration(row.total_ns),
            percent(row.share),
            *map(duration, (row.min_ns, row.p50_ns, row.p90_ns, row.max_ns)),
        ]
        for number, row in numbered
    ]
    first = Words(f"top {len(rows)} of {scope.distinct_kernels:,}")
    yield table([first, "count", "total", "share", "min", "p50", "p90", "max"], rows)
    if narrow:
        yield from (
            Note(f"{number} {longer}", "aside")
            for number, row in numbered
            if (longer := telling_name(row.name, 76)) != brief_name(row.name, 17)
        )
    else:
        yield Fold("Full names", [Items([row.name for row in scope.top_kernels])])
    launches = scope.launches
    if launches.per_second:
        shares = launches.share_under_5_us, launches.share_under_10_us, launches.share_under_20_us
        under_5, under_10, under_20 = (percent(share or 0) for share in shares)
        # A storm can rest on this rate alone.
        steady = launches.steady_per_second or 0
        is_faster = steady > 1.1 * launches.per_second
        middle = f", or {steady:,.0f} over the middle 90%" if is_faster else ""
        yield (
            f"Outside graphs: {counted(launches.kernels, 'kernel')}, "
            f"{launches.per_second:,.0f} a second{middle}. {under_5} are under 5 µs, "
            f"{under_10} under 10 µs and {under_20} under 20 µs. "
            f"{_storm(scope)}"
        )


def _storm(scope: Scope) -> str:
    if scope.launches.is_storm:
        return "That is a launch storm."
    if scope.launch_idle_ns >= MEDIUM * max(1, scope.window_ns):
        return "The GPU waits for these launches, which come more slowly than in a launch storm."
    return "That is no launch storm."


def _barriers(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(row.name, row.kind, f"{row.count:,}", duration(row.total_ns), duration(row.max_ns)),
            MISSING if row.idle_ns is None else duration(row.idle_ns),
        ]
        for row in scope.barriers
    ]
    headers = [Words("barrier"), Words("kind"), "count", "host time", "longest", "GPU idle"]
    yield table(headers, rows) if rows else "None was recorded."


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
        headers = [Words("operation"), "count", "total", "longest", "overlap"]
        yield table([*headers, Words("slowest rank")], rows)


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
        yield table([Words("metric"), "GPU", "samples", "mean", "max", "mean at other times"], rows)


def _ranges(scope: Scope) -> Iterator[Block]:
    rows = [
        [
            *(clipped(row.name), f"{row.count:,}", duration(row.host_ns), f"{row.kernels:,}"),
            *(duration(row.kernel_ns), percent(row.kernel_ns / max(1, scope.total_kernel_ns))),
        ]
        for row in scope.ranges
    ]
    if rows:
        first = Words(f"top {len(rows)} of {scope.distinct_ranges:,}")
        yield table([first, "count", "host time", "kernels", "kernel time", "share"], rows)
    if scope.range_coverage is not None:
        yield f"Ranges cover {percent(scope.range_coverage)} of the kernel time."
