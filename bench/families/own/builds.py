"""The builds of a user's source: as it is, with dependent launch, and with stamps."""

import os
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

from bench.devices.base import Device
from bench.devices.cuda.build import Build
from bench.devices.cuda.compilers import with_compiler
from bench.devices.cuda.ptx_text import text_of
from bench.devices.sources import source_hash
from bench.errors import UnsupportedError, UsageError, unknown
from bench.families.own.copies import Files, edited_copy, users_files
from bench.families.own.hooks import kernel_names, with_hooks, without_read_only_loads
from bench.families.own.launches import Launches
from bench.families.own.workload import Workload
from bench.model.plan import Kernel, Module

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
        # A loaded module keeps its variables, so a workload that fills others needs another.
        self._filled = " ".join(sorted(work.constants))
        self._made: dict[tuple[Module, bool, Stamps], Module] = {}

    def module(
        self, declared: Module, device: Device, dependent: bool = False, stamps: Stamps = None
    ) -> Module:
        """Every build of a source is made by the compiler of its plain build."""
        if (key := (declared, dependent, stamps)) not in self._made:
            module = replace(declared, templates=tuple(sorted(self._kernels[declared])))
            if module.is_users:
                module = edited_copy(module, lambda files: _edit(files, dependent, stamps))
            switches = ["DEPENDENT"] if dependent else []
            if stamps:
                switches.append(f"TRACE_{stamps.upper()}")
            added = ((f"LAUNCHBENCH_{name}", 1) for name in switches)
            version = source_hash(module) + self._filled
            module = replace(module, defines=(*module.defines, *added), version=version)
            if switches:
                module = replace(module, compiler=self.module(declared, device).compiler)
            elif module.is_users:
                module = with_compiler(module, device.architecture, device.compiled)
            self._made[key] = module
        return self._made[key]

    def prebuild(self, wanted: Iterable[tuple[Module, bool, Stamps]], device: Device) -> None:
        """Make several builds side by side. Planning meets any failure again, and reports it."""
        modules = dict.fromkeys(
            self.module(declared, device, dependent, stamps)
            for declared, dependent, stamps in wanted
            if declared in self._kernels
        )
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for module in modules:
                pool.submit(device.prebuild, module)


def stamps_of(variant: Launches) -> Stamps:
    return "tasks" if variant.task_table else "blocks"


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
    """A launch that the user made dependent must wait, or it could pass by luck."""
    build = device.compiled(kernel.module)
    if not any(_WAIT in function for function in _ptx_of(kernel, build)):
        raise UsageError(
            f"{kernel.name} is launched as dependent, but never waits for the kernel before it. "
            "Call cudaGridDependencySynchronize() before it uses that kernel's memory."
        )


def _ptx_of(kernel: Kernel, build: Build) -> list[str]:
    """Return the kernel's own code, and then every function that it may call."""
    text = text_of(build.ptx)
    reached = text.reached_from([build.entries[kernel.name].symbol])
    return [text.functions[each] for each in reached if each in text.functions]


def _edit(files: Files, dependent: bool, stamps: Stamps) -> Files:
    # NVRTC stumbles over a byte order mark, which some editors add.
    files = {path: text.removeprefix(BOM_UTF8) for path, text in files.items()}
    if dependent:
        files = without_read_only_loads(files)
    return with_hooks(files) if dependent or stamps == "blocks" else files


def _not_found(kernel: Kernel) -> str:
    return f"the start of {kernel.name} was not found in the source, where a macro may hide it"


def _first(error: UsageError) -> str:
    lines = str(error).splitlines()
    return lines[min(1, len(lines) - 1)].rstrip(".")
