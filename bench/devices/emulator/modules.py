"""Builds a module as a GPU would get it, and loads its PTX into the runtime."""

import ctypes
import re
import weakref
from array import array
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np

from bench.devices.build_cache import cached_build
from bench.devices.cuda.build import Build
from bench.devices.cuda.compilers import cached_compile, ingredients_of
from bench.devices.emulator.linking import link
from bench.devices.emulator.memory import HostMemory
from bench.devices.emulator.native import runtime
from bench.devices.emulator.ptx import PtxError, parse
from bench.devices.emulator.table import Constant, KernelEntry, Table
from bench.devices.sources import folder_hash, source_files
from bench.errors import UnsupportedError
from bench.model.plan import HOPPER, Buffer, Module

_ROW_WORDS = 7
_GIVES_LINES = re.compile(r"-lineinfo|--generate-line-info|-G|--device-debug")


def with_lines(module: Module) -> Module:
    """Line numbers add directives to the PTX, and change none of its instructions."""
    if any(map(_GIVES_LINES.fullmatch, module.options)):
        return module
    return replace(module, options=(*module.options, "-lineinfo"))


def build_of(module: Module, kernels: Path) -> Build:
    return cached_compile(with_lines(module), HOPPER, kernels)


def table_of(module: Module, kernels: Path) -> Table:
    def write(path: Path) -> None:
        own_files = {each.name for each in source_files(module, kernels)}
        try:
            table = link(parse(build_of(module, kernels).ptx), own_files)
        except PtxError as error:
            name = Path(module.file).name
            raise UnsupportedError(f"the emulator cannot run {name}: {error}") from None
        path.write_bytes(msgspec.msgpack.encode(table))

    ingredients = (ingredients_of(with_lines(module), HOPPER, kernels), _linker_hash())
    path = cached_build("table.msgpack", ingredients, write)
    return msgspec.msgpack.decode(path.read_bytes(), type=Table)


@cache
def _linker_hash() -> str:
    return folder_hash(Path(__file__).parent, "*.py")


def plain_name(symbol: str) -> str:
    """Return a variable's own name from its mangled one, such as `tile` from `_ZZ3sumPfE4tile`."""
    if symbol.startswith("_Z"):
        for digits in re.finditer(r"\d+(?=[A-Za-z_])", symbol):
            name, end = symbol[digits.end() :], int(digits[0])
            if end <= len(name) and re.fullmatch(r"E?(_\d+|__\d+_)?(\$\d+)?", name[end:]):
                return name[:end]
    return symbol


class LoadedModule:
    """It has its own `__device__` and `__constant__` variables, which keep their values."""

    def __init__(self, table: Table, memory: HostMemory) -> None:
        self.table = table
        self._forms = np.frombuffer(table.rows, np.uint32)[::_ROW_WORDS]
        self.addresses = {
            name: memory.add_array(
                Buffer(np.dtype("u1"), each.nbytes, None, plain_name(name), (), each.is_constant)
            )
            for name, each in table.variables.items()
        }
        for name, variable in table.variables.items():
            initial = bytearray(variable.initial)
            for offset, pointer in variable.pointers:
                initial[offset : offset + 8] = self._value(pointer).to_bytes(8, "little")
            ctypes.memmove(self.addresses[name], bytes(initial), min(len(initial), variable.nbytes))

        opcodes = (ctypes.c_char_p * len(table.opcodes))(*(each.encode() for each in table.opcodes))
        constants = array("Q", map(self._value, table.constants))
        self.handle: int = runtime().new_module(
            *(opcodes, len(opcodes), table.rows, len(table.line_numbers)),
            *(table.operands, len(table.operands) // 4, *constants.buffer_info()),
        )
        weakref.finalize(self, runtime().delete_module, self.handle)

    def line_of(self, instruction: int) -> str:
        return self.table.lines[self.table.line_numbers[instruction]]

    def opcode_of(self, instruction: int) -> str:
        return self.table.opcodes[int(self._forms[instruction])].removesuffix(".unused")

    def opcodes_of(self, kernel: KernelEntry) -> dict[str, int]:
        """Return each opcode that the kernel can reach, with one of its instructions."""
        found = {}
        for start, end in kernel.code:
            for number, first in zip(
                *np.unique(self._forms[start:end], return_index=True), strict=True
            ):
                found[self.table.opcodes[number]] = start + int(first)
        return found

    def _value(self, constant: Constant) -> int:
        base = self.addresses[constant.variable] if constant.variable else 0
        return (base + constant.value) % 2**64


@dataclass
class LoadedKernel:
    name: str
    module: LoadedModule
    entry: KernelEntry

    @cached_property
    def opcodes(self) -> dict[str, int]:
        return self.module.opcodes_of(self.entry)

    def require_known_instructions(self) -> None:
        if lacking := [each for each in self.opcodes if not _is_known(each)]:
            first = min(lacking, key=self.opcodes.__getitem__)
            called = first.removeprefix("call:")
            lack = f"calls {plain_name(called)}" if called != first else f"has `{first}`"
            line = self.module.line_of(self.opcodes[first])
            raise UnsupportedError(f"the emulator cannot run {self.name}: {line} {lack}")


@cache
def _is_known(opcode: str) -> bool:
    return bool(runtime().knows_opcode(opcode.encode()))
