"""What either compiler makes of a module."""

from typing import NamedTuple

from bench.model.plan import Parameter


class Entry(NamedTuple):
    """A kernel as the cubin has it."""

    symbol: str
    parameters: list[Parameter]


class Build(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # in which ptxas reports registers and spills
    # For each of the module's `templates`.
    entries: dict[str, Entry]
    # Its name and version, such as "nvcc 13.0.88".
    compiler: str
