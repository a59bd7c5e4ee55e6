"""The emulator as a device. Each launch gets the next seed, and so another interleaving."""

import ctypes
import itertools
from collections.abc import Sequence
from pathlib import Path

from bench.devices.base import Memory, PackedArguments, Program
from bench.devices.emulator.compiler import compiler_version, load_module, load_scheduler
from bench.devices.emulator.memory import HostMemory
from bench.errors import CheckError, UnsupportedError
from bench.model.modes import USUAL_MODES, Mode
from bench.model.plan import Kernel, Launch, Module, Plan
from bench.paths import KERNELS
from bench.records.summary import Environment
from bench.watchdog import waiting

_BLOCKS_PER_SM = 2
# A cautious pace: in bytes of a case's buffers, and in threads that have little to do.
_BYTES_A_SECOND, _THREADS_A_SECOND = 1e6, 5e5


class Emulator:
    instruments = None
    l2_bytes = 0
    architecture = 90  # so that the kernels with clusters and dependent launches run too

    def __init__(
        self, kernels: Path = KERNELS, seed: int = 0, sms: int = 8, resident: int | None = None
    ) -> None:
        """`resident` lets fewer blocks run at once than plans are told, as on a busy GPU."""
        self.sms = sms
        self._host_memory = HostMemory()
        self.memory: Memory = self._host_memory
        self.kernels = kernels
        self._resident = resident or sms * _BLOCKS_PER_SM
        self._scheduler = load_scheduler()
        self._libraries: dict[Module, ctypes.CDLL] = {}
        self._seeds = itertools.count(seed)

    def environment(self) -> Environment:
        return Environment(sms=self.sms, versions={"g++": compiler_version()})

    def blocks_per_sm(self, kernel: Kernel) -> int:
        return _BLOCKS_PER_SM

    def prebuild(self, module: Module) -> None:
        if module not in self._libraries:
            self._libraries[module] = load_module(module, self.kernels)

    def load(self, plan: Plan, modes: Sequence[Mode] = USUAL_MODES) -> Program:
        if plan.through_cupy or len(plan.launches) < len(plan.steps):
            raise UnsupportedError("it runs on a GPU only")
        # As in a CUDA graph, the arguments are frozen now; stream mode packs them at each launch.
        graph = [(launch, PackedArguments(launch, self.memory)) for launch in plan.launches]

        def run(name: str) -> None:
            (mode,) = (each for each in modes if each.name == name)
            for launch, frozen in graph * mode.iterations:
                packed = frozen if mode.is_graph else PackedArguments(launch, self.memory)
                # A cooperative launch waits until its whole grid can be resident.
                resident = launch.blocks if launch.start == "cooperative" else self._resident
                self.run_grid(launch.kernel, launch.blocks, packed.address, resident)

        return Program(plan, run, len(graph), _dot(plan.launches))

    def run_grid(self, kernel: Kernel, blocks: int, arguments: int, resident: int) -> None:
        self.prebuild(kernel.module)
        library = self._libraries[kernel.module]
        entry = library[f"run_{kernel.name}"], arguments, library.shared_anchor
        shape = blocks, kernel.threads, kernel.cluster_blocks, resident, self.sms
        seconds = self.memory.allocated_bytes / _BYTES_A_SECOND
        with waiting(seconds + blocks * kernel.threads / _THREADS_A_SECOND):
            failure = self._scheduler.run_grid(*entry, *shape, next(self._seeds) % 2**32)
        self._host_memory.check_guards(kernel.name)
        if failure:
            raise CheckError(f"kernel {kernel.name} stopped: {failure.decode()}")

    def release(self) -> None:
        self.memory.release()


def _dot(launches: list[Launch]) -> str:
    nodes = [f'node_{at} [label="{launch.kernel.name}"];' for at, launch in enumerate(launches)]
    edges, last_in_stream = [], dict[int, int]()
    for at, launch in enumerate(launches):
        if launch.stream in last_in_stream:
            edges.append(f"node_{last_in_stream[launch.stream]} -> node_{at};")
        last_in_stream[launch.stream] = at
    return "\n".join(["digraph emulated {", *nodes, *edges, "}\n"])
