"""How to capture a step as a graph, and what to do about each thing that is in the way."""

from bench.explain.results import Blocker, BlockerKind, Step
from bench.formatting import counted

_CURES: dict[BlockerKind, str] = {
    "sync": "move it out of the step, or wait on the GPU with an event",
    "copy": "keep the value on the GPU, or copy it asynchronously with pinned memory",
    "allocation": "allocate once beforehand, or use a stream-ordered pool",
    "query": "query outside the capture",
    "graph launch": "add that graph as a child node, or capture its work again",
    "capture": "capture once, and update the graph afterwards",
    "grid": "pad to fixed shapes, keep a graph for each shape, or update the graph",
    "kernels": "pad to fixed shapes, or keep a graph for each choice of kernels",
    "pause": "move it out of the step, since a replay would skip it",
}


def describe_blocker(blocker: Blocker, repeats: int) -> str:
    pageable = " with pageable memory" if blocker.kind == "copy" and "Async" in blocker.name else ""
    where = f" in {blocker.repeats:,} of {repeats:,} repeats" if repeats > 1 else ""
    return f"{blocker.name}{pageable}{where}"


def cure_for(blocker: Blocker) -> str:
    return _CURES[blocker.kind]


def how_to_capture(step: Step) -> str:
    """A graph freezes its pointers, so a graph of one layer would reuse that layer's weights."""
    if step.tokens > 1:
        return (
            f"It makes {step.tokens:,} tokens, and waits for each. Capture the kernels of one "
            "token, and replay them for each."
        )
    if step.found_by == "repetition":
        steps = counted(step.steps_a_graph, "step")
        if step.kernels == 1:
            return f"Capture {steps} of this loop as one graph, with the arguments of each."
        return (
            "These could be a model's layers: then each has its own weights, so capture them all "
            f"as one graph. If they share their buffers, capture {steps} at a time. To time a "
            "longer step, mark it or give --step-kernels."
        )
    if layers := step.layers:
        return (
            f"In it, {layers.kernels:,} kernels repeat {layers.count:,} times. Capture the whole "
            "step, since a graph of one layer would reuse that layer's weights."
        )
    return "Capture the whole step, keep its inputs at fixed addresses, and replay it."
