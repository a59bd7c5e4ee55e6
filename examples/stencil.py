"""Steps of a stencil: a kernel for each step against one persistent kernel.

python -m bench run --case examples/stencil.py:stencil
"""

import numpy as np

import bench

TILE, THREADS = 16, 256


def stencil(side=128, steps=8):
    def reference(start):
        for _ in range(steps):
            around = start[:-2, 1:-1] + start[2:, 1:-1] + start[1:-1, :-2] + start[1:-1, 2:]
            start[1:-1, 1:-1] = around / 4
        return {"end": start}

    work = bench.Workload("stencil.cu", reference)
    start = work.input("start", lambda rng: rng.random((side, side), np.float32))
    spare = work.scratch("spare", (side, side), np.float32)
    end = work.output("end", (side, side), np.float32)

    separate, before, tiles = work.variant("separate"), start, -(-side // TILE)
    for left in range(steps, 0, -1):
        after = end if left % 2 else spare
        separate.launch("step", (tiles, tiles), (TILE, TILE), (before, after, side))
        before = after

    def resident(gpu):
        """A cooperative grid must fit on the GPU all at once."""
        return min(gpu.sms * gpu.blocks_per_sm, -(-side * side // THREADS))

    arguments = (start, spare, end, side, steps)
    work.variant("persistent").launch("all_steps", resident, THREADS, arguments, cooperative=True)
    return work
