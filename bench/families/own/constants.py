"""The `__constant__` and `__device__` variables of a user's source, which host code would fill."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.contract.problem import Arrays
from bench.devices.base import Device
from bench.devices.cuda.ptx_text import SYMBOL, PtxText, qualified_name, text_of
from bench.errors import CheckError, UsageError, unknown
from bench.families.own.arguments import may_point_to
from bench.families.own.arrays import Declared
from bench.families.own.builds import Builds
from bench.families.own.mistakes import blaming
from bench.families.own.workload import Workload
from bench.model.plan import Array, Buffer, Kernel, Memory, Module, Parameter, Plan, Variable

_INSTRUCTION = re.compile(r"(?m)(?:^|[{};])\s*(?:@\S+\s+)?([a-z]\w*)[\w.:]*\s+([^;]*)(?=;)")
_OF_A_LIBRARY = re.compile(r"(?:launchbench|cuda|cub|thrust)::|[$_]")
_READING = ("ld", "ldu", "prefetch", "setp")
_COMPUTING_ADDRESSES = ("add", "and", "cvt", "cvta", "mad", "mov", "or", "selp", "sub")


class Constants:
    """Each build has variables of its own, and so each gets its own buffer for a constant."""

    def __init__(self, work: Workload, builds: Builds, timed_values: Arrays) -> None:
        self._work, self._builds, self._timed_values = work, builds, timed_values
        self._variables: dict[tuple[Module, str], Variable] = {}
        self._used: dict[Kernel, tuple[Variable, ...]] = {}

    def variables_of(self, kernel: Kernel, device: Device) -> tuple[Variable, ...]:
        """Loading a plan launches it, so each variable starts with the timed values."""
        if not (self._work.constants and kernel.module.is_users):
            return ()
        if kernel not in self._used:
            build = device.compiled(kernel.module)
            text, found = text_of(build.ptx), []
            reached = text.reached_from([build.entries[kernel.name].symbol])
            for name, nbytes in self._sizes(kernel.module, device).items():
                if text.symbols[name] in reached:
                    values = self._bytes(name, nbytes, self._timed_values)
                    new = Variable(name, Buffer.holding(values))
                    found.append(self._variables.setdefault((kernel.module, name), new))
            self._used[kernel] = tuple(found)
        return self._used[kernel]

    @contextmanager
    def filled(self, plan: Plan, values: Arrays, memory: Memory) -> Iterator[None]:
        """Fill the plan's variables, and raise CheckError if they have changed by the end."""
        variables = {each for launch in plan.launches for each in launch.variables}
        given = {each: self._bytes(each.name, each.buffer.nbytes, values) for each in variables}
        for variable in variables:
            memory.write(variable.buffer, given[variable])
        yield
        changed = [each for each in given if (memory.read(each.buffer) != given[each]).any()]
        for variable in changed:
            # Other variants share the variable, and have yet to be timed.
            memory.write(variable.buffer, given[variable])
        if changed:
            raise CheckError(
                f"it overwrote the constant {min(each.name for each in changed)}, so each timed "
                "call would get other values. Let a kernel set a variable that the work changes"
            )

    def require_fitting(self, module: Module, device: Device) -> None:
        """Hold each constant to its variable. One that this source lacks must be in another."""
        sizes = self._sizes(module, device)
        elements = _elements_of(sizes, module, device)
        for name, (array, line) in self._work.constants.items():
            with blaming(line):
                if name in sizes:
                    _require_fitting(name, array, sizes[name], elements[name])
                else:
                    self._require_elsewhere(name, device)

    def require_set(self, module: Module, kernels: Iterable[str], device: Device) -> None:
        """`kernels` are all that a variant launches from this build.

        A variable that starts as zeros, and that none of them can write, waits for the host.
        """
        build = device.compiled(module)
        text = text_of(build.ptx)
        reached = {name: text.reached_from([build.entries[name].symbol]) for name in kernels}
        everything = {symbol for each in reached.values() for symbol in each}
        for symbol in sorted(everything & text.variables.keys()):
            variable, name = text.variables[symbol], qualified_name(symbol)
            if variable.initialiser or name in self._work.constants:
                continue
            if not variable.is_constant and _may_be_written(symbol, text, everything):
                continue
            if _can_be_filled(name, module, device):
                reader = next(kernel for kernel, each in reached.items() if symbol in each)
                raise UsageError(
                    f"{reader} reads {name}, which nothing has set, since the host code of "
                    f"{Path(module.file).name} does not run. Give its values, even if they are "
                    f'zeros, with work.constant("{name}", values).'
                )

    def _bytes(self, name: str, nbytes: int, values: Arrays) -> Array:
        given = values[self._work.constants[name].array.name].reshape(-1).view(np.uint8)
        return np.pad(given, (0, nbytes - given.size))

    def _sizes(self, module: Module, device: Device) -> dict[str, int]:
        """Return the bytes of each variable of this build that a constant fills."""
        text = text_of(device.compiled(module).ptx)
        found = (name for name in self._work.constants if name in text.symbols)
        return {name: text.variables[text.symbols[name]].nbytes for name in found}

    def _require_elsewhere(self, name: str, device: Device) -> None:
        known: list[str] = []
        for variant in self._work.variants.values():
            build = device.compiled(self._builds.module(variant.module, device))
            known += text_of(build.ptx).symbols
            if name in known:
                return
        own = [each for each in dict.fromkeys(known) if not _OF_A_LIBRARY.match(each)]
        advice = f"The __constant__ and __device__ variables are: {', '.join(own) or 'none'}."
        raise unknown("variable", name, own, advice)


def _elements_of(names: Iterable[str], module: Module, device: Device) -> dict[str, Parameter]:
    """Return a pointer to each variable's elements. PTX has no types, so this takes a build."""
    probes = {name: f"launchbench::takes_elements_of<decltype(({name}))>" for name in names}
    probing = replace(module, templates=tuple(probes.values()))
    return {name: device.parameters(Kernel(probing, each, 1))[0] for name, each in probes.items()}


def _can_be_filled(name: str, module: Module, device: Device) -> bool:
    """No host could fill a variable that is const, or that has no name outside its function."""
    with suppress(UsageError):
        return not _elements_of([name], module, device)[name].points_to_const
    return False


def _require_fitting(name: str, array: Declared, nbytes: int, element: Parameter) -> None:
    if element.points_to_const:
        raise UsageError(f"{name} is const in the source, so it keeps its initialiser's values.")
    if element.dtype and not may_point_to(np.dtype(element.dtype), array.dtype):
        raise UsageError(
            f"{name} holds {element.dtype} in the source, and is given {array.dtype}. Convert "
            "its values."
        )
    if array.nbytes > nbytes:
        raise UsageError(
            f"{name} has {nbytes:,} bytes in the source, and {array.description} has "
            f"{array.nbytes:,}."
        )


def _may_be_written(symbol: str, text: PtxText, reached: set[str]) -> bool:
    """A variable may be written unless its address goes nowhere but into loads."""
    for each in reached:
        if each in text.variables and symbol in SYMBOL.findall(text.variables[each].initialiser):
            return True
        code = text.functions.get(each, "")
        if symbol in code and not _only_loads(symbol, re.sub(r"//.*", "", code)):
            return True
    return False


def _only_loads(symbol: str, code: str) -> bool:
    instructions = [(opcode, SYMBOL.findall(rest)) for opcode, rest in _INSTRUCTION.findall(code)]
    addresses = [symbol]
    for address in addresses:
        for opcode, operands in instructions:
            if address not in operands or opcode in _READING:
                continue
            if opcode not in _COMPUTING_ADDRESSES:
                return False
            if operands[0] not in addresses:
                addresses.append(operands[0])
    return True
