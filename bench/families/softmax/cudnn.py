"""cuDNN's softmax as a native call, so that it goes through the same loop as our kernels."""

import ctypes
from contextlib import ExitStack
from functools import cache

from cuda import pathfinder

from bench.devices.cuda.calls import function_address
from bench.errors import UnsupportedError
from bench.families.softmax.layout import Layout
from bench.model.plan import Memory
from bench.redaction import without_this_machine

INSTALL_HINT = "install the extra cudnn-cu13, or cudnn-cu12 beside cu12"

_ACCURATE, _INSTANCE, _NCHW = 1, 0, 0
_DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 9}
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


@cache
def _library() -> ctypes.CDLL | str:
    """Return the library, or the reason that it cannot be loaded."""
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cudnn").abs_path)
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0].partition(": No such file")[0]
        return without_this_machine(cause)
    library.cudnnGetVersion.restype = ctypes.c_size_t
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


def versions() -> dict[str, str]:
    if isinstance(library := _library(), str):
        return {}
    number = library.cudnnGetVersion()
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return {"cudnn": f"{major}.{rest // 100}.{rest % 100}"}


def softmax_call(
    layout: Layout, memory: Memory, stream: int, cleanup: ExitStack
) -> tuple[int, ...]:
    library = _library()
    if isinstance(library, str):
        raise UnsupportedError(f"cuDNN does not load ({library}): {INSTALL_HINT}")

    def check(status: int) -> None:
        if status:
            raise UnsupportedError(f"cuDNN reports {library.cudnnGetErrorString(status).decode()}")

    handle, tensor = ctypes.c_void_p(), ctypes.c_void_p()
    check(library.cudnnCreate(ctypes.byref(handle)))
    cleanup.callback(library.cudnnDestroy, handle)
    check(library.cudnnSetStream(handle, ctypes.c_void_p(stream)))
    check(library.cudnnCreateTensorDescriptor(ctypes.byref(tensor)))
    cleanup.callback(library.cudnnDestroyTensorDescriptor, tensor)
    data_type = _DATA_TYPES[layout.input.dtype.name]
    check(
        library.cudnnSetTensor4dDescriptor(tensor, _NCHW, data_type, layout.rows, layout.cols, 1, 1)
    )

    arguments = (
        *(handle.value or 0, _ACCURATE, _INSTANCE),
        *(ctypes.addressof(_ONE), tensor.value or 0, memory.address_of(layout.input)),
        *(ctypes.addressof(_ZERO), tensor.value or 0, memory.address_of(layout.output)),
    )
    # A shape that cuDNN refuses is a reason to skip it, not a fault of the GPU.
    check(library.cudnnSoftmaxForward(*map(ctypes.c_void_p, arguments)))
    return (function_address(library.cudnnSoftmaxForward), *arguments)
