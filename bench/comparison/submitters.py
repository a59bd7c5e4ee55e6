"""Builds the calls that are timed for a user's callable, in each of its modes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bench.comparison.input_copies import copier
from bench.comparison.proof.capture_check import ProvenGraph
from bench.comparison.proof.own_graph import OwnGraph
from bench.comparison.proof.plain_call import waits_behind_the_gate
from bench.comparison.state.arrays import DeviceArray
from bench.devices.cuda.calls import call_table
from bench.devices.cuda.device import CudaDevice
from bench.errors import CheckError, DeviceFaultError, UnsupportedError
from bench.measure.rounds import Submitter
from bench.measure.unrolling import MAX_NODES, UnrolledGraph, Unroller
from bench.model.modes import COPYING, GRAPH, NATIVE, STREAM, Series
from bench.model.plan import Array
from bench.records.summary import MAX_GATED_LAUNCHES, CaseRecord, Settings

# Half the suite's, since the verdict rests on single calls, and short rounds give more of those.
FULLEST_BATCH = 16


def submitter_of(
    graph: ProvenGraph | OwnGraph, device: CudaDevice, record: CaseRecord, settings: Settings
) -> Submitter:
    """The record is told why a callable has no mode `native`."""
    program, plain = graph.program, graph.caller.plain
    if not plain.waits and program.graph_nodes <= MAX_GATED_LAUNCHES:
        graph.caller.rewind(fully=False, for_timing=True)
        plain.waits_at = "" if waits_behind_the_gate(device, program.calls[STREAM.name]) else None
    if isinstance(graph, OwnGraph):
        record.skipped[str(Series(graph.name, NATIVE))] = why = "it launches a graph of its own"
        waiting = [mode.name for mode in record.modes if plain.waits]
        return Submitter(program.calls, 0, unrolled=why, waiting_modes=waiting)
    try:
        program.calls[NATIVE] = _native_launches(graph, device)
    except UnsupportedError as reason:
        record.skipped[str(Series(graph.name, NATIVE))] = str(reason)
    submitter = Submitter.of(program, partial(_unrolled, graph, device, settings))
    seeded = _with_mode(submitter, GRAPH.name, before_graph=graph.seeding)
    return replace(seeded, waiting_modes=[STREAM.name] if plain.waits else [])


def with_copies(
    submitter: Submitter, inputs: Sequence[DeviceArray], device: CudaDevice
) -> Submitter:
    """Adds the mode `copying`. Its copies write the values that the inputs hold now."""
    copies = call_table([device.row_calling(copier(inputs))] if inputs else [])
    copying = _with_mode(submitter, COPYING.name, before_graph=copies)
    return replace(copying, launches=submitter.launches + len(inputs))


def _with_mode(submitter: Submitter, mode: str, before_graph: Array) -> Submitter:
    """Add a mode in which every launch of the graph follows the given calls."""
    launch, instantiate = submitter.calls[GRAPH.name], dict(submitter.instantiate)
    if another_instance := instantiate.get(GRAPH.name):
        instantiate[mode] = lambda: np.concatenate([before_graph, another_instance()])
    calls = {**submitter.calls, mode: np.concatenate([before_graph, launch])}
    return replace(submitter, calls=calls, instantiate=instantiate)


def _unrolled(graph: ProvenGraph, device: CudaDevice, settings: Settings) -> UnrolledGraph:
    """Repeat the proven graph, since capturing the callable again could give other work."""
    if settings.cold:
        raise UnsupportedError("`compare` cannot move a callable to copies of its arrays")
    # Work that counts or needs a `reset` may not survive more calls in a row than a turn makes.
    is_limited = graph.caller.work.reset or graph.caller.counters
    most_calls = (settings.batch or FULLEST_BATCH) if is_limited else MAX_NODES
    graph.caller.rewind(for_timing=True)
    unroller = Unroller(device, graph.program, settings.batch, most_calls)
    native = graph.program.calls.get(NATIVE)
    unrolled = unroller.of_graph() if native is None else unroller.of_rows([native.tolist()])
    if unroller.calls > 1:
        graph.check_unrolled(unrolled.instantiate(), unroller.calls)
    return unrolled


def _native_launches(graph: ProvenGraph, device: CudaDevice) -> Array:
    if graph.caller.plain.has_other_operations:
        raise UnsupportedError("a plain call runs other operations than the graph holds")
    if graph.caller.plain.waits:
        raise UnsupportedError("a plain call also waits for the GPU")
    launches = graph.graph.as_launches(device.stream.handle)
    calls = call_table([device.keep(launch) for launch in launches])
    try:
        graph.check(calls)
    except CheckError as fault:
        raise UnsupportedError("its kernels give other outputs when launched alone") from fault
    except DeviceFaultError as fault:
        # A launch that was refused leaves the GPU usable, and one that faulted fails this too.
        device.stream.time(call_table([]), then_sync=True)
        raise UnsupportedError("the driver would not launch its kernels alone") from fault
    return calls
