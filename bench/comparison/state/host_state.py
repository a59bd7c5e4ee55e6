"""Saves what a user's Python objects hold, and puts it back into the same objects.

Each object is saved one level deep: which value each name is bound to. So the values keep their
identity, and an optimizer whose state the first call creates is empty again afterwards.
"""

import pickle
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import is_
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from bench.comparison.state import find_arrays as reach
from bench.comparison.state.arrays import is_array, is_tensor
from bench.comparison.state.find_arrays import PLAIN_VALUES, Named
from bench.comparison.state.ownership import is_users_class, is_users_file

# Values by name or by key. What has neither is numbered.
_Values = dict[Any, Any]
_ABSENT = object()


class _Access(NamedTuple):
    """How one kind of state is read from an object, written to it, and named."""

    read: Callable[[Any], _Values]
    write: Callable[[Any, _Values], object]
    # Given the object's name, the key and the key's position.
    name: Callable[[str, Any, int], str] = lambda holder, key, position: f"{holder}.{key}"


class HostState:
    def __init__(self, objects: Iterable[Named]) -> None:
        self._empty: list[tuple[str, Any]] = []
        self._saved: list[tuple[str, object, _Access, _Values]] = []
        self._tensors: list[_SavedTensor] = []
        for name, value in objects:
            if is_tensor(value):
                self._tensors.append(_SavedTensor(name, value))
            # Most containers of a model are empty, and these need no more than a look.
            if type(value) in reach.PLAIN_CONTAINERS and not value:
                self._empty.append((name, value))
            else:
                self._saved += [(name, one, way, way.read(one)) for one, way in _accesses(value)]

    def restore(self) -> None:
        """If an object raises, the others are restored all the same."""
        for _, container in self._empty:
            if container:
                container.clear()
        errors = []
        for tensor in self._tensors:
            try:
                tensor.restore()
            except Exception as error:
                errors.append(error)
        for _, holder, access, values in self._saved:
            try:
                if not _are_same(values, access.read(holder)):
                    access.write(holder, values)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def changed_objects(self) -> list[Named]:
        changed = [(name, container) for name, container in self._empty if container]
        changed += [(each.name, each.tensor) for each in self._tensors if each.is_changed()]
        for name, holder, access, values in self._saved:
            if not _are_same(values, access.read(holder)):
                changed.append((name, holder))
        return changed

    def changed_values(self) -> list[str]:
        """Name each changed number, string or generator, and each container that has filled."""
        names = [name for name, container in self._empty if container]
        for name, holder, access, values in self._saved:
            if _are_same(values, now := access.read(holder)):
                continue
            names += [
                access.name(name, key, position)
                for position, (key, value) in enumerate(now.items())
                if value is not None
                and isinstance(value, PLAIN_VALUES)
                and not _is_same(values.get(key, _ABSENT), value)
            ]
        return list(dict.fromkeys(names))


def _are_same(saved: _Values, now: _Values) -> bool:
    if len(saved) != len(now):
        return False
    if all(map(is_, saved.values(), now.values())) and all(map(is_, saved, now)):
        return True
    return all(map(_is_same, (*saved, *saved.values()), (*now, *now.values())))


def _is_same(saved: object, now: object) -> bool:
    kind = type(saved)
    return saved is now or (kind is type(now) and issubclass(kind, PLAIN_VALUES) and saved == now)


def _accesses(value: Any) -> Iterator[tuple[object, _Access]]:
    kind = type(value)
    if kind is FunctionType:
        yield value, _CLOSURE
        if is_users_file(value.__code__.co_filename):
            yield from ((value, _GLOBALS), (value, _ATTRIBUTES))
        return
    if issubclass(kind, type):
        yield value, _CLASS_MEMBERS
        return
    if issubclass(kind, ModuleType):
        yield value, _MODULE_MEMBERS
        return
    if is_array(value) and not (is_tensor(value) or is_users_class(kind)):
        return
    if access := _generator_access(value):
        yield value, access
    elif issubclass(kind, dict):
        yield value, _ITEMS
    elif issubclass(kind, list | deque | set):
        yield value, _MEMBERS
    elif issubclass(kind, bytearray):
        yield value, _BYTES
    if reach.own_attributes(value) is not None:
        yield value, _ATTRIBUTES
        yield from ((each, _ITEMS_AS_ATTRIBUTES) for each in reach.shown_as_attributes(value))
    if hasattr(kind, "__slots__") and kind.__slots__ != ():
        yield value, _SLOTS


def _by_name(
    read: Callable[[Any], _Values],
    bind: Callable[[Any, str, object], object],
    unbind: Callable[[Any, str], object],
) -> _Access:
    def write(holder: object, values: _Values) -> None:
        now = read(holder)
        for name in now.keys() - values.keys():
            unbind(holder, name)
        for name, value in values.items():
            if now.get(name, _ABSENT) is not value:
                bind(holder, name, value)

    return _Access(read, write)


def _holders_name(holder: str, key: object, position: int) -> str:
    return holder


def _cell(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)]


def _read_items(holder: Any) -> _Values:
    return dict((OrderedDict if isinstance(holder, OrderedDict) else dict).items(holder))


def _write_items(holder: Any, values: _Values) -> None:
    """Write with the base class's methods, since a subclass may forbid or extend its own."""
    base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
    base.clear(holder)
    for key, value in values.items():
        base.__setitem__(holder, key, value)


def _write_members(holder: Any, values: _Values) -> None:
    base: Any = next(each for each in (list, deque, set) if isinstance(holder, each))
    base.clear(holder)
    (base.update if base is set else base.extend)(holder, values.values())


def _read_attributes(holder: object) -> _Values:
    """A lazy PyTorch module changes its class in its first call."""
    return {"__class__": type(holder), **(reach.own_attributes(holder) or {})}


def _bind_attribute(holder: Any, name: str, value: object) -> None:
    if name == "__class__":
        object.__setattr__(holder, name, value)
    else:
        vars(holder)[name] = value


def _read_module(module: ModuleType) -> _Values:
    """A submodule stays bound once it is imported, since a second import would not bind it."""
    members = vars(module).items()
    return {
        name: value
        for name, value in members
        if not (name.startswith("__") or issubclass(type(value), ModuleType))
    }


class _SavedTensor:
    """Saves which memory and which gradient a tensor has. The journal saves their values."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor, self._data = name, tensor, tensor.data
        self._gradient, self._requires_grad = reach.gradient_of(tensor), tensor.requires_grad
        self._place = _place(self._data)

    def is_changed(self) -> bool:
        has_its_gradient = reach.gradient_of(self.tensor) is self._gradient
        return not has_its_gradient or _place(self.tensor) != self._place

    def restore(self) -> None:
        tensor = self.tensor
        if tensor.is_sparse or _place(tensor) != self._place:
            # Layouts that cannot be given other data have not been given any by the calls either.
            with suppress(RuntimeError):
                tensor.data = self._data
        if tensor.requires_grad != self._requires_grad and tensor.is_leaf:
            tensor.requires_grad = self._requires_grad
        if reach.gradient_of(tensor) is not self._gradient:
            tensor.grad = self._gradient


def _place(tensor: Any) -> tuple[object, ...] | None:
    try:
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    except (RuntimeError, ValueError):  # it is sparse, nested or lazy
        return None


def _whole_state(get: Callable[[Any], object], put: Callable[[Any, Any], object]) -> _Access:
    """Access a state that is handed out as a new object each time. Pickles can be compared."""
    return _Access(
        lambda holder: {"state": pickle.dumps(get(holder))},
        lambda holder, values: put(holder, pickle.loads(values["state"])),
        _holders_name,
    )


def _generator_access(value: object) -> _Access | None:
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _PYTHON_RANDOM
    if issubclass(kind, np.random.RandomState):
        return _NUMPY_RANDOM_STATE
    if issubclass(kind, np.random.Generator | np.random.BitGenerator):
        return _NUMPY_GENERATOR
    is_torchs = issubclass(kind, getattr(sys.modules.get("torch"), "Generator", ()))
    return _TORCH_GENERATOR if is_torchs else None


def shared_generators() -> Iterator[Named]:
    """Yield the generators that every callable reaches. UserStream saves PyTorch's on the GPU."""
    yield "Python's random state", random.getstate.__self__  # type: ignore[attr-defined]
    yield "NumPy's random state", np.random.get_state.__self__  # type: ignore[attr-defined]
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        yield "PyTorch's random state on the CPU", generator


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


_CLOSURE = _by_name(
    reach.closure_values,
    lambda function, name, value: setattr(_cell(function, name), "cell_contents", value),
    lambda function, name: delattr(_cell(function, name), "cell_contents"),
)._replace(name=lambda holder, key, position: key)
_GLOBALS = _by_name(
    reach.global_values,
    lambda function, name, value: function.__globals__.update({name: value}),
    lambda function, name: function.__globals__.pop(name),
)._replace(name=_CLOSURE.name)
_ATTRIBUTES = _by_name(_read_attributes, _bind_attribute, lambda each, name: vars(each).pop(name))
_SLOTS = _by_name(reach.slot_values, object.__setattr__, object.__delattr__)
_CLASS_MEMBERS = _by_name(reach.class_values, type.__setattr__, type.__delattr__)
_MODULE_MEMBERS = _by_name(_read_module, setattr, delattr)
_ITEMS = _Access(_read_items, _write_items, reach.item_name)
_ITEMS_AS_ATTRIBUTES = _Access(_read_items, _write_items)
_MEMBERS = _Access(lambda holder: dict(enumerate(holder)), _write_members, _holders_name)
_BYTES = _whole_state(bytes, lambda holder, state: holder.__init__(state))
_PYTHON_RANDOM = _whole_state(random.Random.getstate, random.Random.setstate)
_NUMPY_RANDOM_STATE = _whole_state(
    lambda holder: holder.get_state(legacy=False), lambda holder, state: holder.set_state(state)
)
_NUMPY_GENERATOR = _whole_state(
    lambda holder: _bits(holder).state, lambda holder, state: setattr(_bits(holder), "state", state)
)
_TORCH_GENERATOR = _whole_state(
    lambda holder: holder.get_state().numpy(),
    lambda holder, state: holder.set_state(sys.modules["torch"].from_numpy(state)),
)
