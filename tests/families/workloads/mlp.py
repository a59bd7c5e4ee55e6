import numpy as np

import bench


def norm_scale(n=4096):  # keyword arguments can be swept
    work = bench.Workload("ops.cu", reference=lambda x: {"y": 2 * x / np.sqrt(np.mean(x * x))})
    x = work.input("x", lambda rng: rng.standard_normal(n, np.float32))
    t = work.scratch("t", n, np.float32)
    y = work.output("y", n, np.float32)

    separate = work.variant("separate")  # the first is the baseline
    separate.launch("norm", (1,), (256,), (x, t, np.int32(n)), shared_mem=1024)
    separate.launch("scale", ((n + 255) // 256,), (256,), (t, y, np.int32(n)))
    work.variant("fused").launch("norm_scale", (1,), (256,), (x, y, np.int32(n)))
    return work
