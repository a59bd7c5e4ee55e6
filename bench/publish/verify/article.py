"""Checks printed values: those that an article binds, and those that a summary carries."""

import re
from dataclasses import replace
from math import isclose

from bench.errors import UsageError
from bench.formatting import counted, listed
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.claim import Claim
from bench.publish.article.measurements import Binding
from bench.publish.article.numerals import WRITTEN, Conventions
from bench.publish.article.printed import Printed
from bench.publish.article.unbound import unbound_values
from bench.records.files import hash_bytes
from bench.records.verification import BOUND_VALUES, ArticleValue, Check, Source, Verification


def verify_article(record: Verification, bound: BoundValues, runs: CitedRuns) -> None:
    article = bound.article
    record.article_sha256, record.article_words = hash_bytes(article.data), article.words
    record.article_values = list(bound.records())
    links = article.links
    record.sources = [Source(url) for url in links if url.startswith(("http://", "https://"))]
    record.unbound_values = list(unbound_values(bound, runs))
    check = Check(BOUND_VALUES, verified=[f"{counted(len(bound.values), 'value')} as measured"])
    check.not_checked.append(
        f"What the sentences of {article.path.name} say. `--details` puts each ratio in words."
    )
    check.faults += bound.faults()
    if bound.lines_in_code:
        lines = listed(map(str, bound.lines_in_code))
        check.not_checked.append(f"Bindings in code, which count as examples: line {lines}.")
    record.add([check])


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
