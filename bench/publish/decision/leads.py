"""How much faster one series is than another, from the paired ratios that a summary stores."""

from collections.abc import Mapping
from heapq import heappop, heappush
from math import exp, hypot, inf, log
from typing import NamedTuple

from bench.model.modes import Pair, Series
from bench.records.statistics import verdict
from bench.records.summary import Ratio, Verdict


class Lead(NamedTuple):
    """Another way's time divided by this way's, with its 95% interval if it has one."""

    median: float
    low: float | None
    high: float | None
    verdict: Verdict


class _Link(NamedTuple):
    """The logarithm of a ratio, and how far its interval reaches to each side."""

    middle: float = 0
    down: float = 0
    up: float = 0

    def times(self, other: "_Link") -> "_Link":
        return _Link(
            self.middle + other.middle, hypot(self.down, other.down), hypot(self.up, other.up)
        )


class Leads:
    """A pair that the summary lacks is multiplied out: a/c is a/b times b/c.

    The errors of the factors add in quadrature. That errs on the wide side, because the noise of b
    is counted twice although it cancels.
    """

    def __init__(self, ratios: Mapping[str, Ratio]) -> None:
        self._links: dict[Series, dict[Series, _Link]] = {}
        for pair, ratio in ratios.items():
            # A ratio has no verdict if its work is unverified.
            if ratio.verdict:
                above, below = Pair.parse(pair)
                middle = log(ratio.median)
                down = middle - log(ratio.low) if ratio.low else inf
                up = log(ratio.high) - middle if ratio.high else inf
                self._links.setdefault(above, {})[below] = _Link(middle, down, up)
                self._links.setdefault(below, {})[above] = _Link(-middle, up, down)

    def of(self, series: Series, over: Series) -> Lead | None:
        """Return None if no paired ratios connect the two."""
        link = self._links.get(over, {}).get(series) or self._narrowest_chain(over, series)
        if link is None:
            return None
        if inf in (link.down, link.up):
            return Lead(exp(link.middle), None, None, "undecided")
        low, high = exp(link.middle - link.down), exp(link.middle + link.up)
        return Lead(exp(link.middle), low, high, verdict(low, high))

    def is_faster(self, series: Series, than: Series) -> bool:
        lead = self.of(series, over=than)
        return lead is not None and lead.verdict == "faster"

    def _narrowest_chain(self, start: Series, end: Series) -> _Link | None:
        """This is Dijkstra's search, in which a chain is as long as its interval is wide."""
        waiting, seen = [(0.0, 0, start, _Link())], set()
        while waiting:
            _, steps, series, chain = heappop(waiting)
            if series == end:
                return chain
            if series not in seen:
                seen.add(series)
                for other, link in self._links.get(series, {}).items():
                    longer = chain.times(link)
                    heappush(waiting, (hypot(longer.down, longer.up), steps + 1, other, longer))
        return None
