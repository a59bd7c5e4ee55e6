"""Runs a user's kernels on the emulator, with NumPy arrays as their buffers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.devices.emulator.device import Emulator
from bench.model.plan import Buffer, Kernel, Launch, Module, Plan

SOURCES = Path(__file__).parent / "devices/emulated"


def module_in(folder, text, **settings):
    (folder / "user.cu").write_text(text, "utf-8")
    return Module(str(folder / "user.cu"), **settings)


def launch(module, name, grid, block, *arguments, device=None, start="ordinary", **settings):
    """Arrays are changed in place. A Python int is passed as int32, and a float as float32."""
    device = device or Emulator()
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
            array[...] = device.memory.read(buffer).reshape(array.shape)


def unwritten(shape, dtype=np.float32):
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fV" else 99, dtype)


def nvcc_errors(module, folder):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    lines = [f"#define {name} {value}" for name, value in module.defines]
    lines.append(f'#include "{module.file}"')
    lines += [f"auto instance_{at} = {name};" for at, name in enumerate(module.templates)]
    (folder / "whole.cu").write_text("\n".join(lines))
    command = ["nvcc", "-w", "-std=c++17", "-arch=sm_90", "-ptx", "whole.cu"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
