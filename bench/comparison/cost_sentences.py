"""What the graph of a user's callable costs, in words: the copies into it, and its memory."""

from collections.abc import Iterator

from bench.formatting import counted, factor, microseconds, size
from bench.publish.cases.case_view import CaseView


def cost_sentences(view: CaseView, variant: str) -> Iterator[str]:
    if view.is_graph_already(variant):
        if view.copies_inputs(variant):
            yield "No copies into its inputs are timed, apart from any that it makes itself."
        return
    cost = view.record.graph_costs.get(variant) if view.record else None
    if cost is None:
        return
    alone = view.timings.paired_completion_ratios.get(f"{variant}_stream/{variant}_graph")
    bare_us, whole_us = view.completion_us(variant, "graph"), view.graph_us(variant)
    if view.copies_inputs(variant) and not cost.input_arrays:
        yield "It reaches none of the inputs, so nothing is copied for it."
    elif view.copies_inputs(variant) and alone and bare_us and whole_us:
        without = f" Without the copies, the graph would be {factor(alone.median)} as fast."
        yield (
            f"Copying {counted(cost.input_arrays, 'input')} ({size(cost.input_bytes)}) into the "
            f"graph's buffers adds {microseconds(max(0, whole_us - bare_us))} µs to a call."
            f"{without if alone.verdict else ''}"
        )
    if cost.memory_bytes is None:
        yield "The graph allocates device memory, and the driver would not say how much."
    elif cost.memory_bytes:
        yield f"The graph holds {size(cost.memory_bytes)} of device memory for its arrays."
    else:
        yield "The graph holds no device memory for arrays of its own."
