"""Plans for the study's row variants: staged and fused."""

import numpy as np

from bench.errors import UnsupportedError
from bench.families.softmax.layout import Layout
from bench.model.plan import Buffer, Capacity, Intermediate, Kernel, Launch, Plan

STUDY_THREADS = 256
_FUSED_SLOTS = 16


def staged(layout: Layout, capacity: Capacity) -> Plan:
    module = layout.module("staged.cu", THREADS=STUDY_THREADS)
    row_max, row_sum = (Buffer.empty(np.float32, layout.rows) for _ in range(2))
    exponentials = Buffer.empty(np.float32, layout.elements)

    def stage(name: str, *buffers: Buffer) -> Launch:
        cols = np.int32(layout.cols)
        return Launch(Kernel(module, name, STUDY_THREADS), layout.rows, (*buffers, cols))

    return Plan(
        steps=(
            stage("staged_max", layout.input, row_max),
            stage("staged_exp", layout.input, row_max, exponentials),
            stage("staged_sum", exponentials, row_sum),
            stage("staged_divide", exponentials, row_sum, layout.output),
        ),
        intermediates=(
            Intermediate("row_max", row_max),
            Intermediate("exponentials", exponentials),
            Intermediate("row_sum", row_sum),
        ),
    )


def fused(layout: Layout, capacity: Capacity) -> Plan:
    cols = np.int32(layout.cols)
    if cols > STUDY_THREADS * _FUSED_SLOTS:
        raise UnsupportedError(f"it holds at most {STUDY_THREADS * _FUSED_SLOTS:,} columns")
    module = layout.module("fused.cu", THREADS=STUDY_THREADS, SLOTS=_FUSED_SLOTS)
    kernel = Kernel(module, "fused", STUDY_THREADS)
    return Plan((Launch(kernel, layout.rows, (layout.input, layout.output, cols)),))
