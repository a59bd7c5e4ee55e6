"""A module that has been built: its kernels, their parameters, and why any of them cannot run."""

import ctypes
import itertools
import json
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bench.errors import UnsupportedError, UsageError, unknown
from bench.model.plan import Module, Parameter

_DTYPES = {
    **{"float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16"},
    **{"bool": "bool", "signed char": "int8", "unsigned char": "uint8"},
    **{"short int": "int16", "short unsigned int": "uint16"},
    **{"int": "int32", "unsigned int": "uint32", "long int": "int64", "long long int": "int64"},
    **{"long unsigned int": "uint64", "long long unsigned int": "uint64"},
}
# The start of an ELF file, as far as its table of segments, and one entry of that table.
_ELF_HEADER, _SEGMENT, _THREAD_LOCAL = struct.Struct("32xQ16xH"), struct.Struct("I36xQ8x"), 7


@dataclass
class Manifest:
    kernels: list[str] = field(default_factory=list)
    # For each kernel that cannot run, the number of its reason in `refusals`.
    refusal_of: dict[str, int] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    # Why no kernel at all can run.
    failure: str | None = None
    # An error that is plainly in the source, and that NVRTC would report too.
    mistake: str | None = None


class _ParameterFacts(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint) for name in ("bytes", "is_pointer", "is_const", "is_enum")),
        ("type", ctypes.c_char_p),
    )


@dataclass
class Library:
    module: Module
    manifest: Manifest
    functions: ctypes.CDLL | None = None
    # Of all its `__shared__` variables together.
    shared_bytes: int = 0
    path: str = ""

    @classmethod
    def open(cls, module: Module, path: Path) -> Self:
        functions = ctypes.CDLL(str(path))
        functions.emulator_manifest.restype = ctypes.c_char_p
        manifest = Manifest(**json.loads(functions.emulator_manifest()))
        return cls(module, manifest, functions, _thread_local_bytes(path.read_bytes()), str(path))

    def entry(self, kernel: str) -> int:
        """The address of the function that runs one thread."""
        number = self._number_of(kernel)
        if (refusal := self.manifest.refusal_of.get(self.manifest.kernels[number])) is not None:
            raise self.refusal(kernel, refusal)
        assert self.functions
        return ctypes.cast(self.functions[f"emulator_run_{number}"], ctypes.c_void_p).value or 0

    def parameters(self, kernel: str) -> list[Parameter]:
        number = self._number_of(kernel)
        if not (describe := getattr(self.functions, f"emulator_parameters_{number}", None)):
            raise self.refusal(kernel, self.manifest.refusal_of[self.manifest.kernels[number]])
        describe.restype = ctypes.POINTER(_ParameterFacts)
        return list(map(_parameter, itertools.takewhile(lambda facts: facts.bytes, describe())))

    def dynamic_shared_offset(self) -> int | None:
        locate = getattr(self.functions, "emulator_dynamic_shared_offset", None)
        return locate() if locate else None

    def refusal(self, kernel: str, number: int) -> UnsupportedError:
        return cannot_run(kernel, self.manifest.refusals[number])

    def _number_of(self, kernel: str) -> int:
        if self.manifest.failure:
            raise cannot_run(kernel, self.manifest.failure)
        names = ["".join(name.split()) for name in self.manifest.kernels]
        wanted = "".join(kernel.split()).removeprefix("::")
        # An `extern "C"` kernel goes by its bare name, also where it lies in a namespace.
        within = [name for name in names if name.endswith(f"::{wanted}")]
        if wanted not in names and len(within) != 1:
            advice = f"{self.module.file} has: {', '.join(self.manifest.kernels) or 'none'}."
            raise unknown("kernel", kernel, self.manifest.kernels, advice)
        if names.count(wanted) > 1:
            raise UsageError(f"{self.module.file} has more than one kernel named {kernel}.")
        return names.index(wanted if wanted in names else within[0])


def cannot_run(kernel: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"the emulator cannot run {kernel}: {reason}")


def _parameter(facts: _ParameterFacts) -> Parameter:
    name = facts.type.decode(errors="replace").partition("T = ")[2].removesuffix("]")
    dtype = _DTYPES.get(name.removeprefix("volatile "))
    if facts.is_pointer:
        return Parameter(facts.bytes, "pointer", dtype, bool(facts.is_const))
    if dtype and "float" in dtype:
        return Parameter(facts.bytes, "float", dtype)
    is_integer = dtype or facts.is_enum or name == "char"
    return Parameter(facts.bytes, "integer" if is_integer else "struct", dtype)


def _thread_local_bytes(elf: bytes) -> int:
    table, count = _ELF_HEADER.unpack_from(elf)
    segments = _SEGMENT.iter_unpack(elf[table : table + count * _SEGMENT.size])
    return sum(nbytes for kind, nbytes in segments if kind == _THREAD_LOCAL)
