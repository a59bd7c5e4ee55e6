"""Repeats a plan as a polling host, a WHILE node or a tail launch would."""

from collections.abc import Callable

import numpy as np

from bench.devices.base import Memory
from bench.devices.emulator.native import RunSettings
from bench.errors import CheckError
from bench.model.plan import Buffer
from bench.model.repeat import GO_ON, NO_ANSWER, Repeat

# A kernel only hands these back, so any number but zero will do.
_CONDITION, _GRAPH = 0xC0, 0x6A

# It takes the settings that describe the graph, and leaves the kernels' requests in them.
RunPass = Callable[[RunSettings], None]


def repeating(repeat: Repeat, memory: Memory, load: Callable[[int], RunPass]) -> Callable[[], None]:
    """`load` takes the handle through which a pass answers."""
    answer = Buffer.holding(np.array([NO_ANSWER], np.uint32))
    handle = {"while_node": _CONDITION, "tail_launch": _GRAPH}.get(repeat.by)
    first_pass = load(handle or memory.address_of(answer))
    # The first pass lies in a graph that the host launches, and the others launch their own.
    later_pass = load(0) if repeat.by == "tail_launch" else first_pass

    def run() -> None:
        goes_on = False
        for number in range(repeat.most_passes):
            graph = RunSettings()
            if repeat.by == "tail_launch":
                graph.current_graph, graph.uploaded_graph = _GRAPH if number else 0, _GRAPH
            memory.reset(answer)
            (later_pass if number else first_pass)(graph)
            if repeat.by == "host_poll":
                goes_on = memory.read(answer)[0] == GO_ON
            elif repeat.by == "tail_launch":
                goes_on = bool(graph.launched_graph)
            elif graph.condition == _CONDITION:
                # A condition keeps its value until a kernel sets it.
                goes_on = bool(graph.condition_value)
            if not goes_on:
                return
        if repeat.needs_graph:
            raise CheckError(
                f"it went on past its cap of {repeat.most_passes:,} passes, and a GPU might never "
                "stop"
            )

    return run
