"""The printed values that a summary carries, as the study's record does."""

import re
from dataclasses import replace
from math import isclose

from bench.errors import UsageError
from bench.formatting import counted
from bench.publish.article.bound import CitedRuns
from bench.publish.article.claim import Claim
from bench.publish.article.measurements import Binding
from bench.publish.article.numerals import WRITTEN, Conventions
from bench.publish.article.printed import Printed
from bench.records.verification import ArticleValue, Check


def check_stored_values(runs: CitedRuns, values: list[ArticleValue]) -> Check:
    check = Check("article values", runs.main.name)
    own = [value for value in values if value.run is None]
    numbers = [value.printed for value in values if re.fullmatch(WRITTEN, value.printed)]
    usual = Conventions.of(numbers)
    for value in own:
        binding = Binding(value.case, value.variant, value.metric, value.stat)
        try:
            _check(runs, binding, value, usual)
        except UsageError as fault:
            check.faults.append(f"{runs.main.summary_name}, article value {binding}: {fault}")
    if own:
        check.verified.append(f"{counted(len(own), 'stored value')} matching the run")
    if others := len(values) - len(own):
        check.not_checked.append(f"{counted(others, 'stored article value')} from other runs.")
    return check


def _check(runs: CitedRuns, binding: Binding, value: ArticleValue, usual: Conventions) -> None:
    median = runs.value(replace(binding, stat="median"))
    if not isclose(value.median, median, rel_tol=1e-12):
        raise UsageError(f"its median is {value.median}, not {median}.")
    if not re.fullmatch(WRITTEN, value.printed):
        raise UsageError(f"'{value.printed}' is not a number.")
    claim = Claim(Printed(value.printed, value.unit, usual), value.form, value.inverse, value.hedge)
    measured = claim.measure(binding, runs.value)
    if not claim.holds(measured):
        raise UsageError(f"{claim.mismatch(measured)}.")
