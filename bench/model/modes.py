"""The ways in which a plan can be submitted, and the names of their timings."""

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
