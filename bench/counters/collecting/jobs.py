"""What `profile` asks of each process that it starts."""

from collections.abc import Sequence

from msgspec import Struct

from bench.contract.registry import family_of, select_variants
from bench.errors import UsageError
from bench.measure.request import resolve_request
from bench.records.summary import EMPTY_FLOOR
from bench.user_code import Target


class CaseJob(Struct, tag=True):
    selectors: list[str]
    case: str
    variant: str
    seed: int


class UserJob(Struct, tag=True):
    target: str
    outputs: str | None
    reset: str | None


class JobOrder(Struct):
    job: CaseJob | UserJob
    device: int
    # The file in which the process leaves what it found.
    answer: str


def case_jobs(
    selectors: Sequence[str], variants: Sequence[str], peers: bool, seed: int
) -> list[CaseJob]:
    """Return a job for each variant. Unless variants are named, `copy` gets one too."""
    request, jobs = resolve_request(selectors, all_cases=False, variants=list(variants) or None), []

    for case in request.cases:
        if not case.bytes_moved:
            raise UsageError(f"{case.name} does no work that counters could show.")
        family_of(case).problem(case, seed).input_sha256()  # raises if an input is unusable
        jobs += [
            CaseJob(list(selectors), case.name, each.name, seed)
            for each in select_variants(case, variants, peers)
            if each.name != EMPTY_FLOOR
            and (not variants or each.name in variants or each.role == "peer")
        ]
    if not jobs:
        raise UsageError("`empty` does no work that counters could show.")
    return jobs


def titles_of(job: CaseJob | UserJob) -> tuple[str, str]:
    """Return the job's stage and its variant."""
    if isinstance(job, CaseJob):
        return job.case, job.variant
    target = Target.parse(job.target)
    return target.file.name, target.name
