"""What differs between two runs besides their timings, and what a reader of a diff should know."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from bench.formatting import listed, spelled
from bench.publish.cases.disturbances import disturbances
from bench.publish.cases.findings import cases_by_sampling_warning
from bench.publish.diff.matching import TimedCase
from bench.publish.diff.record import Difference
from bench.records.summary import Environment, Source, Summary


def conditions(summary: Summary) -> dict[str, str]:
    """What a timing can depend on, where the summary records it."""
    found, settings = environment_conditions(summary.environment), summary.settings
    if summary.cases:
        found |= {
            "--rounds": str(settings.rounds or "auto"),
            "--batch": str(settings.batch or "auto"),
        }
        found |= {"--seed": str(settings.seed)}
    return found


def environment_conditions(environment: Environment) -> dict[str, str]:
    found = asdict(environment)
    found |= found.pop("versions")
    return {key: str(value) for key, value in found.items() if value is not None}


def run_differences(old: Summary, new: Summary) -> Iterator[Difference]:
    before, after = conditions(old), conditions(new)
    for key in after | before:
        if before.get(key) != after.get(key):
            yield Difference(key, before.get(key), after.get(key))


def case_differences(old: TimedCase, new: TimedCase) -> Iterator[Difference]:
    if inputs := changed_input(old, new):
        yield Difference(f"input of {new.case}", *inputs)
    if old.record and new.record:
        for variant, chosen in new.record.configs.items():
            earlier = old.record.configs.get(variant)
            if earlier and earlier.parameters != chosen.parameters:
                spellings = spelled(earlier.parameters), spelled(chosen.parameters)
                yield Difference(f"{variant} on {new.case}", *spellings)
        for variant, sources in new.record.sources.items():
            if old.record.sources.get(variant, sources) != sources:
                pair = (_described(each.sources[variant]) for each in (old.record, new.record))
                yield Difference(f"source of {variant}", *pair)
        for variant, compiler in new.record.compilers.items():
            if (earlier_compiler := old.record.compilers.get(variant, compiler)) != compiler:
                yield Difference(f"compiler of {variant}", earlier_compiler, compiler)
    before, after = (each.run.summary.graph_nodes.get(each.case, {}) for each in (old, new))
    for variant, nodes in after.items():
        if before.get(variant, nodes) != nodes:
            yield Difference(f"nodes of {variant} on {new.case}", str(before[variant]), str(nodes))


def _described(sources: Sequence[Source]) -> str:
    return ", ".join(" ".join([each.file, each.sha256[:8], *each.options]) for each in sources)


def changed_input(old: TimedCase, new: TimedCase) -> tuple[str, str] | None:
    """The old input and the new, in words. Only work that moves bytes records one."""
    inputs = []
    for side in (old, new):
        settings = side.run.summary.settings
        if side.record is None or not side.record.bytes_moved:
            return None
        # The hash covers the shape and any given values, but not those that a seed generates.
        origin = "file" if side.record.own_input else f"seed {settings.seed}"
        inputs.append(f"{origin}, hash {settings.cases.get(side.case, '')[:12]}")
    return None if inputs[0] == inputs[1] else (inputs[0], inputs[1])


def warnings(cases: Sequence[TimedCase]) -> Iterator[str]:
    """Take the compared cases of one run, of which there must be at least one."""
    run, side = cases[0].run, cases[0].side
    for sentence in disturbances(run, (each.case for each in cases)):
        yield f"In the {side} run: {sentence}"
    if unverified := [variant for each in cases for variant in each.unverified]:
        yield (
            f"In the {side} run, the graph of {listed(unverified, 3)} is unverified, so it may "
            "not do the work."
        )
    if unmatched := [variant for each in cases for variant in each.unmatched]:
        yield f"In the {side} run, the outputs of {listed(unmatched, 3)} are not shown to be right."
    if side == "old" and run.summary.unfinished:
        yield f"The old run is unfinished: it lacks {listed(run.summary.unfinished)}."


def notes(cases: Sequence[TimedCase]) -> Iterator[str]:
    """Take the compared cases of one run, of which there must be at least one."""
    run, side = cases[0].run, cases[0].side
    if not all(run.has_evidence(each.case) for each in cases):
        yield f"The {side} run has no raw samples, so its noise is estimated from p10 and p90."
    affected = cases_by_sampling_warning(run.summary, (each.case for each in cases))
    for warning, names in affected.items():
        yield f"In the {side} run, on {listed(names, 3)}: {warning}"
