"""What a chain is, and how its name spells it."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from bench.errors import UsageError
from bench.formatting import duration
from bench.records.family_keys import ChainShape

MAX_NODES, MAX_SPIN_NS, MAX_STREAMS = 1024, 1_000_000, 8
CHAIN_FORM = "chain-NODES-NANOS-{line,fork2,...,fork8}"
_NUMBER = "(0|[1-9][0-9]{0,30})"
_NAME = re.compile(f"chain-{_NUMBER}-{_NUMBER}-(?:line|fork{_NUMBER})")


@dataclass(frozen=True)
class Chain:
    """Link i runs on stream i % streams, and so after link i - streams."""

    family: ClassVar[Literal["chain"]] = "chain"
    bytes_moved: ClassVar[int] = 0
    name: str
    shape: ChainShape


def chain_from_name(name: str) -> Chain | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    nodes, spin_ns, streams = (int(number or 1) for number in match.groups())
    for is_allowed, rule in (
        (1 <= nodes <= MAX_NODES, f"has 1 to {MAX_NODES:,} kernels"),
        (spin_ns <= MAX_SPIN_NS, f"spins for at most {MAX_SPIN_NS:,} ns a kernel"),
        (not match[3] or 2 <= streams <= MAX_STREAMS, f"forks over 2 to {MAX_STREAMS} streams"),
        (streams <= nodes, "has a kernel for each of its streams"),
    ):
        if not is_allowed:
            raise UsageError(f"There is no case {name}: a chain {rule}.")
    return Chain(name, ChainShape(nodes, spin_ns, streams))


def chain_name(shape: ChainShape) -> str:
    layout = "line" if shape.streams == 1 else f"fork{shape.streams}"
    return f"chain-{shape.nodes}-{shape.spin_ns}-{layout}"


def series_name(spin_ns: int, streams: int) -> str:
    kernels = f"kernels of {duration(spin_ns)}" if spin_ns else "empty kernels"
    return f"{kernels} {'in a line' if streams == 1 else f'on {streams} streams'}"
