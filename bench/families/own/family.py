"""The family whose cases users write. Each case brings its own variants."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from bench.contract.family import Family
from bench.errors import UsageError, unknown
from bench.families.floors import COPY, EMPTY
from bench.model.variant import Variant, lazily
from bench.records.fields import as_name

if TYPE_CHECKING:
    from bench.contract.problem import Problem
    from bench.families.own.launches import Launches
    from bench.families.own.workload import Workload

FAMILY = "workload"
FLOORS = (COPY, EMPTY)
DEPENDENT_SUFFIX, WHILE_SUFFIX = "_pdl", "_while"
_TWINS = {DEPENDENT_SUFFIX: "programmatic dependent launch", WHILE_SUFFIX: "a WHILE node"}
# The float64 reference and its copies of the inputs, for each byte of an array.
_HOST_BYTES_A_BYTE = 8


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
        return [*found, *FLOORS]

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


class Workloads(Family):
    name = FAMILY
    views = "bench.families.own.views:WorkloadViews"
    is_users = True

    def problem(self, case: WorkloadCase, seed: int) -> "Problem":
        from bench.families.own.problem import WorkloadProblem

        return WorkloadProblem(case, seed)

    def variants_of(self, case: WorkloadCase) -> Sequence[Variant]:
        return case.variants

    def cases_from_selector(self, selector: str) -> Sequence[WorkloadCase] | None:
        if not (selector.endswith((".py", ".cu")) or ".py:" in selector):
            return None
        from bench.families.own.workload import Workload
        from bench.user_code import TARGET_FORM, Target, running_user_code, theirs

        if selector.endswith(".cu"):
            raise UsageError(
                f"{selector} needs a Python function that describes its arrays and launches in a "
                f"bench.Workload. Give that function as {TARGET_FORM}."
            )
        target = Target.parse(selector)
        with running_user_code():
            found = target.load()
            work = theirs(found) if callable(found) else found
        if not isinstance(work, Workload):
            gives = "returns" if callable(found) else "is"
            kind = "None" if work is None else f"a {type(work).__name__}"
            raise UsageError(f"{target} {gives} {kind}, where a bench.Workload is needed.")
        origin = target.file.resolve(), target.name
        return [WorkloadCase(work.name or as_name(target.name), work, origin)]

    def memory_needed(self, case: WorkloadCase) -> tuple[int, int]:
        arrays = case.work.arrays.values()
        # The floor `copy` has buffers of its own.
        on_device = sum(each.nbytes for each in arrays if each.has_shape) + case.bytes_moved
        checked = sum(each.nbytes for each in arrays if each.is_input or each.is_output)
        return on_device, checked * _HOST_BYTES_A_BYTE
