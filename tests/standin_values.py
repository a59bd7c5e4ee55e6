"""Gives values to the libraries' kernels on the stand-in driver.

An operation takes its real CUDA path. The last kernel that it launched is then given the same
operation on the CPU, at the same addresses, to run whenever that kernel or its graph runs.
"""

import ctypes
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from standin import installed_driver
from standin_runtime import word_at
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
_DEPEND_ON_DATA = {aten.nonzero.default, aten.equal.default, aten.masked_select.default}


class _Place:
    """Where a tensor is. As in a kernel's arguments, that does not keep its memory alive."""

    def __init__(self, tensor):
        self.address, self.dtype = tensor.data_ptr(), tensor.dtype
        self.shape, self.strides = tensor.shape, tensor.stride()

    def on_cpu(self):
        if not self.shape.numel():
            return torch.empty(self.shape, dtype=self.dtype)
        assert installed_driver().place_of(self.address), "a kernel uses memory that was freed"
        last = sum((count - 1) * step for count, step in zip(self.shape, self.strides, strict=True))
        memory = (ctypes.c_char * (self.dtype.itemsize * (last + 1))).from_address(self.address)
        return torch.frombuffer(memory, dtype=self.dtype).as_strided(self.shape, self.strides)


def _frozen(value):
    if isinstance(value, torch.Tensor):
        return _Place(value) if value.is_cuda else value.detach().clone()
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return None if isinstance(value, torch.Generator) else value


def _on_cpu(values):
    return tree_map(lambda each: each.on_cpu() if isinstance(each, _Place) else each, values)


class _Launches(NamedTuple):
    """Those since a moment."""

    first: int

    @classmethod
    def from_now(cls):
        return cls(len(installed_driver().toy_work))

    @property
    def kernels(self):
        return [each for each in installed_driver().toy_work[self.first :] if each.is_kernel]

    def compute(self, work):
        """The copies and fills among them were steps on the way, which `work` replaces."""
        if kernels := self.kernels:
            for each in installed_driver().toy_work[self.first :]:
                each.work = None
            philox = next((each.philox for each in kernels if each.philox), None)
            kernels[-1].work = partial(_run, work, philox)


def _run(work, philox):
    with (
        _disable_current_modes(),
        torch.inference_mode(),
        torch.random.fork_rng([], enabled=bool(philox)),
    ):
        if philox:
            seed, offset, within_graph, is_captured = philox
            if is_captured & 0xFF:
                seed, offset = word_at(seed), word_at(offset) + within_graph % 2**32
            torch.default_generator.manual_seed(hash((seed, offset)) % 2**32)
        work()


def _attention(q, k, v, mask, is_causal, scale, dtype):
    q, k, v, mask = (each if each is None else each.to(dtype) for each in (q, k, v, mask))
    attend = aten._scaled_dot_product_attention_math
    return attend(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=True)[0]


def _flash_attention(q, k, v, dropout=0, is_causal=False, debug=False, scale=None):
    return _attention(q, k, v, None, is_causal, scale, torch.float64)


def _efficient_attention(q, k, v, mask, keeps_sums, dropout=0, is_causal=False, scale=None):
    """It rounds the scaled queries, so that it differs from the other as two real kernels do."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return _attention(q * (scale / 3), k, v, mask, is_causal, 3, torch.float32)


def _widening(softmax, values, axis, widens):
    return softmax(values.float() if widens else values, axis, False)


def _narrowing(backward, gradient, result, axis, dtype):
    return backward(gradient, result, axis, gradient.dtype)


# The operations that have no CPU kernel, or none from fp16 to fp32.
_ON_CPU = {
    aten._softmax.default: partial(_widening, aten._softmax),
    aten._softmax_backward_data.default: partial(_narrowing, aten._softmax_backward_data),
    aten._scaled_dot_product_flash_attention.default: _flash_attention,
    aten._scaled_dot_product_efficient_attention.default: _efficient_attention,
}


def _operate(operation, frozen):
    arguments, options, outputs = _on_cpu(frozen)
    found = _ON_CPU.get(operation, operation)(*arguments, **options)
    for output, values in zip(tree_leaves(outputs), tree_leaves(found), strict=False):
        is_filled = isinstance(output, torch.Tensor) and output.numel() and values.numel()
        if is_filled and output.data_ptr() != values.data_ptr():
            output.copy_(values)


class Values(TorchDispatchMode):
    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, driver = kwargs or {}, installed_driver()
        if operation in _DEPEND_ON_DATA and args[0].is_cuda and not driver.capture:
            found = operation(*(each.cpu() for each in args))
            return found.cuda() if isinstance(found, torch.Tensor) else found
        launches = _Launches.from_now()
        outputs = operation(*args, **kwargs)
        if launches.kernels:
            frozen = tree_map(_frozen, (args, kwargs, outputs))
            launches.compute(partial(_operate, operation, frozen))
        return outputs


def _interpret(function, grid, frozen):
    from triton import JITFunction
    from triton.runtime.interpreter import InterpretedFunction, _patch_lang

    def call_inner(inner, *arguments, **options):
        """The interpreter's own way would leave the language patched for later compilations."""
        patches = _patch_lang(inner.fn)
        try:
            return InterpretedFunction(inner.fn).rewrite()(*arguments, **options)
        finally:
            patches.restore()

    arguments, options = _on_cpu(frozen)
    with np.errstate(all="ignore"), patch.object(JITFunction, "__call__", call_inner):
        InterpretedFunction(function).run(*arguments, grid=grid, warmup=False, **options)


def _with_interpreter(launches, function, arguments, options):
    """Triton's own interpreter gives the values of a kernel that Triton has compiled."""
    if kernels := launches.kernels:
        frozen = tree_map(_frozen, (arguments, options))
        kernels[-1].work = partial(_run, partial(_interpret, function, kernels[-1].grid, frozen), 0)


@contextmanager
def computing():
    """Meanwhile the kernels of PyTorch, Triton and `torch.compile` give values."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from triton import JITFunction

    def run_triton(kernel, *arguments, grid, warmup, whole=JITFunction.run, **options):
        launches = _Launches.from_now()
        compiled = whole(kernel, *arguments, grid=grid, warmup=warmup, **options)
        _with_interpreter(launches, kernel.fn, arguments, options)
        return compiled

    def run_inductor(tuner, *arguments, whole=CachingAutotuner.run, **options):
        launches = _Launches.from_now()
        whole(tuner, *arguments, **options)
        _with_interpreter(launches, tuner.fn.fn, arguments, tuner.launchers[0].config.kwargs)

    with (
        patch.object(JITFunction, "run", run_triton),
        patch.object(CachingAutotuner, "run", run_inductor),
        Values(),
    ):
        yield


def with_values(launching, on_numpy, *arrays):
    """For CuPy and Numba: calls `launching`, whose result is to be `on_numpy(*arrays)`."""
    launches = _Launches.from_now()
    result = launching()
    out, *operands = map(_numpy_view, (result, *arrays))
    launches.compute(lambda: np.copyto(out, on_numpy(*operands)))
    return result


def _numpy_view(array):
    face = array.__cuda_array_interface__
    nbytes = int(np.prod(face["shape"])) * np.dtype(face["typestr"]).itemsize
    memory = (ctypes.c_char * nbytes).from_address(face["data"][0])
    return np.frombuffer(memory, face["typestr"]).reshape(face["shape"])
