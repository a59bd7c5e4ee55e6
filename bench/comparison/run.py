"""A comparison from start to end: save, check the outputs, capture, prove, time, restore."""

from collections.abc import Sequence
from contextlib import ExitStack

from bench.comparison.agreement.same_outputs import agreements, require_same_when_captured
from bench.comparison.input_copies import input_arrays, inputs_of
from bench.comparison.options import CheckOptions
from bench.comparison.out_of_memory import explaining_lack_of_memory
from bench.comparison.proof.caller import Caller, warmed_up
from bench.comparison.proof.capture_check import OwnGraphError, ProvenGraph
from bench.comparison.proof.own_graph import OwnGraph
from bench.comparison.state.autograd_graphs import drop_replaced_graphs
from bench.comparison.state.user_state import UserState
from bench.comparison.submitters import FULLEST_BATCH, submitter_of, with_copies
from bench.comparison.user_stream import UserStream
from bench.comparison.work import Work
from bench.devices.cuda.device import CudaDevice
from bench.measure.case_run import record_program
from bench.measure.rounds import Rounds
from bench.model.modes import COPYING, GRAPH, NATIVE, STREAM, Mode
from bench.records.family_keys import COMPARISON_FAMILY
from bench.records.folder import CaseResult
from bench.records.summary import CaseRecord, GraphCost, Settings

_MODES = (
    STREAM,
    Mode(GRAPH.name, is_graph=True, against=(STREAM.name, NATIVE)),
    Mode(NATIVE, is_graph=False, against=(STREAM.name,)),
)


def run_comparison(
    works: Sequence[Work],
    device: CudaDevice,
    settings: Settings,
    options: CheckOptions,
    case: str | None = None,
) -> CaseResult:
    inputs = input_arrays(options.inputs)
    standard = options.standard(works)
    names = [work.name for work in works]
    record = CaseRecord(
        COMPARISON_FAMILY,
        baseline=names[0],
        roles=dict.fromkeys(names, "contender"),
        twins={},
        modes=[*_MODES, *([COPYING] if inputs else [])],
        through_python=names,
    )
    result = CaseResult(case or names[0], record)
    with ExitStack() as cleanup:
        stream = UserStream(device, cleanup)
        cleanup.callback(device.release)
        state = UserState([*works, standard], stream, cleanup, options.allow_changes, inputs)
        drop_replaced_graphs(works, state)
        result.record.agreements = agreements(works, standard, state, options)
        callers = warmed_up(works, state)
        cleanup.enter_context(explaining_lack_of_memory())
        graphs = [_graph_of(caller, options) for caller in callers]
        submitters = {each.name: submitter_of(each, device, record, settings) for each in graphs}
        for caller in callers:
            caller.rewind(for_timing=True)
        for graph, reached in zip(graphs, inputs_of(callers, inputs), strict=True):
            # Work that launches a graph of its own also makes its own copies.
            copied = reached if isinstance(graph, ProvenGraph) else []
            if inputs:
                submitters[graph.name] = with_copies(submitters[graph.name], copied, device)
            if isinstance(graph, ProvenGraph):
                nbytes = sum(array.nbytes for array in copied)
                record.graph_costs[graph.name] = GraphCost(graph.memory_bytes, len(copied), nbytes)
        steps = [each.set_back for each in callers if each.advancing or each.host_changes]
        resetting = [*steps, callers[0].reset] if works[0].reset else steps
        before_turn = [*map(device.row_calling, resetting), device.stream.sync] if resetting else []
        rounds = Rounds(device, submitters, settings, record, FULLEST_BATCH, before_turn)
        stream.wait()
        for graph in graphs:
            if isinstance(graph, ProvenGraph):
                graph.check(graph.program.calls["graph"])
            is_unmatched = graph.name in result.record.unmatched
            _record(graph, result, is_unmatched and options.reference is not None)
        rounds.add_to(result, names)
    return result


def _graph_of(caller: Caller, options: CheckOptions) -> ProvenGraph | OwnGraph:
    if not caller.plain.replays_a_graph:
        require_same_when_captured(caller, options)
        try:
            return ProvenGraph(caller, caller.state.stream)
        except OwnGraphError:
            caller.plain.replays_a_graph = True
            caller.rewind()
    return OwnGraph(caller)


def _record(graph: ProvenGraph | OwnGraph, result: CaseResult, misses_reference: bool) -> None:
    report = result.record.assurances[graph.name] = graph.report()
    report.verified &= not misses_reference
    if report.verified:
        result.record.passed[graph.name] = graph.worst_share
    result.validation.output_checks += graph.checks
    record_program(result, graph.name, graph.program)
