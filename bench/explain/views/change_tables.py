"""The change between two profiles, in sentences and tables."""

from collections.abc import Iterator

from bench.explain.brief_names import distinct_brief_names
from bench.explain.phrases import span
from bench.explain.results import IDLE_LABELS, Change, Comparison, Rung
from bench.explain.views.tables import origin
from bench.formatting import counted, duration, percent
from bench.publish.document import Block, Note, Words, table

_RUNGS: dict[Rung, str] = {
    "graph_ns": "a graph",
    "pdl_ns": "dependent launch",
    "fused_ns": "fusion in a graph",
    "persistent_ns": "a persistent kernel",
    "fused_without_graph_ns": "fusion without a graph",
}
_NAME_WIDTH = 36


def change_blocks(found: Comparison, top: int) -> Iterator[Block]:
    change, (old, new) = found.change, (found.before.steps[0], found.after.steps[0])
    yield from (origin(found.before), origin(found.after), "")
    yield Note(_outcome(change), "strong")
    yield _prediction(change)
    yield from (Note(warning, "warning") for warning in change.warnings)
    rows = [
        [IDLE_LABELS.get(cause, cause), *_times(*times)]
        for cause, times in change.by_cause_ns.items()
    ]
    more = f"{new.kernels - old.kernels:+,}" if new.kernels != old.kernels else "0"
    rows += [
        ["the whole step", *_times(change.before_ns, change.after_ns)],
        ["kernels in it", f"{old.kernels:,}", f"{new.kernels:,}", more],
        ["steps profiled", f"{old.repeats:,}", f"{new.repeats:,}", ""],
    ]
    yield from ("", table([Words("a step, by cause"), "before", "after", "change"], rows))
    labels = distinct_brief_names((each.name for each in change.by_kernel[:top]), _NAME_WIDTH)
    rows = [
        [
            labels[each.name],
            f"{each.before_count:,} → {each.after_count:,}",
            *_times(each.before_ns, each.after_ns),
        ]
        for each in change.by_kernel[:top]
    ]
    if rows:
        first = Words(f"{len(rows)} of {counted(len(change.by_kernel), 'kernel')}")
        yield from ("", table([first, "launches", "before", "after", "change"], rows))


def _outcome(change: Change) -> str:
    saved, share = change.saving_ns, abs(change.saving_ns) / max(1, change.before_ns)
    return (
        f"Under the profiler, a step went from {duration(change.before_ns)} to "
        f"{duration(change.after_ns)}. It takes {duration(abs(saved))} ({percent(share)}) "
        f"{'less' if saved >= 0 else 'more'}."
    )


def _prediction(change: Change) -> str:
    if change.predicted_by is None or change.predicted_ns is None:
        return "The first profile has no estimate for this kind of change."
    ends = f" ({span(*change.predicted_range_ns)})" if change.predicted_range_ns else ""
    error = change.predicted_ns / max(1, change.after_ns) - 1
    return (
        f"For {_RUNGS[change.predicted_by]} under the profiler, the first profile predicted "
        f"{duration(change.predicted_ns)}{ends}, which is {percent(abs(error))} too "
        f"{'long' if error > 0 else 'short'}."
    )


def _times(before: int, after: int) -> list[str]:
    sign = "+" if after > before else "-" if after < before else ""
    return [duration(before), duration(after), sign + duration(abs(after - before))]
