"""A record of hardware counters in tables and sentences."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

from bench.counters import record as counters
from bench.counters.record import Correctness, CutlassResult, Job, Metric, Number, Record, Rule
from bench.counters.rules import headline, ranked
from bench.counters.views.groups import Group, grouped, longest
from bench.formatting import MISSING, counted, duration, factor, listed, percent, size
from bench.kernel_names import clipped
from bench.publish.document import (
    Block,
    Fold,
    Heading,
    Items,
    Note,
    Row,
    Table,
    Words,
    table,
    table_of,
)

_MOST_KERNELS, _MOST_METRICS = 25, 12
_MOST_RULES = 3
_WIDTH = 80


def counter_origin(record: Record) -> str:
    gpus = dict.fromkeys(job.environment.gpu for job in record.jobs if job.environment)
    parts = [
        *gpus,
        record.source,
        (record.generated_at or "")[:10],
        record.run_id and f"run {record.run_id}",
    ]
    if how := record.ncu:
        caches = {"all": "caches flushed", "none": "caches kept"}.get(how.cache_control)
        clocks = "clocks free" if how.clock_control == "none" else f"clocks at {how.clock_control}"
        parts += [f"Nsight Compute {how.version}", caches, clocks]
    return ", ".join(filter(None, parts if record.ncu else ["Nsight Compute", *parts]))


def counter_blocks(record: Record, details: bool = False, level: int = 3) -> Iterator[Block]:
    for number, (job, groups) in enumerate(grouped(record)):
        launches = counted(sum(group.launches for group in groups), "launch", "launches")
        facts = ", ".join(filter(None, [job.status, launches if groups else ""]))
        yield from ("", Heading(job_title(record, number), facts, level))
        yield from _standing(job)
        yield from _kernel_blocks(groups, details)
        yield from (
            Note(_cutlass(result), "aside" if result.disposition == "Passed" else "warning")
            for result in job.cutlass
        )
        if conclusion := _conclusion(job, groups):
            yield conclusion
        yield from _rule_blocks(groups, details)
    if len(record.jobs) > 1 and any(job.total("dram_bytes") is not None for job in record.jobs):
        yield from ("", Heading("DRAM traffic", level=level), _traffic_table(record))
    yield from ("", Note(_key(record), "aside"), Note(counters.DISTORTED, "warning"))


def counter_findings(record: Record) -> Iterator[str]:
    for number, (job, groups) in enumerate(grouped(record)):
        said = job.reason if job.status == counters.FAILED else _conclusion(job, groups)
        yield f"{job_title(record, number)}: {said or job.reason or 'see its tables.'}"


def job_title(record: Record, number: int) -> str:
    title = record.jobs[number].title
    if len(record.jobs) == 1:
        return title or "Kernels"
    return title if record.ncu else f"job {number} {title}".strip()


def _key(record: Record) -> str:
    """It explains only the signs that the tables have."""
    kernels = [kernel for job in record.jobs for kernel in job.kernels]
    key = (
        "A line has the medians of a kernel's n launches. Shares are of peak, and bytes are DRAM's."
    )
    if any(kernel.derived_duration_ns for kernel in kernels):
        key += " A time with ~ is worked out from cycles and clock rate."
    if any(kernel.flops_partial for kernel in kernels):
        key += " A rate with ≥ lacks the counts of some instructions."
    return key


def _standing(job: Job) -> Iterator[Block]:
    if job.reason:
        yield Note(
            f"{job.reason.rstrip('.')}.", "fault" if job.status == counters.FAILED else "warning"
        )
    if job.correctness:
        yield _correctness(job.correctness)
    if job.other_processes:
        yield Note(
            "Another process held the GPU, so the counters may hold its work too.", "warning"
        )


def _correctness(found: Correctness) -> str:
    facts = [
        {True: "exact", False: "not exact", None: ""}[found.exact],
        *(
            f"{name} {value:.3g}"
            for name, value in (("max abs", found.max_abs), ("RMSE", found.rmse))
            if value is not None
        ),
        {True: "finite", False: "NOT finite", None: ""}[found.finite],
    ]
    return f"Output against the reference: {', '.join(filter(None, facts)) or 'not recorded'}."


def _kernel_blocks(groups: list[Group], details: bool) -> Iterator[Block]:
    shown = groups if details else longest(groups, _MOST_KERNELS)
    tables = [each for cells in (_pace_cells, _traffic_cells) if (each := _table(shown, cells))]
    for number, each in enumerate(tables):
        yield from ("", each) if number else (each,)
    if hidden := len(groups) - len(shown):
        yield f"{counted(hidden, 'shorter kernel')} left out. --details has all."
    # Without a metric that the tables know, the file's own are all there is to show.
    listing = (
        [block for group in shown for block in _metric_blocks(group, details)]
        if details or not tables
        else []
    )
    yield from [Fold("Every metric", listing)] if details else listing


def _table(groups: Sequence[Group], cells: Callable[[Group], Row]) -> Table | None:
    """A column that no kernel fills is left out, and the kernels' names get the remaining room."""
    rows = list(map(cells, groups))
    filled = {column for row in rows for column, cell in row.items() if cell != MISSING}
    if not filled - {"n"}:
        return None
    figures = table_of([{key: row[key] for key in row if key in filled} for row in rows])
    taken = sum(
        2 + max(map(len, [*column.split(), *below]))
        for column, *below in zip(figures.columns, *figures.rows, strict=True)
    )
    room = max(12, _WIDTH - taken - len(str(groups[-1].number)) - 2)
    named = zip(groups, figures.rows, strict=True)
    lines = ([str(group.number), group.label(room), *row] for group, row in named)
    return table(["#", Words("kernel"), *figures.columns], lines)


def _pace_cells(group: Group) -> Row:
    time = _cell(group, "time_ns", duration)
    return {
        "n": f"{group.launches:,}",
        "time": f"~{time}" if group.has("derived_duration_ns") else time,
        "SM %": _cell(group, "sm_percent", _share),
        "mem %": _cell(group, "memory_percent", _share),
        "DRAM %": _cell(group, "dram_percent", _share),
        "L2 %": _cell(group, "l2_percent", _share),
        "occ. %": _cell(group, "occupancy_percent", _share),
        Words("bound"): group.bound or MISSING,
    }


def _traffic_cells(group: Group) -> Row:
    read, rate = _cell(group, "bytes_read", _bytes), _cell(group, "gflop_per_s", _rate)
    return {
        "read": read,
        "written": _cell(group, "bytes_written", _bytes),
        "moved": _cell(group, "dram_bytes", _bytes) if read == MISSING else MISSING,
        "DRAM GB/s": _cell(group, "gb_per_s", _rate),
        "GFLOP/s": f"≥{rate}" if group.has("flops_partial") and rate != MISSING else rate,
        "regs": _cell(group, "registers", "{:,.0f}".format),
        "shared": _cell(group, "shared_bytes", _bytes),
    }


def _cell(group: Group, key: str, spell: Callable[[Number], str]) -> str:
    return MISSING if (value := group.typical(key)) is None else spell(value)


def _rate(value: Number) -> str:
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:.3g}"


def _bytes(value: Number) -> str:
    return size(round(value))


def _share(value: Number) -> str:
    return "<1" if 0 < value < 0.5 else f"{value:.0f}"


def _metric_blocks(group: Group, details: bool) -> Iterator[Block]:
    """Each of the first few launches gets a column."""
    kernels = group.kernels[: 1 if details else 2]
    names = list(dict.fromkeys(name for kernel in kernels for name in kernel.metrics))
    rows = (
        [name, *(_spelled(kernel.metrics.get(name)) for kernel in kernels)]
        for name in (names if details else names[:_MOST_METRICS])
    )
    launches = [
        f"average of {kernel.invocations:,} invocations"
        if kernel.invocations > 1
        else f"launch {number} of {group.launches:,}"
        for number, kernel in enumerate(kernels, start=1)
    ]
    yield from ("", f"{group.number} {group.label(70)}", table([Words("metric"), *launches], rows))
    if not details and len(names) > _MOST_METRICS:
        yield f"{counted(len(names) - _MOST_METRICS, 'more metric')}. --details has all."


def _spelled(metric: Metric | None) -> str:
    if metric is None or metric.value is None:
        return MISSING
    value = clipped(metric.value, 24) if isinstance(metric.value, str) else f"{metric.value:,.12g}"
    return f"{value} {metric.unit or ''}".rstrip()


def _cutlass(result: CutlassResult) -> str:
    facts = [
        f"verification {result.verification or MISSING}, {result.disposition or 'no disposition'}",
        "" if result.bytes is None else f"{result.bytes:,} bytes",
        "" if result.flops is None else f"{result.flops:,} FLOPs",
    ]
    return f"CUTLASS profiler, {result.operation}: {'; '.join(filter(None, facts))}."


def _conclusion(job: Job, groups: Sequence[Group]) -> str:
    return " ".join(filter(None, [_traffic(job), _bounds(groups), *_over_links(job)]))


def _traffic(job: Job) -> str:
    moved = job.total("dram_bytes")
    if moved is None or not job.least_bytes:
        return ""
    times = factor(max(moved, 1) / job.least_bytes)
    cached = "; the rest may have stayed in L2" if moved < job.least_bytes else ""
    return (
        f"It moves {_bytes(moved)} through DRAM, {times} the least that it needs "
        f"({size(job.least_bytes)}){cached}."
    )


def _over_links(job: Job) -> Iterator[str]:
    """The rates in the tables are DRAM's, and say nothing of this traffic."""
    for key, where in (("host_bytes", "host memory"), ("peer_bytes", "other GPUs' memory")):
        using = [
            kernel
            for kernel in job.kernels
            if (getattr(kernel, key) or 0) > (kernel.dram_bytes or 0) and kernel.time_ns
        ]
        if using:
            count = sum(kernel.invocations for kernel in using)
            moved, time = (
                sum(getattr(kernel, each) * kernel.invocations for kernel in using)
                for each in (key, "time_ns")
            )
            amount, decimals = f"{_bytes(moved / count)} of {where}", 1 if moved < 10 * time else 0
            said = (
                f"{count:,} launches move {amount} each"
                if count > 1
                else f"One launch moves {amount}"
            )
            yield f"{said}, at {moved / time:,.{decimals}f} GB/s."


def _rule_blocks(groups: list[Group], details: bool) -> Iterator[Block]:
    """Show the rules of each kernel's longest launch, or without details just a few of them."""
    advised = [group for group in groups if group.has("rules")]
    advised = advised if details else longest(advised, _MOST_RULES)
    for group in advised:
        kernel = max(group.kernels, key=lambda each: (bool(each.rules), each.time_ns or 0))
        rules = ranked(kernel.rules)
        shown = rules if details else rules[: ceil(_MOST_RULES / len(advised))]
        some = f" ({len(shown)} of {len(rules)} rules)" if len(shown) < len(rules) else ""
        yield from ("", f"Nsight Compute on kernel {group.number}, {group.label(30)}{some}:")
        yield Items(
            [_estimate(rule) + (rule.text if details else headline(rule)) for rule in shown]
        )


def _estimate(rule: Rule) -> str:
    if rule.speedup_percent is None:
        return ""
    kind = "local speed-up" if rule.is_local else "speed-up"
    return f"Estimated {kind} {percent(rule.speedup_percent / 100)}. "


def _bounds(groups: Sequence[Group]) -> str:
    times: dict[str, Number] = {}
    for kernel in (kernel for group in groups for kernel in group.kernels):
        if kernel.bound and kernel.time_ns:
            times[kernel.bound] = times.get(kernel.bound, 0) + kernel.time_ns * kernel.invocations
    whole = sum(group.total_ns for group in groups)
    shares = (
        f"{bound} for {percent(time / whole)}"
        for bound, time in sorted(times.items(), key=lambda each: -each[1])
    )
    if len(times) == 1 and all(group.bound for group in groups):
        return f"Bound by {next(iter(times))}."
    if times:
        return f"Bound by {listed(shares)} of the time."
    if not groups or any(group.bound for group in groups):
        return ""
    return "The file cannot tell what bounds it. For that, give ncu `--section SpeedOfLight`."


def _traffic_table(record: Record) -> Table:
    def row(number: int, job: Job) -> Row:
        title, moved = job_title(record, number), job.total("dram_bytes")
        cells: Row = {Words("job"): f"{title} (FAILED)" if job.status == counters.FAILED else title}
        totals = {"read": job.total("bytes_read"), "written": job.total("bytes_written")}
        for column, total in (totals | {"moved": moved}).items():
            cells[column] = MISSING if total is None else _bytes(total)
        if job.least_bytes:
            cells["least"] = size(job.least_bytes)
            cells["of least"] = factor(moved / job.least_bytes) if moved else MISSING
        return cells

    return table_of([row(number, job) for number, job in enumerate(record.jobs) if job.kernels])
