"""A user's callables, with their outputs and their reset."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.errors import UsageError
from bench.records.fields import as_name
from bench.user_code import theirs

if TYPE_CHECKING:
    from bench.comparison.state.arrays import DeviceArray

MAX_CALLABLES = 32
Function = Callable[..., object]


@dataclass(frozen=True, eq=False)
class Work:
    name: str
    function: Function
    # Arrays, or a function that returns them. None: what `function` returns.
    outputs: object = None
    reset: Function | None = None

    def __post_init__(self) -> None:
        for role, function in ((self.name, self.function), ("reset", self.reset)):
            if function is not None:
                _with_stream(role, function, None)

    def call_on(self, stream: object) -> Callable[[], object]:
        return _with_stream(self.name, self.function, stream)

    def reset_on(self, stream: object) -> Callable[[], object]:
        return _with_stream("reset", self.reset, stream) if self.reset else lambda: None

    def roots(self) -> list[tuple[str, object]]:
        """Return the objects from which a search for the work's state begins."""
        return [(self.name, self.function), ("outputs", self.outputs), ("reset", self.reset)]

    def outputs_before_any_call(self) -> object:
        """Return the outputs that exist already. A function may fail until a call has made them."""
        if callable(self.outputs):
            with suppress(Exception):
                return self.outputs()
        elif self.outputs is not None:
            self.outputs_after(None)  # raises if they are no GPU arrays
        return None

    def given_outputs(self) -> object:
        return theirs(self.outputs) if callable(self.outputs) else self.outputs

    def outputs_after(self, returned: object) -> "dict[str, DeviceArray]":
        from bench.comparison.state.find_arrays import arrays_in

        if self.outputs is None:
            return arrays_in("the result", returned)
        given = self.given_outputs()
        if not (found := arrays_in("outputs", given)):
            raise UsageError(f"`outputs` holds no GPU array: it is a {type(given).__name__}.")
        if callable(self.outputs) and found != arrays_in("outputs", theirs(self.outputs)):
            raise UsageError("`outputs` must return the arrays themselves, and compute nothing.")
        return found


def works_of(
    functions: Function | Mapping[str, Function], outputs: object, reset: Function | None
) -> list[Work]:
    if not isinstance(functions, Mapping):
        functions = {name_for(functions): functions}
    if not 1 <= len(functions) <= MAX_CALLABLES:
        raise UsageError(f"Give 1 to {MAX_CALLABLES} callables, not {len(functions):,}.")
    names: dict[str, Function] = {}
    for key, function in functions.items():
        name = as_name(str(key))
        # Names become file names, and some file systems ignore case.
        if name.casefold() in map(str.casefold, names):
            raise UsageError(f"Two callables would both be called {name}. Rename one.")
        names[name] = function
    return [Work(name, function, outputs, reset) for name, function in names.items()]


def gathered(named: Iterable[tuple[str, Any]]) -> dict[str, Function]:
    """A dict of callables brings its own names."""
    functions: dict[str, Function] = {}
    for name, found in named:
        for key, function in found.items() if isinstance(found, Mapping) else [(name, found)]:
            if functions.setdefault(key, function) is not function:
                raise UsageError(f"Two callables are called {key}. Rename one.")
    return functions


def name_for(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return "work" if name == "<lambda>" else str(name)


def _with_stream(role: str, function: Any, stream: object) -> Callable[[], object]:
    if not callable(function):
        raise UsageError(
            f"{role} is a {type(function).__name__}, which cannot be called. "
            "Give the function itself, without parentheses."
        )
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(f"{role} is a coroutine or a generator, so calling it launches nothing.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a compiled function may not say
        return partial(theirs, function)
    parameter = signature.parameters.get("stream")
    if parameter and parameter.kind == parameter.POSITIONAL_ONLY:
        function = partial(function, stream)
    elif parameter:
        function = partial(function, stream=stream)
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{role} must take no argument but `stream` ({error}). Bind the others with a lambda."
        ) from None
    return partial(theirs, function)
