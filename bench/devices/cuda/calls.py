"""Native calls as data, so that a compiled loop can make them with no Python in between.

A call is a row of 64-bit words: a function's address, then its integer or pointer arguments. The
function returns zero on success. Every call passes all the words: the C calling conventions of
x86-64 and AArch64 Linux let a function ignore arguments beyond its own.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from bench.model.plan import Array

CALL_WORDS = 10  # cudnnSoftmaxForward takes nine arguments

# Rows of `Instruments.calls`.
CLOCK, SYNC, RECORD_START, RECORD_STOP, READ_ELAPSED, LAUNCH_GATE = range(6)
# Words of `Instruments.gate`, as in gate.cu.
GATE_OPEN, GATE_EXPIRED = range(2)
GATE_PATIENCE_NS = 250_000_000

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Instruments(NamedTuple):
    """The calls that time work on a stream, and the memory that they read and write."""

    calls: Array
    timespec: Array
    elapsed_ms: Array
    gate: Array


class NativeCallError(Exception):
    """Its argument is the status that a call returned."""


def call_table(calls: Sequence[Sequence[int]]) -> Array:
    table = np.zeros((len(calls), CALL_WORDS), np.uint64)
    for row, call in zip(table, calls, strict=True):
        row[: len(call)] = call
    return table


def function_address(function: Any) -> int:
    # `ctypes.cast` would tie the function into a cycle, which keeps all that it holds alive.
    return ctypes.c_void_p.from_address(ctypes.addressof(function)).value or 0


class PythonCall:
    """A Python callable as a native call. Keep it alive for as long as its `row` is in use."""

    # ctypes would swallow an exception, Ctrl-C included, so it waits here to be raised again.
    pending: ClassVar[list[BaseException]] = []

    def __init__(self, function: Callable[[], object]) -> None:
        def guarded() -> int:
            try:
                function()
            except BaseException as error:
                PythonCall.pending.append(error)
                return -1
            return 0

        self._callback = ctypes.CFUNCTYPE(ctypes.c_int)(guarded)
        self.row = (function_address(self._callback),)


def native(function: _Function) -> _Function:
    # Numba's cache pickles the argument types, and fails to load once such a type has moved. So if
    # you move one, also rename the files that use this, which gives them a fresh cache.
    compiled: _Function = njit(cache=True, nogil=True)(function)
    return compiled


def _make_call(typing_context: Any, table: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        data = context.make_array(table)(context, builder, arguments[0]).data
        start = builder.gep(data, [builder.mul(arguments[1], word(CALL_WORDS))])
        address, *words = (builder.load(builder.gep(start, [word(i)])) for i in range(CALL_WORDS))
        function_type = ir.FunctionType(ir.IntType(32), [word] * len(words))
        return builder.call(builder.inttoptr(address, function_type.as_pointer()), words)

    return types.int32(table, types.int64), generate


make_call = intrinsic(_make_call)


@native
def call(table: Array, row: int) -> None:
    status = make_call(table, row)
    if status:
        raise NativeCallError(status)


@native
def submit(table: Array, repeats: int) -> None:
    for _ in range(repeats):
        for row in range(len(table)):
            call(table, row)


@native
def now_ns(instruments: Instruments) -> int:
    call(instruments.calls, CLOCK)
    nanoseconds: int = instruments.timespec[0] * 1_000_000_000 + instruments.timespec[1]
    return nanoseconds


@native
def time_calls(instruments: Instruments, table: Array, then_sync: bool) -> float:
    """Host microseconds for one pass through the table."""
    start = now_ns(instruments)
    submit(table, 1)
    if then_sync:
        call(instruments.calls, SYNC)
    return (now_ns(instruments) - start) / 1000
