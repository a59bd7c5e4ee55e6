"""From a timeline to its explanation."""

from msgspec.structs import asdict, replace

from bench.explain.candidates import find_candidates
from bench.explain.caveats import definitions, lacks
from bench.explain.collectives import nvlink_rows
from bench.explain.findings import findings, verdict
from bench.explain.gaps import Gaps
from bench.explain.readers.timeline import NONE, Timeline
from bench.explain.results import Costs, Explanation
from bench.explain.scope import measure_scope

# Findings draw on the tables, so these are worked out this long at least.
_LEAST_ROWS = 10


def explain(
    timeline: Timeline, file: str, costs: Costs, top: int
) -> tuple[Explanation, dict[int, Gaps]]:
    """`top` is the length of each ranked table."""
    rows = max(top, _LEAST_ROWS)
    whole, gaps = measure_scope(timeline, rows)
    first = int(timeline.work.process[0])
    if (timeline.work.process == first).all():
        scopes = {first: whole}
    else:
        scopes = {process: measure_scope(own, rows)[0] for process, own in timeline.by_process()}
    processes = [replace(each, process=None if at == NONE else at) for at, each in scopes.items()]
    candidates = find_candidates(timeline, gaps, costs)
    would_help, said = verdict(whole, candidates)
    nvlink = nvlink_rows(timeline)
    explanation = Explanation(
        **asdict(whole.shortened(top)),
        file=file,
        profiler=timeline.profiler,
        verdict=said,
        graphs_would_help=would_help,
        findings=findings(whole, processes, candidates),
        graph_candidates=candidates[:top],
        costs=costs,
        nvlink=nvlink,
        processes=[each.shortened(top) for each in processes],
        lacks=list(lacks(timeline, whole, nvlink)),
        definitions=definitions(timeline),
    )
    return explanation, gaps
