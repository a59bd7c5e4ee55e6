"""Phrases that the verdict, the findings and the tables share."""

from bench.explain.results import Blocker, Step
from bench.formatting import counted, duration


def span(low: int, high: int) -> str:
    if duration(low) == duration(high):
        return duration(high)
    if not low:
        return f"up to {duration(high)}"
    unit = " " + duration(high).split()[-1]
    return f"{duration(low).removesuffix(unit)} to {duration(high)}"


def how_often(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def describe_blocker(blocker: Blocker, repeats: int) -> str:
    pageable = " with pageable memory" if blocker.kind == "copy" and "Async" in blocker.name else ""
    where = f" in {blocker.repeats:,} of {repeats:,} repeats" if repeats > 1 else ""
    return f"{blocker.name}{pageable}{where}"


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
