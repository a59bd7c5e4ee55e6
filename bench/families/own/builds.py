"""The builds of a user's source: as it is, with dependent launch, and with stamps."""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bench.devices.base import Device
from bench.devices.sources import source_hash
from bench.errors import UnsupportedError, UsageError, unknown
from bench.families.own.copies import Files, edited_copy, users_files
from bench.families.own.hooks import kernel_names, with_hooks, without_read_only_loads
from bench.families.own.host_code import without_host_code
from bench.families.own.workload import Workload
from bench.model.plan import Kernel, Module

if TYPE_CHECKING:
    from bench.devices.cuda.nvrtc import Build

Stamps = Literal["blocks", "tasks"] | None

_WAIT = "griddepcontrol.wait"
_READ_ONLY_LOAD = re.compile(r"\bld(?:\.\w+)*\.nc\b|\bldu\.")
# Before its wait, a kernel may touch only its parameters, its constants and its own stack.
_EFFECT = re.compile(
    r"\b(?:(?:ld|st)(?![\w.:]*\.(?:param|const|local))|atom|red|cp|tex|suld|sust)\.|\b(?:bra|call)\b"
)


class Builds:
    """Launches of one source share one module, and so its `__device__` variables."""

    def __init__(self, work: Workload) -> None:
        self._kernels = defaultdict[Module, set[str]](set)
        for variant in work.variants.values():
            for step in variant.steps:
                self._kernels[step.kernel.module].add(step.kernel.name)
        self._made: dict[tuple[Module, bool, Stamps], Module] = {}

    def module(self, declared: Module, dependent: bool = False, stamps: Stamps = None) -> Module:
        if (key := (declared, dependent, stamps)) not in self._made:
            module = replace(declared, templates=tuple(sorted(self._kernels[declared])))
            if module.is_users:
                module = edited_copy(module, lambda files: _edit(files, dependent, stamps))
            switches = ["DEPENDENT"] * dependent + [f"TRACE_{stamps}".upper()] * bool(stamps)
            added = ((f"LAUNCHBENCH_{name}", 1) for name in switches)
            defines = (*module.defines, *added)
            self._made[key] = replace(module, defines=defines, version=source_hash(module))
        return self._made[key]


def require_defined(kernel: Kernel) -> None:
    """Finds a misspelt name before any compiler does, and offers the names that there are."""
    files = users_files(kernel.module)
    name = kernel.name.partition("<")[0].rpartition("::")[2].strip()
    text = b"\n".join([*files.values(), repr(kernel.module.defines).encode()])
    if b"##" not in text and not re.search(rb"\b%b\b" % re.escape(name.encode()), text):
        known = kernel_names(files)
        advice = f"{Path(kernel.module.file).name} has: {', '.join(known) or 'no kernel'}."
        raise unknown("kernel", name, known, advice)


def require_stamping(traced: Kernel, plain_count: int, device: Device) -> None:
    """Raises UnsupportedError unless it compiles, and takes this many parameters."""
    try:
        count = len(device.parameters(traced))
    except UsageError as error:
        raise UnsupportedError(
            f"its source does not compile with stamps: {_first(error)}"
        ) from None
    if count != plain_count:
        raise UnsupportedError(_not_found(traced))


def require_waiting(dependent: Kernel, device: Device) -> None:
    """Raises UnsupportedError unless the PTX waits before it touches any memory."""
    try:
        build = device.compiled(dependent.module)
    except UsageError as error:
        raise UnsupportedError(f"its source does not compile with waits: {_first(error)}") from None
    body, *called = _ptx_of(dependent, build)
    if _WAIT not in body:
        raise UnsupportedError(_not_found(dependent))
    before = re.sub(r"(?m)//.*|^\s*\..*", "", body.partition(_WAIT)[0])
    if _EFFECT.search(before) or any(map(_READ_ONLY_LOAD.search, (body, *called))):
        raise UnsupportedError(
            f"{dependent.name} has loads that the compiler may move above the wait for the "
            "kernel before it"
        )


def require_own_wait(kernel: Kernel, device: Device) -> None:
    """For a launch that the user made dependent. Without a wait it could pass by luck."""
    build = device.compiled(kernel.module)
    if not any(_WAIT in function for function in _ptx_of(kernel, build)):
        raise UsageError(
            f"{kernel.name} is launched as dependent, but never waits for the kernel before it. "
            "Call cudaGridDependencySynchronize() before it uses that kernel's memory."
        )


def _ptx_of(kernel: Kernel, build: "Build") -> list[str]:
    """The kernel's own code, and then every function that it may call."""
    _, *functions = re.split(r"(?m)^(?=(?:\.\w+ +)*\.(?:entry|func)\b)", build.ptx)
    entry = re.compile(rf"\.entry {re.escape(build.entries[kernel.name].symbol)}\b")
    body = next(filter(entry.search, functions))
    return [body, *(each for each in functions if ".entry" not in each and "call" in body)]


def _edit(files: Files, dependent: bool, stamps: Stamps) -> Files:
    # NVRTC stumbles over a byte order mark, which some editors add.
    files = without_host_code({path: text.removeprefix(BOM_UTF8) for path, text in files.items()})
    if dependent:
        files = without_read_only_loads(files)
    return with_hooks(files) if dependent or stamps == "blocks" else files


def _not_found(kernel: Kernel) -> str:
    return f"the start of {kernel.name} was not found in the source, where a macro may hide it"


def _first(error: UsageError) -> str:
    lines = str(error).splitlines()
    return lines[min(1, len(lines) - 1)].rstrip(".")
