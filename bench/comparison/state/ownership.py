"""Decides which of the objects that a callable reaches are the user's state, and restorable."""

import io
import queue
import socket
import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType, GeneratorType, ModuleType
from typing import TypeVar, cast

from bench.comparison.state.arrays import is_array
from bench.user_code import is_library_file

# The rest of the standard library keeps track of files, threads and processes.
_PLAIN_DATA_MODULES = {"builtins", "types", "collections", "functools", "argparse", "random"}
# PyTorch's compilers keep what they have built in such modules, and in native code besides.
_COMPILER_MODULES = tuple(
    f"torch.{each}"
    for each in ("_dynamo", "_inductor", "_functorch", "_ops", "_library", "_subclasses", "fx")
)
_Answer = TypeVar("_Answer")
_QUEUES = (queue.Queue, queue.SimpleQueue)
_TIES_TO_THE_OUTSIDE = (
    *_QUEUES,
    io.IOBase,
    socket.socket,
    threading.Thread,
    threading.Condition,
    threading.Event,
    type(threading.Lock()),
    type(threading.RLock()),
)


def once_per_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    """Cache an answer by class, since a search asks the same of thousands of objects."""
    return lru_cache(maxsize=4096)(question)


def is_restored(value: object, is_holder_restored: bool) -> bool:
    """A library's object that mirrors a thread or a file would break if it were set back alone.

    So such an object is left as it is, with the containers and library objects inside it.
    """
    kind = type(value)
    if isinstance(value, FunctionType):
        is_compiler = str(value.__globals__.get("__name__")).startswith(_COMPILER_MODULES)
        return is_users_file(value.__code__.co_filename) or (is_holder_restored and not is_compiler)
    if issubclass(kind, type):
        return is_users_class(cast(type, value))
    if issubclass(kind, ModuleType):
        return is_users_file(vars(value).get("__file__"))
    if is_users_class(kind) or is_array(value) or has_state_dict(value):
        return True
    if not (is_holder_restored and _may_be_plain_data(kind)):
        return False
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
    return kind.__module__ in _PLAIN_DATA_MODULES or not any(
        issubclass(type(each), _TIES_TO_THE_OUTSIDE) for each in list(attributes.values())
    )


def cannot_be_rewound(value: object) -> bool:
    """Iterators, queues and CuPy's generators neither show their position nor take one."""
    kind = type(value)
    if kind is GeneratorType:
        return value.gi_frame is not None  # type: ignore[attr-defined]
    return _keeps_a_position(kind)


def has_state_dict(value: object) -> bool:
    return _has_state_dict(type(value))


@once_per_class
def is_users_class(kind: type) -> bool:
    """A notebook's classes have no file."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or is_users_file(file)


def is_users_file(file: str | None) -> bool:
    return file is not None and not is_library_file(file)


@once_per_class
def _has_state_dict(kind: type) -> bool:
    return hasattr(kind, "state_dict")


@once_per_class
def _may_be_plain_data(kind: type) -> bool:
    module = str(kind.__module__)
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return package in _PLAIN_DATA_MODULES
    return not module.startswith(_COMPILER_MODULES)


@once_per_class
def _keeps_a_position(kind: type) -> bool:
    if issubclass(kind, _QUEUES) or str(kind.__module__).startswith("cupy.random"):
        return True
    # A file and a mock have this method too, and the user's own class shows its position.
    is_exempt = issubclass(kind, io.IOBase) or kind.__module__ == "unittest.mock"
    return hasattr(kind, "__next__") and not (is_exempt or is_users_class(kind))
