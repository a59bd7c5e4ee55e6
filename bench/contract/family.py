"""A family is one kind of work: its cases, its variants, and the problem that each case poses.

Listing the families must not wait for NumPy, so this file and each family's own `family.py` import
the rest only when it is needed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from bench.errors import UsageError
from bench.model.variant import Case, Variant

if TYPE_CHECKING:
    from bench.contract.problem import Problem
    from bench.records.summary import CaseRecord, Summary
    from bench.records.traces import Trace


class Trial(NamedTuple):
    """A small case with which `doctor` tries a device."""

    case: str
    variant: str
    # By the library's name, the variant that needs it.
    libraries: Mapping[str, str]


class Family:
    """A new family names its `problem_class`, and overrides whichever of the rest it needs."""

    name: str
    # Its `Problem`, as `package.module:Class`. That class takes a case and a seed.
    problem_class: str
    # The baseline comes first, and the floors last.
    variants: Sequence[Variant] = ()
    # How its cases are named, for messages.
    name_forms: str = ""
    # If it has tables or figures of its own: its `FamilyViews`, as `package.module:Class`.
    views: str | None = None
    trial: Trial | None = None
    # Whether users write its variants.
    is_users = False
    # A glob of those of its cases that time launching alone, from which `explain` takes its costs.
    launch_cost_cases: str | None = None

    def problem(self, case: Any, seed: int) -> Problem:
        problem: Problem = resolve_name(self.problem_class)(case, seed)
        return problem

    def variants_of(self, case: Any) -> Sequence[Variant]:
        return self.variants

    def case_from_name(self, name: str) -> Case | None:
        """Return the case that the name alone spells, if it is of this family."""
        return None

    def cases_from_selector(self, selector: str) -> Sequence[Case] | None:
        """Read a form of --case that is the family's own. Only this may run a user's code."""
        return None

    def case_from_entry(self, entry: Mapping[str, Any], folder: Path) -> Case:
        """Read a table of a case file in that folder. The table's name has been checked."""
        if not (case := self.case_from_name(entry["name"])):
            forms = f"is named {self.name_forms}" if self.name_forms else "cannot stand in a file"
            raise UsageError(f"case {entry['name']} is of the {self.name} family, so it {forms}.")
        if entry.keys() - {"name", "family"}:
            raise UsageError(f"case {case.name} takes no key but its name.")
        return case

    def memory_needed(self, case: Any) -> tuple[int, int]:
        """Return about how many bytes a run takes on the device, and on the host."""
        return 0, 0

    def library_versions(self) -> dict[str, str]:
        """Return the versions of the libraries that its variants call on a GPU."""
        return {}

    def record_from_name(self, name: str) -> CaseRecord | None:
        """Describe a case of a summary that lists no cases, such as the study's."""
        return None

    def trace_facts(self, trace: Trace) -> dict[str, int]:
        """Return the family's own keys for a trace's record."""
        return {}

    def summarise(self, summary: Summary) -> None:
        """Adds to a run what follows from several of the family's cases together."""
