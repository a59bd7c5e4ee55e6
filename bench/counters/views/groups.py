"""A job's launches, gathered by kernel, GPU, launch shape and bound."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from bench.counters.record import Job, Kernel, Number, Record
from bench.explain.brief_names import clipped_apart, telling_name
from bench.kernel_names import clipped


@dataclass(frozen=True)
class Group:
    # Counts from 1 through the whole record, and ties a figure's marks to the tables.
    number: int
    kernels: list[Kernel]

    @property
    def launches(self) -> int:
        return sum(kernel.invocations for kernel in self.kernels)

    @property
    def total_ns(self) -> Number:
        return sum((kernel.time_ns or 0) * kernel.invocations for kernel in self.kernels)

    @property
    def bound(self) -> str | None:
        return self.kernels[0].bound

    def label(self, most: int) -> str:
        return telling_name(self.kernels[0].name, most)

    def typical(self, key: str) -> Number | None:
        """Return the median over the launches for which the figure is known."""
        known = [value for kernel in self.kernels if (value := getattr(kernel, key)) is not None]
        return median(known) if known else None

    def has(self, key: str) -> bool:
        return any(getattr(kernel, key) for kernel in self.kernels)


def grouped(record: Record) -> list[tuple[Job, list[Group]]]:
    """Return each job with its groups, which come in the order of their first launches."""
    result, count = [], 0
    for job in record.jobs:
        alike: dict[object, list[Kernel]] = {}
        for kernel in job.kernels:
            kind = kernel.name, kernel.device, kernel.grid, kernel.block, kernel.bound
            alike.setdefault(kind, []).append(kernel)
        result.append((job, [Group(*each) for each in enumerate(alike.values(), start=count + 1)]))
        count += len(alike)
    return result


def longest(groups: list[Group], most: int) -> list[Group]:
    kept = sorted(groups, key=lambda group: -group.total_ns)[:most]
    return sorted(kept, key=lambda group: group.number)


def distinct_labels(groups: Sequence[Group], most: int) -> list[str]:
    """A long name keeps the part where it differs. Launches of one name get their grid."""
    names = [telling_name(group.kernels[0].name) for group in groups]
    labels = {name: clipped_apart(name, set(names) - {name}, most) for name in names}
    grids = [group.kernels[0].grid for group in groups]
    kinds = Counter(name for name, _ in set(zip(names, grids, strict=True)))
    return [
        f"{labels[name]}, grid {clipped(grid, 20)}" if grid and kinds[name] > 1 else labels[name]
        for name, grid in zip(names, grids, strict=True)
    ]
