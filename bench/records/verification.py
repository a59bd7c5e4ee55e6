"""The record that `verify` saves. It has the study's keys, and is itself a valid summary."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from bench.records.summary import Summary

Statistic = Literal["p10", "median", "p90"]


class Check(Struct):
    """One kind of evidence."""

    name: str
    run: str | None = None
    # What held, in words.
    verified: list[str] = []
    faults: list[str] = []
    not_checked: list[str] = []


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

    passed: bool | None = None
    checks: list[Check] | None = None
    kernels_changed: bool | None = None
    unbound_values: list[UnboundValue] | None = None

    def without_folders(self, paths: Iterable[Path]) -> Self:
        """For passing on: its faults name these files without saying where the user keeps them."""
        folders = {str(path.parent.parent) for path in paths} - {".", "/"}

        def shortened(fault: str) -> str:
            for folder in sorted(folders, key=len, reverse=True):
                fault = fault.replace(f"{folder}{os.sep}", "")
            return fault

        checks = [
            replace(each, faults=[*map(shortened, each.faults)]) for each in self.checks or []
        ]
        return replace(self, checks=checks)

    def add(self, checks: list[Check]) -> None:
        self.checks = [*(self.checks or []), *checks]
        self.passed = not any(check.faults for check in self.checks)
        held = [
            f"{c.name}: {'; '.join(c.verified)}."
            for c in self.checks
            if c.verified and not c.faults
        ]
        left = [line for check in self.checks for line in check.not_checked]
        self.verification_scope = " ".join(["Verified.", *held, "Not checked.", *left])
