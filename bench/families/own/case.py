"""A workload as a case: its name, and the user's variants with their twins and the floors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from bench.errors import unknown
from bench.families.floors import COPY, EMPTY
from bench.model.variant import Variant, lazily

if TYPE_CHECKING:
    from bench.families.own.launches import Launches
    from bench.families.own.workload import Workload

FAMILY = "workload"
DEPENDENT_SUFFIX, WHILE_SUFFIX = "_pdl", "_while"
_TWINS = {DEPENDENT_SUFFIX: "programmatic dependent launch", WHILE_SUFFIX: "a WHILE node"}


@dataclass(frozen=True)
class WorkloadCase:
    family: ClassVar[str] = FAMILY
    name: str
    work: "Workload" = field(compare=False)
    # The function that made it, so that naming one twice gives one case.
    origin: tuple[Path, str] | None = None

    def __post_init__(self) -> None:
        self.work.require_complete()

    @property
    def bytes_moved(self) -> int:
        return self.work.bytes_moved

    @cached_property
    def variants(self) -> list[Variant]:
        """Each of the user's, followed by the one that is derived from it."""
        build, found = lazily("bench.families.own.plans:build_plan"), []
        taken = {name.casefold() for name in self.work.variants}
        for name, own in self.work.variants.items():
            # A block that runs in every pass would stamp its task several times.
            is_traced = own.trace and not own.loop
            found.append(Variant(name, "yours", partial(build, own, None), is_traced=is_traced))
            suffix = WHILE_SUFFIX if own.loop else DEPENDENT_SUFFIX
            if (own.loop or own.overlappable) and (name + suffix).casefold() not in taken:
                description, plan = f"{name} with {_TWINS[suffix]}", partial(build, own, suffix)
                found.append(Variant(name + suffix, description, plan, is_traced=is_traced))
        return [*found, COPY, EMPTY]

    @property
    def twins(self) -> dict[str, str]:
        """Each derived variant, with the user's own that it follows."""
        found = {each.name: self.declared(each.name) for each in self.variants}
        return {name: own.name for name, own in found.items() if own and own.name != name}

    def declared(self, variant: str) -> "Launches | None":
        """Return the user's launches behind a variant or its twin. A floor has none."""
        own = self.work.variants
        return own.get(variant) or own.get(variant.rpartition("_")[0])

    def require_variants(self, names: Sequence[str]) -> None:
        known = [each.name for each in self.variants]
        for name in names:
            if name not in known:
                raise unknown("variant", str(name), known, f"There are {', '.join(known)}.")
