"""`bench.Workload`: a user's arrays, reference and variants, checked as they are declared."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bench.errors import UsageError
from bench.families.own.arrays import (
    ArrayHandle,
    Declared,
    dtype_of,
    initial_values,
    is_numeric,
    shape_of,
    values_of,
)
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.launches import Launches
from bench.families.own.mistakes import blaming, calling_frame, whole_number
from bench.families.own.source_options import module_of, with_options
from bench.model.tolerance import Tolerance
from bench.records.fields import as_name
from bench.records.summary import FLOORS

_Path = str | PathLike[str]
_Shape = int | tuple[int, ...]
_Values = ArrayLike | Callable[[np.random.Generator], ArrayLike]
# Both kinds of name become parts of file names and of stored keys.
_ARRAY_NAME = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
_VARIANT_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,39}", re.ASCII)
_VARIABLE_NAME = re.compile(r"(?:[A-Za-z_]\w*::)*_*(?P<array>[A-Za-z]\w*)", re.ASCII)
# np.savez has parameters of these names.
_RESERVED = ("file", "allow_pickle")


class Constant(NamedTuple):
    array: Declared
    # Where the user declared it.
    line: str


class Workload:
    """Your own CUDA kernels, with their arrays and the right answer.

    source: a CUDA file, relative to the Python file that makes the workload, or the text itself.
    reference: gets the inputs by name, floats as float64, and returns the outputs by name.
    name: the case's name. By default, that of the function that makes the workload.
    defines, options, include: macros, the compiler's options, and further folders of headers.
    rtol, atol: replace the tolerance of every output, which by default follows its type.
    bytes_moved: the least that the work reads and writes. By default, its inputs and outputs.
    """

    def __init__(
        self,
        source: _Path,
        reference: Callable[..., object],
        *,
        name: str | None = None,
        defines: Mapping[str, object] | None = None,
        options: str | Iterable[str] = (),
        include: _Path | Iterable[_Path] = (),
        rtol: float | None = None,
        atol: float | None = None,
        bytes_moved: int | None = None,
    ) -> None:
        caller = calling_frame()
        # A notebook's cell has no file, and then paths start from the working folder.
        self._home = Path(caller.f_globals.get("__file__") or "cell").absolute().parent
        with blaming() as self._line:
            if not callable(reference):
                raise UsageError("`reference` must be a function that returns the right outputs.")
            module = module_of(source, self._home)
            self._module = with_options(module, self._home, defines, options, include)
            self._tolerance = Tolerance(rtol, atol)
            if bytes_moved is not None:
                bytes_moved = whole_number(bytes_moved, "`bytes_moved`", 1, 2**50)
        self.reference, self._bytes_moved = reference, bytes_moved
        self.name = None if name is None else as_name(str(name))
        maker = caller.f_code.co_name
        self.default_name = as_name(maker if maker.isidentifier() else Path(module.file).stem)
        self.arrays: dict[str, Declared] = {}
        # By the names of their variables in C++.
        self.constants: dict[str, Constant] = {}
        self.variants: dict[str, Launches] = {}

    def input(self, name: str, values: _Values) -> ArrayHandle:
        """An array, or a function of a random generator, which is drawn again for each check."""
        with blaming():
            return self._add(self._input(name, values))

    def constant(self, name: str, values: _Values) -> ArrayHandle:
        """An input that also fills the source's `__constant__` or `__device__` variable.

        `name` is the variable's, as in C++. The reference takes it without any namespace.
        """
        with blaming() as line:
            if not (isinstance(name, str) and (found := _VARIABLE_NAME.fullmatch(name))):
                raise UsageError(f"{name!r} cannot name a variable. Write it as in 'ops::taps'.")
            handle = self._add(self._input(found["array"], values))
            self.constants[name] = Constant(handle.declared, line)
            return handle

    def inout(
        self, name: str, values: _Values, *, rtol: float | None = None, atol: float | None = None
    ) -> ArrayHandle:
        """An input that the work updates in place. The reference both takes and returns it."""
        with blaming():
            return self._add_output(self._input(name, values), rtol, atol)

    def output(
        self,
        name: str,
        shape: _Shape,
        dtype: DTypeLike,
        *,
        initial: ArrayLike | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> ArrayHandle:
        """Before each check it is poisoned, or else set to `initial`."""
        with blaming():
            return self._add_output(_empty(name, shape_of(shape), dtype, initial), rtol, atol)

    def scratch(
        self,
        name: str,
        shape: _Shape | Callable[[GpuFacts], _Shape],
        dtype: DTypeLike,
        *,
        initial: ArrayLike | None = None,
    ) -> ArrayHandle:
        """Before each check it is poisoned. With `initial` it is set once, and never again."""
        with blaming():
            return self._add(
                _empty(name, shape if callable(shape) else shape_of(shape), dtype, initial)
            )

    def variant(
        self,
        name: str,
        *,
        source: _Path | None = None,
        defines: Mapping[str, object] | None = None,
        options: str | Iterable[str] = (),
        trace: bool = True,
        pdl: bool = True,
        allow_races: bool = False,
    ) -> Launches:
        """One way to do the work. The first is the baseline.

        `source` replaces the workload's, and `defines` and `options` add to the workload's.
        `trace` and `pdl` say whether to trace it, and to derive a variant with dependent launch.
        `allow_races` says that its races are meant, so that the emulator does not fail them.
        """
        with blaming():
            _require_name(name, _VARIANT_NAME, "a variant", "letters, digits, '_', '-' and '.'")
            if name.casefold() in FLOORS:
                raise UsageError(f"`{name}` is the name of a floor. Call the variant otherwise.")
            if name.casefold() in map(str.casefold, self.variants):
                raise UsageError(
                    f"There is a variant {name} already. To give it several launches, keep what "
                    "`variant` returns and call `launch` on that."
                )
            module = self._module
            if source is not None:
                other = module_of(source, self._home)
                folders = (*module.include_folders, *other.include_folders)
                module = replace(module, file=other.file, include_folders=folders)
            module = with_options(module, self._home, defines, options, ())
        self.variants[name] = Launches(name, module, self.arrays, trace, pdl, allow_races)
        return self.variants[name]

    @property
    def inputs(self) -> list[Declared]:
        return [each for each in self.arrays.values() if each.is_input]

    @property
    def outputs(self) -> list[Declared]:
        return [each for each in self.arrays.values() if each.is_output]

    @property
    def bytes_moved(self) -> int:
        return self._bytes_moved or sum(each.nbytes for each in (*self.inputs, *self.outputs))

    def reference_arguments(self) -> list[str]:
        """The inputs that the reference takes. It need not take them all."""
        names = [each.name for each in self.inputs]
        try:
            parameters = inspect.signature(self.reference).parameters
        except ValueError:
            return names
        needed = (
            name
            for name, each in parameters.items()
            if each.default is each.empty
            and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        )
        if missing := [name for name in needed if name not in names]:
            raise UsageError(
                f"The reference takes `{missing[0]}`, but it gets the inputs by name, and they "
                f"are: {', '.join(names) or 'none'}."
            )
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return [name for name in names if takes_all or name in parameters]

    def require_complete(self) -> None:
        with blaming(self._line):
            if not self.outputs:
                raise UsageError("The workload has no output, so nothing could be checked.")
            if not self.variants:
                raise UsageError("The workload has no variant. Add one with `variant`.")
            if idle := [name for name, each in self.variants.items() if not each.steps]:
                raise UsageError(f"The variant {idle[0]} launches nothing.")
            self.reference_arguments()
        for variant in self.variants.values():
            if variant.loop and not variant.loop.body:
                raise UsageError(
                    f"{variant.loop.line}: The loop of {variant.name} launches nothing. Put its "
                    "launches in the block of `with variant.repeat(...):`."
                )

    def _input(self, name: str, source: Any) -> Declared:
        values = values_of(name, source, np.random.default_rng(0))
        return Declared(name, values.dtype, values.shape, source if callable(source) else values)

    def _add_output(self, array: Declared, rtol: float | None, atol: float | None) -> ArrayHandle:
        if not is_numeric(array.dtype):
            raise UsageError(f"The output {array.name} must hold numbers, not {array.dtype}.")
        # A tolerance for the whole workload is meant for its floats.
        usual = Tolerance() if array.dtype.kind in "biu" else self._tolerance
        array.is_output = True
        array.tolerance = Tolerance(
            usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol
        )
        return self._add(array)

    def _add(self, array: Declared) -> ArrayHandle:
        _require_name(array.name, _ARRAY_NAME, "an array", "letters, digits and '_'")
        if array.name in _RESERVED:
            raise UsageError(f"`{array.name}` cannot name an array. Call it otherwise.")
        if array.name in self.arrays:
            raise UsageError(
                f"There is an array {array.name} already. One that is both read and updated is "
                "declared once, with `inout`."
            )
        self.arrays[array.name] = array
        return ArrayHandle(array, array.dtype)


def _empty(name: str, shape: Any, dtype: DTypeLike, initial: Any) -> Declared:
    array = Declared(name, dtype_of(dtype), shape)
    if initial is not None:
        array.initial = initial_values(initial, shape if array.has_shape else (), array.dtype)
    return array


def _require_name(name: object, form: re.Pattern[str], what: str, characters: str) -> None:
    if not (isinstance(name, str) and form.fullmatch(name)):
        shown = repr(name) if isinstance(name, str) else f"A {type(name).__name__}"
        raise UsageError(
            f"{shown} cannot name {what}. Use up to 40 {characters}, starting with a letter."
        )
