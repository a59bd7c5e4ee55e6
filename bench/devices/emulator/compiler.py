"""Builds a module as a shared library, without the kernels that cannot be emulated."""

import platform
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.devices.build_cache import cached_build
from bench.devices.emulator.blame import is_mistake
from bench.devices.emulator.gxx import (
    C_LIBRARIES,
    LIBRARY_FLAGS,
    Diagnostic,
    GxxError,
    compiler_version,
    gxx,
)
from bench.devices.emulator.library import Library, Manifest
from bench.devices.emulator.preprocessing import Preprocessed, preprocess
from bench.devices.emulator.scheduler import load_scheduler
from bench.devices.emulator.translation import Translation
from bench.devices.sources import folder_hash, source_hash
from bench.errors import MachineError
from bench.model.plan import Module

_KERNEL_FLAGS = (
    *LIBRARY_FLAGS,
    "-ffp-contract=off",  # as --fmad=false
    *("-fwrapv", "-fno-math-errno", "-fno-builtin-printf", "-fno-threadsafe-statics"),
    "-fno-gnu-unique",  # each library keeps its own variables, whatever others call theirs
    "-fstack-clash-protection",  # a large array on the stack cannot step over the guard page
    # entry.h takes the place of __tls_get_addr, which only this dialect calls.
    "-mtls-dialect=" + ("trad" if platform.machine() == "aarch64" else "gnu"),
)
# instrumentation.h has the functions that these make g++ call.
_CHECKS = ("-fsanitize=alignment,integer-divide-by-zero,return,shift-exponent,float-cast-overflow",)
_VOLATILE_HOOKS = (
    "-fsanitize=thread",
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
)
# For the lines of faults and of undefined functions. Some linkers misread version 5.
_LINE_NUMBERS = ("-gdwarf-4", "-g1")
_CALL = re.compile(r'edge: \{ sourcename: "(.*?)" targetname: "(.*?)"')
_REFUSED = re.compile(r"_ZN8emulator7refusedILj(\d+)E")


class _NothingRunsError(Exception):
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest


def load_module(module: Module, kernels: Path) -> Library:
    if module.is_users:
        return _load(module, kernels)
    return _load_our_own(module, kernels, source_hash(module, kernels))


@cache
def _load_our_own(module: Module, kernels: Path, _source_hash: str) -> Library:
    """Spares each further emulator of a process the preprocessor's time."""
    return _load(module, kernels)


def _load(module: Module, kernels: Path) -> Library:
    try:
        source = preprocess(module, kernels)
        # Modules whose defines make no difference to the text share one build.
        ingredients = (
            source,
            module.templates,
            module.is_users,
            _own_hash(),
            compiler_version(),
            _cpu_flags(),
        )
        path = cached_build(
            f"{Path(module.file).stem[:64]}.so",
            ingredients,
            lambda path: _Build(module, source).write(path),
        )
    except GxxError as error:
        if not module.is_users or not (first := next(error.diagnostics(), None)):
            raise MachineError(f"g++ failed:\n{error}") from None
        reason = f"{first.places[0]}: {first.message}"
        mistake = reason if is_mistake(first.message, "") else None
        return Library(module, Manifest(failure=reason, mistake=mistake))
    except _NothingRunsError as error:
        return Library(module, error.manifest)
    return Library.open(module, path)


@cache
def _own_hash() -> str:
    return folder_hash(Path(__file__).parent, "*.py")


@cache
def _cpu_flags() -> tuple[str, ...]:
    """With these instructions, fmaf and the roundings are no calls into the C library."""
    has_fma = platform.machine() == "x86_64" and " fma " in Path("/proc/cpuinfo").read_text()
    return ("-mfma",) if has_fma else ()


class _Build:
    def __init__(self, module: Module, source: Preprocessed) -> None:
        self._module, self._missing_headers = module, source.missing_headers
        self._translation = Translation(source, module.templates)
        self._flags = [*_KERNEL_FLAGS, *_cpu_flags(), source.standard]
        self._flags += (*_CHECKS, *_LINE_NUMBERS) if module.is_users else ()
        self._flags += _VOLATILE_HOOKS if self._translation.has_volatile else ()
        self._mistake: str | None = None
        self._has_failed = False

    def write(self, path: Path) -> None:
        libraries = [
            "-xnone",
            load_scheduler()._name,
            "-Wl,-z,defs",
            *C_LIBRARIES,
            *(["-Wl,--as-needed", "-lstdc++"] * self._module.is_users),
        ]
        while True:
            try:
                if self._translation.refusals:
                    self._mark_refused_kernels()
                self._compile(f"-o{path}", *libraries)
                return
            except GxxError as error:
                if not self._module.is_users or not (errors := list(error.diagnostics())):
                    raise
                self._cut_out(errors)

    def _compile(self, *options: str, folder: Path | None = None) -> None:
        entries = self._translation.entries
        manifest = Manifest(
            kernels=[entry.name for entry in entries],
            refusal_of={each.name: each.refusal for each in entries if each.refusal is not None},
            refusals=self._translation.refusals,
            mistake=self._mistake,
        )
        source = self._translation.text(vars(manifest))
        gxx(*self._flags, "-xc++-cpp-output", "-", *options, source=source, folder=folder)

    def _cut_out(self, errors: list[Diagnostic]) -> None:
        translation = self._translation
        # g++ says this before it names the unknown type of a function's first parameter.
        errors = [each for each in errors if not each.message.endswith("declared void")] or errors
        # One error may cause others, so only the very first is judged.
        if not self._has_failed:
            self._mistake, self._has_failed = self._mistake_in(errors[0]), True
        if not translation.cut_out([(each, self._reason(each)) for each in errors]):
            failure = self._mistake or self._reason(errors[0])
            raise _NothingRunsError(Manifest(failure=failure, mistake=self._mistake))

    def _mistake_in(self, error: Diagnostic) -> str | None:
        if mistake := self._translation.mistake_at_entry(error):
            return mistake
        place = error.places[0]
        line = self._translation.own_line(place)
        if line is None or self._missing_headers or not is_mistake(error.message, line):
            return None
        # Host code may name a kernel, which has been renamed.
        if any(error.message.startswith(f"'{each.name}'") for each in self._translation.entries):
            return None
        return f"{place}: {error.message}"

    def _reason(self, error: Diagnostic) -> str:
        place = self._translation.own_place(error) or self._module.file
        # The nearest name that g++ knows is no help with a name that CUDA does have.
        message = error.message.partition("; did you mean")[0]
        headers = " and ".join(f"<{name}>" for name in self._missing_headers)
        return f"{place}: {message}" + (f" (the emulator has no {headers})" if headers else "")

    def _mark_refused_kernels(self) -> None:
        """Follows the calls that are left after optimising, from each kernel to what was cut."""
        with TemporaryDirectory() as folder:
            self._compile(
                "-S", "-ocalls.s", "-fcallgraph-info", "-fno-ipa-icf", folder=Path(folder)
            )
            graph = next(Path(folder).glob("*.ci")).read_text("utf-8", "replace")
        callees = defaultdict(list)
        for caller, callee in _CALL.findall(graph):
            callees[caller].append(callee)
        for number, entry in enumerate(self._translation.entries):
            if entry.compiles:
                reached = [f"emulator_run_{number}"]
                for function in reached:
                    reached += set(callees[function]).difference(reached)
                entry.refusal = min(map(int, _REFUSED.findall(" ".join(reached))), default=None)
