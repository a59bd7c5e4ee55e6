"""The times, ratios and bandwidths that nothing binds, and what each could be."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from heapq import nsmallest

from bench.errors import UsageError
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.forms import claim_of
from bench.publish.article.measurements import Binding
from bench.publish.article.printed import Printed
from bench.publish.article.tables import units_in
from bench.publish.article.units import PERCENT, Kind, unit_named
from bench.records.verification import UnboundValue

MOST_CANDIDATES = 10
_WORD = re.compile(r"[\w-]+")
_USUAL_METRICS = ("gated_us", "host_single_us")


def unbound_values(bound: BoundValues, runs: CitedRuns) -> Iterator[UnboundValue]:
    catalogue = cache(lambda: _catalogue(runs))

    @cache
    def fitting(printed: Printed, kind: Kind) -> list[Binding]:
        values, bindings = catalogue()[kind]
        step = 10.0**-printed.numeral.decimals * printed.notation.power_of_ten * printed.scale
        reach = printed.amount if printed.notation.is_fraction else step
        low, high = printed.amount - reach, printed.amount + reach
        near = range(bisect_left(values, low), bisect_right(values, high))
        return [bindings[at] for at in near if printed.holds(values[at])]

    for value in bound.unbound:
        text = value.unit or units_in(value.header)[0]
        unit = unit_named(text)
        # Most percentages are tolerances and shares, and nearly any would fit something by chance.
        if unit == PERCENT or unit.scale is None or unit.kind == "count":
            continue
        printed = Printed(value.number, text, bound.usual)
        fits = fitting(printed, unit.kind)
        context = " ".join([value.before, value.after, value.header]).lower()
        likeliest = _likeliest(fits, set(_WORD.findall(context)))
        # In "1.33x slower" the number is NEW/OLD, so the bindings that fit are the other way up.
        with suppress(UsageError):
            if likeliest and claim_of(value, likeliest[0], bound.usual).inverse:
                likeliest = [each.swapped for each in likeliest]
        yield UnboundValue(value.line, str(printed), list(map(str, likeliest)), len(fits))


def _catalogue(runs: CitedRuns) -> dict[Kind, tuple[list[float], list[Binding]]]:
    """By kind: every value in ascending order, and the binding of each."""
    found: list[tuple[float, Binding]] = []
    for name, (_, measurements) in runs.opened.items():
        for binding in measurements.bindings():
            with suppress(UsageError):
                found.append((measurements.value(binding), replace(binding, run=name)))
    catalogue: dict[Kind, tuple[list[float], list[Binding]]] = defaultdict(lambda: ([], []))
    for value, binding in sorted(found, key=lambda pair: pair[0]):
        catalogue[binding.kind][0].append(value)
        catalogue[binding.kind][1].append(binding)
    return catalogue


def _likeliest(bindings: list[Binding], words: set[str]) -> list[Binding]:
    """Medians first, and of those the ones whose names the text around the number uses."""

    def distance(binding: Binding) -> tuple[bool, int, bool, bool]:
        names = binding.variant.split("/")
        parts = {part for name in names for part in (name, *name.rsplit("_", 1))}
        mentions = 2 * (binding.case in words) + len(words & {*parts, binding.metric})
        is_unusual = binding.metric not in _USUAL_METRICS
        return binding.stat != "median", -mentions, is_unusual, binding.run is not None

    return nsmallest(MOST_CANDIDATES, bindings, key=distance)
