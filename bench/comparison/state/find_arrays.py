"""Finds the arrays and other objects that a callable can reach, and the names that lead to them."""

import dis
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from bench.comparison.state.arrays import DeviceArray, is_array, is_tensor, located
from bench.comparison.state.ownership import (
    cannot_be_rewound,
    has_state_dict,
    is_restored,
    is_users_class,
    is_users_file,
    once_per_class,
)

MAX_OBJECTS = 500_000
PLAIN_VALUES = (str, bytes, int, float, complex, type(None), np.generic)
PLAIN_CONTAINERS = {dict, OrderedDict, list, tuple, set}
_LEAVES = (*PLAIN_VALUES, weakref.ProxyType, weakref.CallableProxyType)
# Their objects lead to tens of thousands of others, and to none of the user's arrays.
_CLOSED_PACKAGES = {"numba", "llvmlite", "triton", "logging", "_pytest"}
# Where torch.nn.Module keeps what it shows as attributes.
_SHOWN_AS_ATTRIBUTES = {"_parameters", "_buffers", "_modules"}
# The methods that give the plain tensors of which a sparse or a nested one consists.
_TENSOR_PARTS = ["_values", "_indices", "values"]
_TENSOR_PARTS += ["crow_indices", "col_indices", "ccol_indices", "row_indices"]

Named = tuple[str, object]


class Reach:
    """All that the roots lead to through closures, globals, arguments, containers and attributes.

    The nearest comes first. An array has an entry for each name that is bound to it.
    """

    def __init__(self, roots: Iterable[Named], *, only_arrays: bool = False) -> None:
        """With `only_arrays`, `objects` lacks the empty containers, which lead nowhere."""
        self.arrays: dict[str, DeviceArray] = {}
        self.host_arrays: dict[str, DeviceArray] = {}
        # Those whose state is the user's to get back, and the names of those that have no way back.
        self.objects: list[Named] = []
        self.irreversible: list[str] = []
        # Each object is held, so that its id is not given out again.
        seen: dict[int, tuple[object, bool]] = {}
        places: dict[int, DeviceArray | None] = {}
        waiting = deque((name, value, True) for name, value in roots)
        while waiting and max(len(seen), len(self.objects)) < MAX_OBJECTS:
            name, value, is_holder_restored = waiting.popleft()
            key = id(value)
            if type(value) in PLAIN_CONTAINERS and not value:
                # Most of what a model consists of are empty tables of hooks.
                if is_holder_restored:
                    self.objects.append((name, value))
                continue
            if is_leaf(value):
                continue
            if is_array(value):
                if key not in places:
                    places[key] = located(value)
                self._add_array(name, places[key])
            if key in seen and (seen[key][1] or not is_holder_restored):
                continue
            is_irreversible = is_holder_restored and cannot_be_rewound(value)
            restored = not is_irreversible and is_restored(value, is_holder_restored)
            if key in seen and not (restored or is_irreversible):
                continue
            seen[key] = value, restored or is_irreversible
            if restored:
                self.objects.append((name, value))
            elif is_irreversible:
                self.irreversible.append(name)
            parts = _parts(name, value, only_arrays)
            waiting.extend([(path, part, restored) for path, part in parts])
        self.is_cut_short = bool(waiting)

    def instances(self, module: str, name: str) -> dict[str, Any]:
        """Return the objects of one class by name. Its library need not be loaded."""
        kind = getattr(sys.modules.get(module), name, ())
        return {name: value for name, value in self.objects if issubclass(type(value), kind)}

    def parameters(self) -> set[DeviceArray]:
        """Return the tensors that get gradients."""
        tensors = self.instances("torch", "Tensor").items()
        return {self.arrays[n] for n, each in tensors if each.requires_grad and n in self.arrays}

    def _add_array(self, name: str, array: DeviceArray | None) -> None:
        if array:
            arrays = self.host_arrays if array.on_host else self.arrays
            while arrays.get(name, array) != array:
                name += "'"
            arrays[name] = array


def values_in(name: str, value: object) -> Iterator[Named]:
    """Yield what a callable returned, taken out of its containers and records."""
    parts: Iterable[Named]
    if isinstance(value, Mapping):
        parts = ((item_name(name, key, at), value[key]) for at, key in enumerate(value))
    elif isinstance(value, list | tuple):
        parts = ((f"{name}[{at}]", item) for at, item in enumerate(value))
    elif fields := getattr(type(value), "__dataclass_fields__", ()):
        parts = ((f"{name}.{each}", getattr(value, each)) for each in fields)
    else:
        yield name, value
        return
    for part in parts:
        yield from values_in(*part)


def arrays_in(name: str, value: object) -> dict[str, DeviceArray]:
    """Return the GPU arrays among those that `values_in` yields."""
    found = ((path, located(each)) for path, each in values_in(name, value) if is_array(each))
    return {path: array for path, array in found if array and not array.on_host}


def item_name(holder: str, key: object, position: int) -> str:
    return f"{holder}[{key if isinstance(key, int | str) else position!r}]"


def is_leaf(value: object) -> bool:
    return _is_leaf_class(type(value))


def own_attributes(value: object) -> dict[str, Any] | None:
    """Return the object's `__dict__` without running any of its code."""
    kind = type(value)
    if kind in PLAIN_CONTAINERS or not kind.__dictoffset__:
        return None
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return own if isinstance(own, dict) else None


def slot_values(value: object) -> dict[str, object]:
    found = {}
    for slot in _slots(type(value)):
        with suppress(AttributeError):
            found[slot] = object.__getattribute__(value, slot)
    return found


def closure_values(function: FunctionType) -> dict[str, object]:
    found = {}
    variables, cells = function.__code__.co_freevars, function.__closure__ or ()
    for variable, cell in zip(variables, cells, strict=True):
        with suppress(ValueError):  # not assigned yet
            found[variable] = cell.cell_contents
    return found


def global_values(function: FunctionType) -> dict[str, object]:
    """Return the globals that the function uses. A library's lead everywhere, so few count."""
    code, namespace = function.__code__, function.__globals__
    used = {each: namespace[each] for each in _globals_used(code) if each in namespace}
    if is_users_file(code.co_filename):
        return used
    return {name: each for name, each in used.items() if is_array(each) or has_state_dict(each)}


def class_values(kind: type) -> dict[str, object]:
    """Return a class's members. Special methods count, since they can use globals too."""
    members = vars(kind).items()
    return {key: each for key, each in members if key[:2] != "__" or type(each) is FunctionType}


def gradient_of(tensor: Any) -> object:
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


@once_per_class
def _is_leaf_class(kind: type) -> bool:
    is_closed = str(kind.__module__).partition(".")[0] in _CLOSED_PACKAGES
    return issubclass(kind, _LEAVES) or (
        is_closed and not hasattr(kind, "__cuda_array_interface__")
    )


def _parts(name: str, value: Any, skips_empty: bool) -> Iterator[Named]:
    kind = type(value)
    if issubclass(kind, type):
        for base in filter(is_users_class, value.__mro__):
            members = class_values(base).items()
            yield from ((f"{base.__name__}.{key}", each) for key, each in members)
            yield name, base
    elif is_tensor(value):
        yield from _tensor_parts(name, value)
    elif is_array(value) and not is_users_class(kind):
        return
    elif kind is FunctionType:
        yield from _function_parts(name, value)
    elif kind is MethodType:
        yield from (("self", value.__self__), (name, value.__func__))
    elif kind in (BuiltinMethodType, MethodWrapperType):
        yield name, value.__self__
    elif kind in (staticmethod, classmethod):
        yield name, value.__func__
    elif issubclass(kind, partial):
        yield from ((name, value.func), ("args", value.args), *value.keywords.items())
    elif not issubclass(kind, ModuleType) or is_users_file(vars(value).get("__file__")):
        yield from _items(name, value)
        if kind not in PLAIN_CONTAINERS:
            yield from _attributes(name, value, skips_empty)


def _items(name: str, value: Any) -> Iterator[Named]:
    if issubclass(type(value), dict):
        for at, (key, item) in enumerate(list(dict.items(value))):
            if not is_leaf(item):
                yield item_name(name, key, at), item
    elif issubclass(type(value), list | tuple | deque | set | frozenset):
        items = enumerate(list(value))
        yield from ((f"{name}[{at}]", item) for at, item in items if not is_leaf(item))


def _tensor_parts(name: str, tensor: Any) -> Iterator[Named]:
    if (gradient := gradient_of(tensor)) is not None:
        yield f"{name}.grad", gradient
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        for method in _TENSOR_PARTS:
            with suppress(RuntimeError):  # each layout has only some of them
                yield f"{name}.{method}()", getattr(tensor.detach(), method)()
    # A subclass may keep its values in other tensors, and a trainer may attach its own gradient.
    yield from _attributes(name, tensor)


def _function_parts(name: str, function: FunctionType) -> Iterator[Named]:
    code = function.__code__
    yield from closure_values(function).items()
    defaults = reversed(function.__defaults__ or ())
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), defaults, strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    yield from global_values(function).items()
    if is_users_file(code.co_filename):
        yield from ((f"{name}.{key}", each) for key, each in vars(function).items())


def _attributes(name: str, value: object, skips_empty: bool = False) -> Iterator[Named]:
    for attribute, item in list((own_attributes(value) or {}).items()):
        kind = type(item)
        if (skips_empty and kind in PLAIN_CONTAINERS and not item) or _is_leaf_class(kind):
            continue
        if attribute in _SHOWN_AS_ATTRIBUTES and isinstance(item, dict):
            yield from ((f"{name}.{key}", each) for key, each in item.items())
        elif attribute == "__wrapped__":
            yield name, item
        elif not str(attribute).startswith("__"):
            yield f"{name}.{attribute}", item
    if _slots(kind := type(value)):
        yield from ((f"{name}.{slot}", item) for slot, item in slot_values(value).items())
    if is_users_class(kind):
        yield name, kind


def shown_as_attributes(value: object) -> list[dict[str, object]]:
    """Return the dicts whose items `Reach` names as attributes of `value`."""
    own = own_attributes(value) or {}
    return [own[each] for each in _SHOWN_AS_ATTRIBUTES if isinstance(own.get(each), dict)]


@once_per_class
def _slots(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    slots = (member.__name__ for member in members if isinstance(member, MemberDescriptorType))
    return [name for name in slots if not name.startswith("__")]


@lru_cache(maxsize=65536)
def _globals_used(code: CodeType) -> tuple[str, ...]:
    steps = dis.get_instructions(code)
    names = [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _globals_used(constant)
    return tuple(dict.fromkeys(names))
