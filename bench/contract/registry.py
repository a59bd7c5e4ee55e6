"""Finds families by name. They are looked up when first needed, so that imports run one way."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

from bench.contract.family import Family
from bench.errors import UsageError, unknown
from bench.model.variant import Case, Variant, is_selected


def families() -> Mapping[str, Family]:
    return {family.name: family for family in resolve_name("bench.families:FAMILIES")}


def family_of(case: Case) -> Family:
    return families()[case.family]


def named_case(name: str) -> Case | None:
    return next(filter(None, (each.case_from_name(name) for each in families().values())), None)


def name_forms() -> str:
    forms = dict.fromkeys(each.name_forms for each in families().values() if each.name_forms)
    return "; or ".join(forms)


def listed_variants() -> list[Variant]:
    return [variant for family in families().values() for variant in family.variants]


def require_known(names: Sequence[str], cases: Sequence[Case]) -> None:
    """Accept variant names from other families too, so that one command can serve several."""
    of_cases = dict.fromkeys(v.name for case in cases for v in family_of(case).variants_of(case))
    known = [*of_cases, *(each.name for each in listed_variants())]
    for name in names:
        if name not in known:
            raise unknown("variant", name, known, f"These cases have {', '.join(of_cases)}.")


def select_variants(case: Case, names: Sequence[str] = (), peers: bool = False) -> list[Variant]:
    """Return the named variants, or all, with the floors. Return none if the case lacks those."""
    variants = family_of(case).variants_of(case)
    if names and not any(variant.name in names for variant in variants):
        return []
    return [
        variant for variant in variants if is_selected(variant.name, variant.role, names, peers)
    ]


def select_tunable(case: Case, names: Sequence[str], peers: bool) -> list[Variant]:
    """Return the selected variants that have configurations, and the libraries to race them."""
    variants = family_of(case).variants_of(case)
    tunable = [variant.name for variant in variants if variant.configs]
    if not tunable:
        raise UsageError(f"Case {case.name} has nothing to tune. `list` shows other cases.")
    if fixed := [each.name for each in variants if each.name in names and not each.configs]:
        raise UsageError(f"{fixed[0]} has nothing to tune. These have: {', '.join(tunable)}.")
    chosen = [variant for variant in select_variants(case, names, peers) if variant.configs]
    rivals = (each for each in select_variants(case, [], peers) if each.is_library)
    return [*chosen, *(each for each in rivals if not each.configs)]
