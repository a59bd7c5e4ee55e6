"""A solver that stops on its data: separate kernels, fused kernels and one persistent kernel.

python -m bench run --case examples/conjugate_gradients.py:conjugate_gradients
"""

import numpy as np

import bench

THREADS, TOLERANCE, LIMIT = 256, 1e-6, 1000


def conjugate_gradients(side=64, diagonal=4.5):
    def reference(b):
        """Sine waves are the eigenvectors of the matrix, so this needs no loop."""
        angles = np.arange(1, side + 1) * np.pi / (side + 1)
        waves = np.sqrt(2 / (side + 1)) * np.sin(np.outer(np.arange(1, side + 1), angles))
        eigenvalues = diagonal - 2 * np.add.outer(np.cos(angles), np.cos(angles))
        return {"x": waves @ (waves @ b @ waves / eigenvalues) @ waves}

    def blocks(gpu):
        """Few enough to be resident together, as the persistent kernel needs."""
        return min(2 * gpu.sms, -(-n // THREADS))

    n = side * side
    work = bench.Workload("conjugate_gradients.cu", reference)
    b = work.input("b", lambda rng: 1 + rng.random((side, side), np.float32))
    x = work.output("x", (side, side), np.float32)
    r, p, q = (work.scratch(name, n, np.float32) for name in "rpq")
    pq, rr = (work.scratch(name, blocks, np.float32) for name in ("pq", "rr"))
    norms = work.scratch("norms", 3, np.float32)
    done = work.scratch("done", 1, np.int32)

    separate, fused = work.variant("separate"), work.variant("fused")
    for variant in (separate, fused):
        variant.launch("start", blocks, THREADS, (b, x, r, p, rr, n))
        variant.launch("set_goal", blocks, THREADS, (rr, norms, TOLERANCE))

    with separate.repeat(until=done, limit=LIMIT):
        separate.launch("multiply", blocks, THREADS, (p, q, side, diagonal))
        separate.launch("dot", blocks, THREADS, (p, q, pq, n))
        separate.launch("advance", blocks, THREADS, (p, q, pq, x, r, norms, n))
        separate.launch("dot", blocks, THREADS, (r, r, rr, n))
        separate.launch("turn", blocks, THREADS, (r, p, rr, norms, done, n))

    with fused.repeat(until=done, limit=LIMIT):
        fused.launch("multiply_and_dot", blocks, THREADS, (p, q, pq, side, diagonal))
        fused.launch("advance_and_dot", blocks, THREADS, (p, q, pq, x, r, rr, norms, n))
        fused.launch("turn", blocks, THREADS, (r, p, rr, norms, done, n))

    arguments = (b, x, r, p, q, pq, rr, side, diagonal, TOLERANCE, LIMIT)
    work.variant("persistent").launch("solve", blocks, THREADS, arguments, cooperative=True)
    return work
