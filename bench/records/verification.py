"""The record that `verify` saves. It has the study's keys, and is itself a valid summary."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bench.records.summary import Summary

Statistic = Literal["p10", "median", "p90"]
# The name of the check of an article.
BOUND_VALUES = "bound values"


class Check(Struct):
    """One kind of evidence."""

    name: str
    run: str | None = None
    # What held, in words.
    verified: list[str] = []
    faults: list[str] = []
    not_checked: list[str] = []
    # Why the conclusion cannot be "Verified." even without a fault, as when a run is unfinished.
    shortfalls: list[str] = []
    # What the conclusion must mention although the figures follow from the evidence.
    warnings: list[str] = []


# What an article's number stands for: the value itself; a factor above 1, as in "2x faster"; by how
# much one side exceeds the other, or falls short of it; or how far apart the two are.
ClaimForm = Literal["plain", "times", "more", "less", "apart"]
Hedge = Literal["about", "just under", "just over", "more than", "at least", "less than", "at most"]


class ArticleValue(Struct, omit_defaults=True):
    case: str
    variant: str
    metric: str
    median: float
    # The number alone. It shows `stat`, in `unit`.
    printed: Annotated[str, Meta(max_length=100)]
    stat: Statistic = "median"
    unit: str | None = None
    # Null for the run that the record is about.
    run: str | None = None
    line: int | None = None
    form: ClaimForm = "plain"
    # For the variants A/B, the number sets B against A, and not A against B.
    inverse: bool = False
    hedge: Hedge | None = None
    # Of two variants, what the binding says in words.
    meaning: str | None = None


class UnboundValue(Struct):
    line: int
    printed: str
    # Bindings that would fit, the likeliest first, and how many fit in all.
    candidates: list[str]
    candidate_count: int


class HashCounts(Struct):
    verified_files: int
    remote_only_files: int


class Source(Struct):
    url: str
    accessed: str | None = None


class FusedResources(Struct):
    kind: str
    kernel: str
    registers: int
    local_bytes: int
    static_shared_bytes: int
    active_blocks_per_sm: int


class Verification(Summary, kw_only=True):
    checked_at: str | None = None
    article_sha256: str | None = None
    article_words: int | None = None
    hash_verification: HashCounts | None = None
    article_values: list[ArticleValue] | None = None
    sources: list[Source] | None = None
    row_fused_resources: FusedResources | None = None
    balanced_ragged_counts_match: bool | None = None
    ragged_group_elements: int | None = None
    verification_scope: str | None = None
    figure_output_hashes_verified: int | None = None

    # Whether there is no fault; and whether, beyond that, a whole run was recomputed.
    passed: bool | None = None
    verified: bool | None = None
    conclusion: str | None = None
    checks: list[Check] | None = None
    kernels_changed: bool | None = None
    unbound_values: list[UnboundValue] | None = None

    @property
    def faults(self) -> list[str]:
        return [fault for check in self.checks or [] for fault in check.faults]

    @property
    def shortfalls(self) -> list[str]:
        return [line for check in self.checks or [] for line in check.shortfalls]

    @property
    def warnings(self) -> list[str]:
        return [line for check in self.checks or [] for line in check.warnings]

    def add(self, checks: list[Check]) -> None:
        self.checks = [*(self.checks or []), *checks]
        self.passed = not self.faults
        self.verified = self.passed and not self.shortfalls
        if self.faults:
            count = len(self.faults)
            failure = f"Verification failed, with {count:,} fault{'s' if count > 1 else ''}."
            outcome = [failure, *self.shortfalls]
        elif self.article_sha256:
            # "Verified." would seem to be said of the sentences, which nothing has read.
            count = len(self.article_values or [])
            match = "value matches" if count == 1 else "values match"
            outcome = [*self.shortfalls, f"{count:,} {match} the run."]
        elif self.shortfalls:
            outcome = [*self.shortfalls, "No fault was found in what could be checked."]
        else:
            outcome = ["Verified."]
        self.conclusion = " ".join([*outcome, *self.warnings])
        held = [
            f"{c.name}: {'; '.join(c.verified)}."
            for c in self.checks
            if c.verified and not c.faults
        ]
        left = [line for check in self.checks for line in check.not_checked]
        self.verification_scope = " ".join(
            [self.conclusion, "Checked.", *held, "Not checked.", *left]
        )
