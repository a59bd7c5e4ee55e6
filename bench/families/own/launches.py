"""One of a user's variants: its launches in order, as they are declared."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bench.errors import UsageError
from bench.families.own.arrays import ArrayHandle, Declared
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.mistakes import blaming, whole_number
from bench.families.own.task_table import TaskTable
from bench.families.sizes import ceil_div
from bench.model.plan import Kernel, Module, Start, dimensions

MOST_LAUNCHES, MOST_STREAMS, _MOST_PASSES = 4096, 32, 10**6
_MOST_THREADS, _MOST_CLUSTER_BLOCKS, _MOST_SHARED_BYTES = 1024, 16, 2**20
_MOST_BLOCK, _MOST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_FILL = Kernel(Module("own/fill.cu"), "fill_bytes", 256)
_FILL_BYTES_A_BLOCK = 16 * _FILL.threads

_Extent = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Step:
    """A declared launch. Its grid and its arguments may still be functions of the GPU."""

    kernel: Kernel
    grid: Any
    arguments: tuple[Any, ...]
    start: Start
    stream: int
    after: tuple[int, ...]
    # Where the user declared it.
    line: str

    @property
    def label(self) -> str:
        """The launch as the user wrote it, such as `norm`, `zero(y)` or `copy(t, x)`."""
        if self.kernel != _FILL:
            return self.kernel.name
        arrays = [each.declared.name for each in self.arguments if isinstance(each, ArrayHandle)]
        return f"{'copy' if len(arrays) > 1 else 'zero'}({', '.join(arrays)})"


_After = Step | Iterable[Step]


@dataclass
class Loop:
    until: ArrayHandle
    limit: int
    line: str
    # The numbers of its steps. It is empty until the `with` block has ended.
    body: range


class Launches:
    def __init__(
        self,
        name: str,
        module: Module,
        arrays: Mapping[str, Declared],
        trace: bool,
        pdl: bool,
        allows_races: bool,
    ) -> None:
        self.name, self.module, self.trace, self.allows_races = name, module, trace, allows_races
        self._arrays, self._derives_pdl = arrays, pdl
        self.steps: list[Step] = []
        self.task_table: TaskTable | None = None
        self.loop: Loop | None = None

    def launch(
        self,
        kernel: str,
        grid: _Extent | Callable[[GpuFacts], _Extent],
        block: _Extent,
        args: Sequence[object] = (),
        *,
        shared_mem: int = 0,
        cooperative: bool = False,
        cluster: _Extent = 1,
        dependent: bool = False,
        stream: int = 0,
        after: _After = (),
    ) -> Step:
        """Takes the grid, block, arguments and `shared_mem` as CuPy's RawKernel does.

        kernel: its name as in C++, such as "norm" or "ops::scale<float, 4>".
        cooperative: all its blocks are resident together, so that it may synchronise the grid.
        cluster: how many blocks form a cluster.
        dependent: it may start before the kernel before it ends, and waits for that by itself.
        stream, after: the number of its stream, and launches of other streams to wait for.
        """
        with blaming() as line:
            if not isinstance(kernel, str) or not kernel.strip() or not kernel.isprintable():
                raise UsageError(f"A launch starts with its kernel's name, not {kernel!r}.")
            if not isinstance(args, tuple | list):
                raise UsageError("The arguments must be a tuple. One alone is written as (x,).")
            threads = extent_of(block, "block", _MOST_BLOCK)
            whole_number(prod(threads), "The number of threads in a block", 1, _MOST_THREADS)
            blocks = extent_of(cluster, "cluster", (_MOST_CLUSTER_BLOCKS,) * 3)
            whole_number(prod(blocks), "The number of blocks in a cluster", 1, _MOST_CLUSTER_BLOCKS)
            shared = whole_number(shared_mem or 0, "`shared_mem`", 0, _MOST_SHARED_BYTES)
            built = Kernel(self.module, kernel.strip(), threads, blocks, False, shared)
            if not callable(grid):
                grid = grid_of(grid, built)
            start = self._start(cooperative, dependent, stream)
            return self._add(built, grid, tuple(args), start, stream, after, line)

    def zero(self, array: ArrayHandle, *, stream: int = 0, after: _After = ()) -> Step:
        """Sets an array to zero, as a timed launch. Kernels that accumulate need this."""
        return self._fill(array, None, stream, after)

    def copy(
        self, target: ArrayHandle, source: ArrayHandle, *, stream: int = 0, after: _After = ()
    ) -> Step:
        """Copies one array to another of the same size and type, as a timed launch."""
        return self._fill(target, source, stream, after)

    def repeat(self, *, until: ArrayHandle, limit: int) -> AbstractContextManager[None]:
        """Repeats the launches of a `with` block. Those before and after the block run once.

        until: an int32 array of one element. It is zero before the first pass, and the loop ends
            after the pass that leaves it non-zero.
        limit: the most passes. A loop that is not done by then stops, and fails its check.
        """
        with blaming() as line:
            if self.loop:
                raise UsageError(
                    f"{self.name} has a loop already, and a variant can have only one."
                )
            if not (isinstance(until, ArrayHandle) and until.dtype == np.int32 and until.size == 1):
                raise UsageError(
                    "`until` takes an int32 array of one element, such as "
                    'work.scratch("done", 1, np.int32).'
                )
            if until.declared.is_input and not until.declared.is_output:
                raise UsageError("`until` is written, so it must be scratch and not an input.")
            self._require_own(until)
            limit = whole_number(limit, "`limit`", 1, _MOST_PASSES)
        self.loop = Loop(until, limit, line, range(len(self.steps), len(self.steps)))
        return self._body_of(self.loop)

    def tasks(
        self, kinds: Mapping[str, Any], waits: Mapping[str, str | Iterable[str]] | None = None
    ) -> TaskTable:
        """Declares the tasks that a kernel stamps itself. Pass the result as its `Tasks*`.

        kinds: for each kind of task, how many there are, or else the group of each.
        waits: for a kind, the kinds whose tasks must have ended before one of its own begins.
        """
        with blaming():
            if self.task_table:
                raise UsageError(f"{self.name} has its tasks already. Declare all kinds at once.")
            self.task_table = TaskTable(kinds, waits or {})
            return self.task_table

    @property
    def overlappable(self) -> set[int]:
        """The launches that a derived variant starts early. Empty if there is no such variant.

        A stream's first launch is never among them, or a batch would overlap whole calls.
        """
        is_dependent = any(step.start == "dependent" for step in self.steps)
        if not self._derives_pdl or is_dependent or self.loop:
            return set()
        awaited = {number for step in self.steps for number in step.after}
        found, last_in_stream = set(), dict[int, int]()
        for number, step in enumerate(self.steps):
            before = last_in_stream.get(step.stream)
            last_in_stream[step.stream] = number
            # An event between two kernels would make the second wait in full anyway.
            if before is None or step.after or before in awaited:
                continue
            if step.start == self.steps[before].start == "ordinary":
                found.add(number)
        return found

    @contextmanager
    def _body_of(self, loop: Loop) -> Iterator[None]:
        yield
        loop.body = range(loop.body.start, len(self.steps))

    def _start(self, cooperative: bool, dependent: bool, stream: int) -> Start:
        if cooperative and dependent:
            raise UsageError("A launch cannot be both cooperative and dependent.")
        recent = self.steps[self.loop.body.stop :] if self.loop else self.steps
        if dependent and not any(step.stream == stream for step in recent):
            raise UsageError(
                "The first launch of a stream cannot be dependent, because it would overlap the "
                "call or the pass before. `dependent` goes on the kernel that waits."
            )
        return "cooperative" if cooperative else "dependent" if dependent else "ordinary"

    def _fill(self, target: Any, source: Any, stream: int, after: _After) -> Step:
        with blaming() as line:
            if not (isinstance(target, ArrayHandle) and isinstance(source, ArrayHandle | None)):
                raise UsageError("`zero` and `copy` take arrays of the workload.")
            if source and (source.dtype, source.size) != (target.dtype, target.size):
                raise UsageError("`copy` needs two arrays of the same size and type.")

            def grid(gpu: GpuFacts) -> int:
                return ceil_div(target.nbytes_on(gpu), _FILL_BYTES_A_BLOCK)

            arguments = target, source, target.nbytes_on
            return self._add(_FILL, grid, arguments, "ordinary", stream, after, line)

    def _add(
        self,
        kernel: Kernel,
        grid: Any,
        arguments: tuple[Any, ...],
        start: Start,
        stream: int,
        after: Any,
        line: str,
    ) -> Step:
        if len(self.steps) >= MOST_LAUNCHES:
            raise UsageError(f"A variant can have at most {MOST_LAUNCHES:,} launches.")
        stream = whole_number(stream, "`stream`", 0, MOST_STREAMS - 1)
        awaited = list(after) if isinstance(after, tuple | list | set) else [after]
        if not all(isinstance(each, Step) and each in self.steps for each in awaited):
            raise UsageError(
                "`after` takes what earlier calls of this variant's `launch` returned."
            )
        for argument in arguments:
            for each in argument if isinstance(argument, tuple) else (argument,):
                self._require_own(each)
        numbers = sorted({self.steps.index(each) for each in awaited if each.stream != stream})
        # A struct is copied, since a loop may fill the same one again for its next launch.
        frozen = tuple(each.copy() if _is_record(each) else each for each in arguments)
        self.steps.append(Step(kernel, grid, frozen, start, stream, tuple(numbers), line))
        return self.steps[-1]

    def _require_own(self, argument: object) -> None:
        if isinstance(argument, ArrayHandle):
            if self._arrays.get(argument.declared.name) is not argument.declared:
                raise UsageError(f"The array {argument.declared.name} is another workload's.")
        elif isinstance(argument, TaskTable) and argument is not self.task_table:
            raise UsageError("These tasks are another variant's.")


def extent_of(given: Any, what: str, most: Sequence[int]) -> tuple[int, ...]:
    sizes = given if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= len(most):
        raise UsageError(f"A {what} has one to three dimensions, not {len(sizes)}.")
    return tuple(
        whole_number(size, f"The {what}'s size in {axis}", 1, limit)
        for size, axis, limit in zip(sizes, "xyz", most, strict=False)
    )


def grid_of(given: Any, kernel: Kernel) -> tuple[int, ...]:
    grid = extent_of(given, "grid", _MOST_GRID)
    if any(np.mod(dimensions(grid), dimensions(kernel.cluster))):
        raise UsageError(f"The grid {grid} is no multiple of the cluster {kernel.cluster}.")
    return grid


def _is_record(argument: object) -> bool:
    return isinstance(argument, np.ndarray | np.void) and argument.size == 1
