"""The emulator as a device. Each run gets the next seed, and so another interleaving."""

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.devices.base import POISON_BYTES, Program, place_variables
from bench.devices.cuda.build import Build
from bench.devices.cuda.nvrtc import nvrtc_version
from bench.devices.emulator.faults import FaultWriter
from bench.devices.emulator.memory import HostMemory
from bench.devices.emulator.modules import LoadedKernel, LoadedModule, build_of, table_of
from bench.devices.emulator.native import (
    Fault,
    LaunchRequest,
    RunSettings,
    compiler_version,
    is_fault,
    runtime,
    start_building,
)
from bench.devices.emulator.passes import RunPass, repeating
from bench.devices.emulator.requests import request_for
from bench.devices.emulator.table import Table
from bench.errors import CheckError, UnsupportedError, unknown
from bench.model.plan import HOPPER, Buffer, Kernel, Launch, Module, Parameter, Plan, pack_arguments
from bench.paths import KERNELS
from bench.records.summary import Environment
from bench.watchdog import waiting

_BLOCKS_PER_SM = 2
# A cautious pace: in bytes of a case's buffers, and in threads that have little to do.
_BYTES_A_SECOND, _THREADS_A_SECOND = 1e6, 5e5


class Emulator:
    instruments = None
    l2_bytes = 0
    architecture = HOPPER  # so that the kernels with clusters and dependent launches run too

    def __init__(
        self, kernels: Path = KERNELS, seed: int = 0, sms: int = 8, resident: int | None = None
    ) -> None:
        """`resident` lets fewer blocks run at once than plans are told, as on a busy GPU."""
        start_building()
        self.sms, self.kernels, self._resident = sms, kernels, resident
        self._seeds = itertools.count(seed)
        self._builds: dict[Module, Build] = {}
        self._tables: dict[Module, Table] = {}
        self._modules: dict[Module, LoadedModule] = {}
        # The runtime knows a kernel by its place in this list.
        self._loaded: list[LoadedKernel] = []
        self._numbers: dict[tuple[Module, str], int] = {}
        # The word at which a cooperative grid meets, for each stream.
        self._grid_barriers: dict[int, Buffer] = defaultdict(
            lambda: Buffer.holding(np.zeros(2, np.uint32))
        )
        arrays: dict[int, Buffer] = {}
        self._faults = FaultWriter(self._loaded, arrays)
        self.memory = HostMemory(arrays, self._faults.undefined_output)

    def environment(self) -> Environment:
        versions = {"g++": compiler_version(), "nvrtc": nvrtc_version()}
        return Environment(sms=self.sms, versions=versions, checks_accesses=True)

    def blocks_per_sm(self, kernel: Kernel) -> int:
        return _BLOCKS_PER_SM

    def compiled(self, module: Module) -> Build:
        if module not in self._builds:
            self._builds[module] = build_of(module, self.kernels)
        return self._builds[module]

    def parameters(self, kernel: Kernel) -> list[Parameter]:
        return self.compiled(kernel.module).entries[kernel.name].parameters

    def prebuild(self, module: Module) -> None:
        if module not in self._tables:
            self._tables[module] = table_of(module, self.kernels)

    def load(self, plan: Plan) -> Program:
        """A graph orders its launches as their streams do, so every mode runs in the same way."""
        if plan.through_cupy or len(plan.launches) < len(plan.steps):
            raise UnsupportedError("it runs on a GPU only")
        place_variables(plan, self, self.variable_address)
        poisons = itertools.cycle(POISON_BYTES)

        def load_pass(launches: Sequence[Launch]) -> RunPass:
            requests = [self.request(each, self._packed(each)) for each in launches]
            return lambda graph: self.run_requests(
                requests, graph, next(poisons), plan.allows_races
            )

        if repeat := plan.repeat:
            passes = repeating(repeat, self.memory, lambda h: load_pass(plan.one_pass(h).launches))
            before, after = (load_pass(part.launches) for part in plan.around_loop())

            def solve(mode: str) -> None:
                before(RunSettings())
                passes()
                after(RunSettings())

            return Program(plan, solve, len(plan.launches), _dot(plan))
        run_once = load_pass(plan.launches)
        return Program(plan, lambda mode: run_once(RunSettings()), len(plan.launches), _dot(plan))

    def release(self) -> None:
        self.memory.release()

    def kernel(self, kernel: Kernel) -> LoadedKernel:
        return self._loaded[self._number_of(kernel)]

    def variable_address(self, module: Module, symbol: str) -> int:
        return self._module(module).addresses[symbol]

    def request(self, launch: Launch, arguments: Sequence[bytes]) -> LaunchRequest:
        resident = self._resident or self.sms * _BLOCKS_PER_SM
        may_grow = launch.kernel.module.is_users and not self._resident
        request = request_for(launch, self.kernel(launch.kernel), arguments, resident, may_grow)
        request.kernel = self._number_of(launch.kernel)
        if launch.start == "cooperative":
            request.grid_workspace = self.memory.address_of(self._grid_barriers[launch.stream])
        return request

    def run_requests(
        self,
        requests: Sequence[LaunchRequest],
        settings: RunSettings,
        poison: int = POISON_BYTES[0],
        allows_races: bool = False,
    ) -> None:
        """Run launches until all have ended. `settings` describes their graph, if they have one."""
        settings.sms, settings.seed = self.sms, next(self._seeds) % 2**32
        settings.poison, settings.allows_races = poison, allows_races
        together, fault = (LaunchRequest * len(requests))(*requests), Fault()
        threads = sum(each.threads for each in requests)
        seconds = len(requests) * self.memory.allocated_bytes / _BYTES_A_SECOND
        with waiting(seconds + threads / _THREADS_A_SECOND):
            status = runtime().run_all(
                self.memory.machine,
                ctypes.byref(settings),
                together,
                len(requests),
                ctypes.byref(fault),
            )
        if is_fault(status):
            # A grid that stopped inside its barrier must not spoil the next one.
            for barrier in self._grid_barriers.values():
                self.memory.reset(barrier)
            raise CheckError(self._faults.in_kernel(fault))

    def _packed(self, launch: Launch) -> list[bytes]:
        return [each.tobytes() for each in pack_arguments(launch, self.memory.address_of)]

    def _module(self, module: Module) -> LoadedModule:
        if module not in self._modules:
            self.prebuild(module)
            self._modules[module] = LoadedModule(self._tables[module], self.memory)
        return self._modules[module]

    def _number_of(self, kernel: Kernel) -> int:
        module, name = key = kernel.module, kernel.name
        if key not in self._numbers:
            entries = self._module(module).table.kernels
            symbol = (
                self.compiled(module).entries[name].symbol if name in module.templates else name
            )
            if symbol not in entries:
                raise unknown("kernel", name, entries, f"{module.file} has: {', '.join(entries)}.")
            self._numbers[key] = len(self._loaded)
            self._loaded.append(LoadedKernel(name, self._modules[module], entries[symbol]))
        return self._numbers[key]


def _dot(plan: Plan) -> str:
    nodes = [f'node_{at} [label="{each.kernel.name}"];' for at, each in enumerate(plan.launches)]
    edges = [
        f"node_{before} -> node_{at};"
        for at, predecessors in enumerate(plan.predecessors)
        for before in predecessors
    ]
    return "\n".join(["digraph emulated {", *nodes, *edges, "}\n"])
