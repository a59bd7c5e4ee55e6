"""The tables of a case, each within 80 columns."""

from collections.abc import Iterable, Iterator, Mapping

from bench.formatting import MISSING, judged, listed, microseconds
from bench.model.modes import MODES, Pair, Series
from bench.publish.cases.case_view import CaseView, in_order
from bench.publish.document import Note, Table, Words, table
from bench.records.summary import (
    AA_CONTROL,
    COPY_FLOOR,
    EMPTY_FLOOR,
    METRICS,
    MODE_METRICS,
    UNROLLED,
    CaseRecord,
    CaseTimings,
    Summary,
    Unrolling,
)

_LONGEST_IN_HEADER = 12


def timing_table(view: CaseView) -> Table:
    def row(variant: str) -> list[str]:
        is_floor = variant in view.floors
        rate = None if variant == EMPTY_FLOOR else view.gigabytes_per_second(variant)
        share = None if is_floor else view.share_of_floor(variant)
        return [
            view.starred(variant),
            *(microseconds(view.completion_us(variant, mode)) for mode in MODES),
            judged(view.graph_gain(variant)),
            microseconds(view.device_us(variant)),
            judged(None if is_floor else view.speed_up(variant, over=view.baseline)),
            _rate(rate),
            MISSING if share is None else f"{share:.{0 if share >= 0.1 else 1}%}",
        ]

    device = "GPU" if view.device_metric == "gated_us" else "events"
    headers = [Words("variant"), "stream µs", "graph µs", Words("graph speed-up"), f"{device} µs"]
    headers += [_speed_up_header(view), "GB/s", f"of {view.yardstick or COPY_FLOOR}"]
    return table(headers, map(row, in_order(view.record, view.shown_variants)))


def twins_note(views: Iterable[CaseView]) -> Iterator[Note]:
    if twins := dict.fromkeys(twin for view in views for twin in view.alike_twins):
        rule = "A derived twin has a row only where it is shown to differ from its variant"
        yield Note(f"{rule}. This hides {listed(twins)}.", "aside")


def described_table(view: CaseView, descriptions: Mapping[str, str]) -> Table:
    """It gives up four columns of `timing_table` for a few words on each variant."""

    def row(variant: str) -> list[str]:
        gain = None if variant in view.floors else view.speed_up(variant, over=view.baseline)
        return [
            view.starred(variant),
            descriptions.get(variant, ""),
            microseconds(view.device_us(variant)),
            judged(gain),
            judged(view.graph_gain(variant)),
        ]

    headers = [Words("variant"), Words("what it is"), "GPU µs", Words(f"against {view.baseline}")]
    rows = map(row, in_order(view.record, view.timings.variants))
    return table([*headers, Words("graph against stream")], rows)


def check_table(summary: Summary, name: str) -> Table:
    record = summary.cases[name]

    def row(variant: str, error: float) -> list[str]:
        traces = [each for each in summary.traces if (each.case, each.variant) == (name, variant)]
        return [
            variant,
            "passed",
            str(summary.graph_nodes.get(name, {}).get(variant, MISSING)),
            MISSING if variant in record.floors or not record.bytes_moved else f"{error:.1%}",
            str(len(traces) or MISSING),
            f"{traces[0].tasks:,}" if traces else MISSING,
        ]

    headers = [Words("variant"), Words("checks"), "graph nodes", "worst error of tolerance"]
    headers += ["traces in order", "tasks a trace"]
    return table(headers, (row(*passed) for passed in record.passed.items()))


def shown_metrics(timings: CaseTimings) -> tuple[str, ...]:
    return METRICS if timings.unrolled else MODE_METRICS


def unrolled_table(view: CaseView) -> Table:
    def row(variant: str, shape: Unrolling) -> list[str]:
        time = view.unrolled_us(variant)
        rate = None if variant == EMPTY_FLOOR else view.bandwidth_at(time)
        return [
            variant,
            f"{shape.calls:,}",
            f"{shape.copies:,}",
            "nested" if shape.nested else "flat",
            microseconds(time),
            judged(
                None if variant in view.floors else view.over_baseline(variant, "graph", UNROLLED)
            ),
            _rate(rate),
        ]

    headers = [Words("in one graph"), "calls", "buffer copies", Words("graph"), "µs a call"]
    headers += [_speed_up_header(view), "GB/s"]
    return table(headers, (row(*each) for each in view.timings.unrolled.items()))


def _speed_up_header(view: CaseView) -> Words:
    baseline = view.baseline if len(view.baseline or "") <= _LONGEST_IN_HEADER else "baseline"
    return Words(f"speed-up vs {baseline}")


def _rate(gigabytes_per_second: float | None) -> str:
    rate = gigabytes_per_second
    return MISSING if rate is None else f"{rate:,.{0 if rate >= 10 else 2}f}"


def metric_table(timings: CaseTimings) -> Table:
    metrics = shown_metrics(timings)
    titles = (metric.removesuffix("_us").replace("_", " ") for metric in metrics)
    rows = (
        [name, *(microseconds(timings.median(Series.parse(name), metric)) for metric in metrics)]
        for name in timings.timing_variants
    )
    return table([Words("median µs"), *titles], rows)


def ratio_table(timings: CaseTimings) -> Table:
    rows = (
        [
            *_pair_cells(Pair.parse(pair), metric),
            f"{ratio.median:#.4g}",
            MISSING if None in (ratio.low, ratio.high) else f"{ratio.low:#.4g}-{ratio.high:#.4g}",
            ratio.verdict or MISSING,
        ]
        for metric, ratios in (*timings.ratios_by_metric.items(), *timings.control_ratios.items())
        for pair, ratio in ratios.items()
    )
    return table([Words("ratio"), Words("of"), "median", "95% interval", Words("verdict")], rows)


def _pair_cells(pair: Pair, metric: str) -> tuple[str, str]:
    """A mode that both sides share moves beside the metric, so that the names fit."""
    (above, below), short = pair, metric.removeprefix("host_").removesuffix("_us")
    if str(below) == AA_CONTROL:
        return f"{above} A/A", short
    if above.mode == below.mode:
        # Only one mode is ever unrolled.
        mode = "" if metric == UNROLLED else f", {above.mode}"
        return f"{above.variant}/{below.variant}", short + mode
    other = "" if above.variant == below.variant else f"{below.variant} "
    return f"{above.variant} {above.mode}/{other}{below.mode}", short


def setup_table(timings: CaseTimings) -> Table:
    rows = (
        [
            variant,
            *map(microseconds, (setup.capture_us, setup.instantiate_us, setup.first_launch_us)),
        ]
        for variant, setup in timings.setup.items()
    )
    return table([Words("graph set-up, µs"), "capture", "instantiate", "first launch"], rows)


def resource_table(record: CaseRecord) -> Table:
    rows = (
        [
            used.kernel,
            *(f"{count:,}" for count in (used.blocks, used.threads, used.registers)),
            *(f"{count:,}" for count in (used.local_bytes, used.static_shared_bytes)),
            str(used.active_blocks_per_sm),
        ]
        for kernels in record.resources.values()
        for used in kernels
    )
    headers = [Words("kernel"), "blocks", "threads", "registers", "local bytes", "shared bytes"]
    return table([*headers, "blocks an SM"], rows)
