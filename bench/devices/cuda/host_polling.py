"""The host's side of a plan that repeats: submit a pass, spin until its kernel answers, go on.

It is one native call, so the timed loop makes it like any launch and Python takes no part.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import carray, cfunc, types
from numba.extending import intrinsic

from bench.devices.cuda.calls import CALL_WORDS, GATE_OPEN, call_table, make_call
from bench.devices.cuda.driver import entry_point
from bench.devices.cuda.launching import Call, Row
from bench.devices.cuda.timed_stream import TimedStream
from bench.model.repeat import GO_ON, NO_ANSWER

_NOT_READY = 600  # CUDA_ERROR_NOT_READY
# A kernel that has failed never answers. So after this many polls, which take about a millisecond,
# the host asks the driver whether the stream is still busy.
_POLLS_A_QUERY = 2**21


def polling_call(stream: TimedStream, rows: Sequence[Row], answer: int, most_passes: int) -> Call:
    """`rows` submit one pass, and `answer` is the host's address of the word that it writes."""
    table = call_table([*rows, (entry_point("cuStreamQuery"), stream.handle)])
    gate = stream.instruments.gate[GATE_OPEN:].ctypes.data
    return Call((_repeat.address, table.ctypes.data, len(rows), answer, gate, most_passes), table)


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(32).as_pointer())


def _load_word(typing_context: Any, address: Any) -> Any:
    """The load is atomic, so that the compiler cannot lift it out of the spin."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word_at(builder, arguments[0]), "acquire", 4)

    return types.int32(types.uint64), generate


def _store_word(typing_context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store_atomic(arguments[1], _word_at(builder, arguments[0]), "seq_cst", 4)
        return context.get_dummy_value()

    return types.none(types.uint64, types.int32), generate


_load, _store = intrinsic(_load_word), intrinsic(_store_word)


def _repeat_passes(rows: Any, count: int, answer: int, gate: int, most_passes: int) -> int:
    """Returns the driver's status. A pass that ends with no answer is left to the checks."""
    table = carray(rows, (count + 1, CALL_WORDS))
    for number in range(most_passes):
        _store(answer, NO_ANSWER)
        for row in range(count):
            status: int = make_call(table, row)
            if status:
                return status
        if number == 0:
            # The host can queue no more until the GPU answers, so no gate may hold the GPU back.
            _store(gate, 1)
        polls, status = 0, _NOT_READY
        while status == _NOT_READY and _load(answer) == NO_ANSWER:
            polls += 1
            if polls % _POLLS_A_QUERY == 0:
                status = make_call(table, count)
        if status not in (0, _NOT_READY):
            return status
        if _load(answer) != GO_ON:
            break
    return 0


_SIGNATURE = types.int32(
    types.CPointer(types.uint64), types.int64, types.uint64, types.uint64, types.int64
)
_repeat = cfunc(_SIGNATURE, cache=True)(_repeat_passes)
