"""Turns printed rows into metrics with plain numbers and base units."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import get_args

from bench.counters.derive import derive
from bench.counters.labels import DURATION, metric_name
from bench.counters.readers.numerals import DecimalMark, decimal_mark, read_value
from bench.counters.readers.printed import PrintedLaunch, Row, UnreadableError
from bench.counters.readers.units import base_unit
from bench.counters.record import Kernel, Metric, tidy

_Named = tuple[str, Metric]


def kernels_from(launches: Sequence[PrintedLaunch], mark: DecimalMark | None) -> list[Kernel]:
    mark = mark or _mark_of(launches)
    # Most rows recur from launch to launch.
    readers = {each: cache(partial(_metric, each)) for each in (None, *get_args(DecimalMark))}
    return [
        # Where the file does not agree with itself, it may join logs of two locales.
        _kernel(launch, list(map(readers[mark or _mark_of([launch])], launch.rows)))
        for launch in launches
    ]


def _mark_of(launches: Sequence[PrintedLaunch]) -> DecimalMark | None:
    return decimal_mark(
        (value for launch in launches for _, unit, value in launch.rows if unit),
        (value for launch in launches for *_, value in launch.rows),
    )


def normalised(kernel: Kernel) -> Kernel:
    """Bring a stored kernel's metrics, which may have any unit, to base units."""
    given = kernel.metrics.items()
    words = [
        (name, each.unit or "", each.value) for name, each in given if isinstance(each.value, str)
    ]
    mark = decimal_mark((), (value for *_, value in words))
    named = []
    for name, metric in given:
        if isinstance(metric.value, str):
            key, read = _metric(mark, (name, metric.unit or "", metric.value))
        else:
            unit, power = base_unit(metric.unit or "")
            scaled = metric.value and tidy(float(Decimal(str(metric.value)).scaleb(power)))
            key, read = _checked(name, scaled, unit)
        named.append((key, Metric(read.value, read.unit, read.label or metric.label)))
    described = {key: getattr(kernel, key) for key in ("id", "device", "grid", "block", "rules")}
    metrics = _distinct(named)
    return derive(
        Kernel(name=kernel.name, invocations=kernel.invocations, metrics=metrics, **described)
    )


def _metric(mark: DecimalMark | None, row: Row) -> _Named:
    printed_name, printed_unit, printed_value = row
    unit, power = base_unit(printed_unit)
    return _checked(
        printed_name, read_value(printed_name, printed_value, power, mark, bool(unit)), unit
    )


def _checked(printed_name: str, value: float | str | None, unit: str) -> _Named:
    name = metric_name(printed_name, unit)
    if name == DURATION and isinstance(value, int | float) and unit != "ns":
        raise UnreadableError(
            f"gives {printed_name} in {unit or 'no unit'}, which is not one of time"
        )
    return name, Metric(value, unit or None, printed_name if printed_name != name else None)


def _kernel(launch: PrintedLaunch, named: list[_Named]) -> Kernel:
    # A spreadsheet may write 3 as 3.0 or 3,00, whereas a group of thousands has three digits.
    whole = re.sub(r"[.,]0{1,2}$", "", launch.invocations)
    count = "".join(filter(str.isdecimal, whole))[:15]
    return derive(
        Kernel(
            id=launch.id,
            name=launch.name,
            device=launch.device,
            grid=launch.grid,
            block=launch.block,
            rules=launch.rules,
            invocations=max(1, int(count or 1)),
            metrics=metrics if len(metrics := dict(named)) == len(named) else _distinct(named),
        )
    )


def _distinct(named: Iterable[_Named]) -> dict[str, Metric]:
    """Sections reuse labels. The first keeps its name, and one with another value is numbered."""
    metrics: dict[str, Metric] = {}
    seen: dict[str, set[tuple[object, str | None]]] = {}
    for name, metric in named:
        earlier = seen.setdefault(name, set())
        if (metric.value, metric.unit) not in earlier:
            earlier.add((metric.value, metric.unit))
            metrics[name if len(earlier) == 1 else f"{name} #{len(earlier)}"] = metric
    return metrics
