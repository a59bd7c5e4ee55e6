"""A run with ten times the samples and trace rows of the recorded one. Its figures mean nothing."""

import numpy as np
from msgspec.structs import replace

from bench.contract.registry import families
from bench.paths import RESULTS
from bench.records import files
from bench.records.folder import CaseResult, open_run
from bench.records.samples import Samples
from bench.records.saved_run import SavedRun
from bench.records.summary import Summary, Validation
from bench.records.traces import Trace

TIMES = 10


def tenfold(folder):
    source = SavedRun(RESULTS / "h100")
    asked = source.summary.settings
    settings = replace(asked, cases={f"large-{name}": each for name, each in asked.cases.items()})
    summary = replace(
        Summary(run_id="tenfold", timing_cases={}),
        environment=source.summary.environment,
        settings=settings,
    )
    with open_run(folder, summary, resume=False) as run:
        for case in source.summary.cases:
            run.add(_larger(source, case))
    return folder


def _larger(source, case):
    name, record, samples = f"large-{case}", source.summary.cases[case], source.samples(case)
    counts = {
        key: TIMES * getattr(record, key) for key in ("rows", "elements", "tiles", "bytes_moved")
    }
    record = replace(
        record, row_lengths=record.row_lengths and TIMES * record.row_lengths, **counts
    )
    samples = Samples(
        samples.names,
        *(np.concatenate(TIMES * [each]) for each in (samples.positions, samples.microseconds)),
    )
    recorded = source.summary.timing_cases[case]
    timings = replace(samples.summarise(record), batches=recorded.batches, setup=recorded.setup)
    result = CaseResult(name, record, timings)
    result.files[files.samples_file(name)] = samples.to_csv()
    result.graph_nodes = source.summary.graph_nodes[case]
    for variant in record.passed:
        graph = source.path_of(files.graph_file(case, variant))
        result.files[files.graph_file(name, variant)] = graph.read_bytes()
    for stored in source.summary.traces:
        if stored.case == case and stored.saved:
            small = source.trace(stored)
            rows = len(small.groups["B"])
            trace = Trace(
                small.graph,
                {kind: np.tile(stamps, TIMES) for kind, stamps in small.stamps.items()},
                {
                    kind: np.concatenate([groups + copy * rows for copy in range(TIMES)])
                    for kind, groups in small.groups.items()
                },
            )
            facts = families()[record.family].trace_facts(trace)
            result.traces.append(trace.record(name, stored.file, facts, emulated=False, saved=True))
            result.files[files.trace_file(name, stored.file)] = trace.to_csv()
    result.validation = Validation(timing_records=timings.samples, trace_checks=len(result.traces))
    return result
