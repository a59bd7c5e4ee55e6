"""Runs a user's kernels on the emulator, with NumPy arrays as their buffers."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.devices.emulator.device import Emulator
from bench.model.plan import Buffer, Kernel, Launch, Module, Plan

SOURCES = Path(__file__).parent / "emulator/sources"


def module_in(folder, text, **settings):
    (folder / "user.cu").write_text(text, "utf-8")
    return Module(str(folder / "user.cu"), **settings)


def module_of(name, *instances, **settings):
    """A file of `SOURCES`, with these instances and all its kernels that are no templates."""
    text = (SOURCES / name).read_text()
    plain = re.findall(
        r'(?m)(?<!>\n)^(?:extern "C" )?__global__ void (?:__\w+\(.*?\) )?(\w+)', text
    )
    # A kernel in a namespace is among the instances, by its whole name.
    plain = [each for each in plain if not any(name.endswith(f"::{each}") for name in instances)]
    return Module(str(SOURCES / name), templates=(*instances, *plain), **settings)


def launch(module, name, grid, block, *arguments, device=None, start="ordinary", **settings):
    """Arrays are changed in place. A Python int is passed as int32, and a float as float32."""
    device = device or Emulator()
    module = replace(module, templates=module.templates + (name,) * (name not in module.templates))
    scalars = {int: np.int32, float: np.float32}
    passed = tuple(
        Buffer.holding(each)
        if isinstance(each, np.ndarray)
        else scalars.get(type(each), lambda x: x)(each)
        for each in arguments
    )
    step = Launch(Kernel(module, name, block, **settings), grid, passed, start)
    device.load(Plan((step,))).run("stream")
    for array, buffer in zip(arguments, passed, strict=True):
        if isinstance(array, np.ndarray):
            device.memory.require_defined(buffer)
            array[...] = device.memory.read(buffer).reshape(array.shape)


def unwritten(shape, dtype=np.float32):
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fV" else 99, dtype)
