"""C++ that makes its own launches, called through ctypes. It needs nvcc, g++ and cuBLAS.

python examples/with_cpp.py, or: python -m bench compare examples/with_cpp.py:layer
"""

import ctypes
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import cupy
import numpy as np
from cuda.pathfinder import (
    find_nvidia_binary_utility,
    find_nvidia_header_directory,
    load_nvidia_dynamic_lib,
)

import bench

ROWS, WIDTH = 8, 512


def build(source):
    """A project of your own has its library already, and needs only `ctypes.CDLL`."""
    # The library links to neither, and uses those that this process has loaded.
    for name in ("cudart", "cublas"):
        load_nvidia_dynamic_lib(name)
    nvcc = find_nvidia_binary_utility("nvcc") or "nvcc"
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "-cudadevrt=none"]
    options.append(f"-arch=sm_{cupy.cuda.Device().compute_capability}")
    options.append(f"-I{find_nvidia_header_directory('cublas')}")
    with TemporaryDirectory() as folder:
        subprocess.run([nvcc, *options, source, "-o", f"{folder}/library.so"], check=True)
        return ctypes.CDLL(f"{folder}/library.so")


library = build(Path(__file__).with_suffix(".cu"))
# Without its types, ctypes would cut each address to 32 bits.
library.layer.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_int] * 2

random = np.random.default_rng(0)
x, weights, bias = (
    cupy.asarray(random.standard_normal(shape, np.float32))
    for shape in ((ROWS, WIDTH), (WIDTH, WIDTH), WIDTH)
)
y = cupy.empty_like(x)


def layer(stream):
    addresses = (each.data.ptr for each in (x, weights, bias, y))
    if status := library.layer(stream.ptr, *addresses, ROWS, WIDTH):
        raise RuntimeError(f"layer failed with the status {status}")
    return y


def reference():
    return np.maximum(x.get().astype(np.float64) @ weights.get() + bias.get(), 0)


if __name__ == "__main__":
    print(bench.compare(layer, inputs=x, reference=reference))
