"""Candidates for `tuned` that stage narrow, unaligned rows in shared memory: see shared_rows.cu."""

from collections.abc import Iterator

import numpy as np

from bench.families.cache_hints import hint_defines
from bench.families.sizes import ceil_div
from bench.families.softmax.layout import Layout
from bench.model.plan import Kernel, Launch, Plan
from bench.model.variant import Config

# At 256 threads, this also keeps a block within the 48 KiB of static shared memory.
_MOST_VALUES_A_THREAD = 40


def shared_rows(layout: Layout, config: Config) -> Plan:
    rows, threads = config["shared_rows"], config["threads"]
    module = layout.module(
        "shared_rows.cu",
        COLS=layout.cols,
        LANES=threads // rows,
        THREADS=threads,
        **hint_defines(config),
    )
    arguments = (layout.input, layout.output, np.int32(layout.rows))
    kernel = Kernel(module, "shared_rows", threads)
    return Plan((Launch(kernel, ceil_div(layout.rows, rows), arguments),))


def shared_shapes(layout: Layout) -> Iterator[Config]:
    """The three narrowest teams that can hold a row. Wider ones would spend more on shuffles."""
    teams = [1 << shift for shift in range(6) if layout.cols <= _MOST_VALUES_A_THREAD << shift]
    for lanes in [] if layout.is_aligned else teams[:3]:
        for threads in (128, 256):
            if lanes <= layout.cols and threads // lanes % layout.element.per_vector == 0:
                yield {"shared_rows": threads // lanes, "threads": threads}
