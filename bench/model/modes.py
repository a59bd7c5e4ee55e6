"""The ways in which a plan can be submitted, and the names of their timings."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, Struct

# A series is stored as `<variant>_<mode>`, so a mode's name has no underscore.
_ModeName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]{0,19}\Z")]


class Mode(Struct, frozen=True):
    name: _ModeName
    # Whether the plan's calls are captured, and submitted as one graph.
    is_graph: bool
    # The modes that it is set against, round by round.
    against: tuple[_ModeName, ...] = ()


STREAM = Mode("stream", is_graph=False)
GRAPH = Mode("graph", is_graph=True, against=(STREAM.name,))
# The copies of new inputs into a graph's fixed buffers, and then the graph.
COPYING = Mode("copying", is_graph=True, against=(STREAM.name,))
# The mode in which a Python callable's kernels are launched without Python.
NATIVE = "native"
# Every plan has these two. `compare` adds the others.
USUAL_MODES = (STREAM, GRAPH)
MODES = (STREAM.name, GRAPH.name)


class Series(NamedTuple):
    """One variant in one mode."""

    variant: str
    mode: str

    def __str__(self) -> str:
        return f"{self.variant}_{self.mode}"

    @classmethod
    def parse(cls, stored: str) -> Self:
        variant, _, mode = stored.rpartition("_")
        return cls(variant, mode)

    @classmethod
    def graph(cls, variant: str) -> Self:
        return cls(variant, GRAPH.name)

    @classmethod
    def stream(cls, variant: str) -> Self:
        return cls(variant, STREAM.name)


class Pair(NamedTuple):
    """The two sides of a ratio, which is stored as `<above>/<below>`."""

    above: Series
    below: Series

    def __str__(self) -> str:
        return f"{self.above}/{self.below}"

    @classmethod
    def parse(cls, stored: str) -> Self:
        above, _, below = stored.partition("/")
        return cls(Series.parse(above), Series.parse(below))


def graphed_variants(stored: Iterable[str]) -> list[str]:
    """Return the variants that have a graph among these stored names of series."""
    every = map(Series.parse, stored)
    return [each.variant for each in every if each.variant and each.mode == GRAPH.name]
