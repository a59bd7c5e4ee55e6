"""A case is one size of some work, and a variant is one way to do that work.

Listing them must not wait for NumPy, so this file imports plans for their types alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from bench.model.plan import Capacity, Memory, Plan

# A contender does the work, and so does a peer, which runs only if it is asked for. A floor does
# less than the work, and is timed in every case as a yardstick.
Role = Literal["contender", "peer", "floor"]
# The parameters of a tunable variant.
Config = dict[str, int]
Colour = Literal["orange", "sky", "green", "vermilion", "purple", "blue", "indigo"]


class Case(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def bytes_moved(self) -> int:
        """The least that the work must read and write. Zero if it does no work."""


@dataclass(frozen=True)
class Variant:
    name: str
    description: str
    # Takes a problem and a capacity; then `config` if it has configs, and `traced` if `is_traced`.
    build: Callable[..., Plan]
    # The configurations worth trying, the default first.
    configs: Callable[[Any, Capacity], list[Config]] | None = None
    role: Role = "contender"
    is_traced: bool = False
    # The family's claims are about it, so it is set against every other variant.
    is_featured: bool = False
    # Another library's code, which the tuner times beside the candidates.
    is_library: bool = False
    # In figures. The default goes by its place in the family.
    colour: Colour | None = None
    # A floor's own check, which gets the problem, the memory and a function that runs the floor.
    check: Callable[[Any, Memory, Callable[[], None]], None] | None = None

    def plan(
        self, problem: Any, capacity: Capacity, config: Config | None = None, **options: int
    ) -> Plan:
        if self.configs is None:
            return self.build(problem, capacity, **options)
        return self.build(
            problem, capacity, config or self.configs(problem, capacity)[0], **options
        )


def lazily(name: str) -> Callable[..., Any]:
    """Return `package.module:function`, which is imported when it is first called."""
    return lambda *given, **named: resolve_name(name)(*given, **named)


def planned_in(
    module: str, name: str, description: str, is_tunable: bool = False, **more: Any
) -> Variant:
    """Return a variant whose plan comes from the function of its name in that module.

    If it is tunable, its configurations come from the function `NAME_configs` there.
    """
    configs = lazily(f"{module}:{name}_configs") if is_tunable else None
    return Variant(name, description, lazily(f"{module}:{name}"), configs, **more)


def is_selected(name: str, role: str, names: Sequence[str], peers: bool) -> bool:
    return name in names or role == "floor" or (peers if role == "peer" else not names)
