"""Puts several calls into one graph, in which each call ends before the next one starts."""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import DriverError, checked
from bench.devices.cuda.graphs import Graph
from bench.devices.cuda.launching import Row
from bench.errors import UnsupportedError


def captured_in_a_row(
    device: CudaDevice, calls: Sequence[Sequence[Row]], one_call: Graph
) -> int | None:
    """One capture of all the calls. None unless it is just so many copies of `one_call`.

    If a call begins with a dependent launch, the capture gives it a programmatic edge from the
    call before, and the two would overlap.
    """
    try:
        whole = Graph(captured(device, [row for rows in calls for row in rows]))
    except DriverError:
        # The driver may refuse such an edge outright. Nothing has run, so the GPU is still fit.
        return None
    found = whole.node_count, whole.programmatic_edges
    expected = len(calls) * one_call.node_count, len(calls) * one_call.programmatic_edges
    return whole.handle if found == expected else None


def nested(device: CudaDevice, graphs: Sequence[int]) -> int:
    """A chain of child graphs. Each starts only when all of the one before has ended."""
    parent = device.own_graph(int(checked(cu.cuGraphCreate(0))))
    before: list[Any] = []
    try:
        for graph in graphs:
            before = [checked(cu.cuGraphAddChildGraphNode(parent, before, len(before), graph))]
        with device.briefly():
            device.instance_of(parent)
    except DriverError as refusal:
        # Nothing has run, so the GPU is still fit for the other metrics.
        raise UnsupportedError("the driver would not put its graph into another") from refusal
    return parent


def captured(device: CudaDevice, rows: Sequence[Row]) -> int:
    return device.own_graph(device.stream.capture(rows)[0])
