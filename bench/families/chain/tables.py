"""Chains in tables: each one's launches and its graph's life, and the lines through them."""

from collections.abc import Iterator, Sequence

from bench.formatting import MISSING, counted, duration, judged, microseconds, percent
from bench.model.modes import MODES, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.document import Block, Heading, Note, Table, Words, table
from bench.records.family_keys import ChainFit
from bench.records.summary import CaseTimings, Durations

_FIT_KEY = Note(
    "A call and a sync take fixed + nodes x per node, in µs. The miss is how far the worst median "
    "lies from its line. Past the length where the lines cross, the graph's line is lower. The "
    "last column is the shortest measured length from which the graph always won.",
    "aside",
)


def series_name(spin_ns: int, streams: int) -> str:
    kernels = f"kernels of {duration(spin_ns)}" if spin_ns else "empty kernels"
    return f"{kernels} {'in a line' if streams == 1 else f'on {streams} streams'}"


def launch_table(view: CaseView) -> Table:
    def row(variant: str) -> list[str]:
        replays = view.payback_replays(variant)
        return [
            view.starred(variant),
            *(microseconds(view.completion_us(variant, mode)) for mode in MODES),
            judged(view.graph_gain(variant)),
            *(
                microseconds(view.timings.median(Series(variant, mode), "gated_us"))
                for mode in MODES
            ),
            f"{replays:,}" if replays else MISSING,
        ]

    headers = [Words("variant"), "stream µs", "graph µs", Words("graph speed-up")]
    headers += ["stream gated µs", "graph gated µs", "replays to pay back"]
    return table(headers, map(row, view.timings.variants))


def life_table(timings: CaseTimings) -> Table:
    def cells(spread: Durations) -> list[str]:
        return [microseconds(each) for each in (spread.p10, spread.median, spread.p90)]

    rows = ([stage.removesuffix("_us"), *cells(spread)] for stage, spread in timings.life.items())
    return table([Words("the graph's life, µs"), "p10", "median", "p90"], rows)


def life_sentence(timings: CaseTimings) -> str:
    costs = [
        f"{what} {duration(1000 * timings.life[stage].median)}"
        for stage, what in (
            ("capture_us", "capture"),
            ("instantiate_us", "instantiate"),
            ("upload_us", "upload"),
            ("first_launch_us", "first launch"),
            ("update_node_us", "update a node"),
            ("update_graph_us", "update all"),
            ("rebuild_us", "rebuild"),
        )
        if stage in timings.life
    ]
    return f"The graph's life: {', '.join(costs)}."


def fit_blocks(fits: Sequence[ChainFit], level: int = 3) -> Iterator[Block]:
    headers = [Words("variant"), "stream fixed", "stream per node", "graph fixed"]
    headers += ["graph per node", "miss", "lines cross", "faster from"]
    for key in dict.fromkeys((fit.spin_ns, fit.streams) for fit in fits):
        series = [fit for fit in fits if (fit.spin_ns, fit.streams) == key]
        lengths = counted(max(len(fit.cases) for fit in series), "length")
        yield from ("", Heading(f"Launch costs of {series_name(*key)}", lengths, level))
        yield table(headers, map(_fit_row, series))
    if fits:
        yield from ("", _FIT_KEY)


def _crossover(fit: ChainFit) -> str:
    if fit.crossover_nodes is None:
        return MISSING
    is_at_start = fit.crossover_nodes in fit.nodes[:1]
    return f"≤{fit.nodes[0]:,}" if is_at_start else f"{fit.crossover_nodes:,.1f}"


def _fit_row(fit: ChainFit) -> list[str]:
    lines = fit.stream, fit.graph
    return [
        fit.variant,
        *(f"{each:,.2f}" for line in lines for each in (line.fixed_us, line.per_node_us)),
        # Two points always lie on a line.
        percent(round(max(line.worst_miss for line in lines), 2))
        if len(fit.cases) > 2
        else MISSING,
        _crossover(fit),
        f"{fit.faster_from_nodes:,}" if fit.faster_from_nodes else MISSING,
    ]
