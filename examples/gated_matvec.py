"""A norm, two matrix-vector products and a gate: four kernels against one.

python -m bench run --case examples/gated_matvec.py:gated_matvec
"""

import numpy as np

import bench

THREADS, ROWS_A_BLOCK = 256, 8


def reference(x, scale, gate_weights, up_weights):
    h = x / np.sqrt(np.mean(x * x) + 1e-5) * scale
    gate = gate_weights @ h
    return {"y": gate / (1 + np.exp(-gate)) * (up_weights @ h)}


def gated_matvec(width=576, rows=1536):
    def weights(rng):
        return rng.normal(0, width**-0.5, (rows, width)).astype(np.float16)

    work = bench.Workload("gated_matvec.cu", reference)
    x = work.input("x", lambda rng: rng.standard_normal(width, np.float32))
    scale = work.input("scale", lambda rng: rng.uniform(0.5, 1.5, width).astype(np.float32))
    gate_weights = work.input("gate_weights", weights)
    up_weights = work.input("up_weights", weights)
    h = work.scratch("h", width, np.float32)
    g = work.scratch("g", rows, np.float32)
    u = work.scratch("u", rows, np.float32)
    y = work.output("y", rows, np.float32)
    blocks = -(-rows // ROWS_A_BLOCK)

    separate = work.variant("separate")
    separate.launch("rmsnorm", 1, THREADS, (x, scale, h, width))
    separate.launch("matvec", blocks, THREADS, (gate_weights, h, g, rows, width))
    separate.launch("matvec", blocks, THREADS, (up_weights, h, u, rows, width))
    separate.launch("gate", -(-rows // THREADS), THREADS, (g, u, y, rows))

    arguments = (x, scale, gate_weights, up_weights, y, rows, width)
    work.variant("fused").launch("fused", blocks, THREADS, arguments, shared_mem=4 * width)
    return work
