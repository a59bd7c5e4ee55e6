"""The advice of Nsight Compute's own rules, with the speed-ups that it estimates."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from bench.counters.record import Rule
from bench.redaction import without_folders

# Rules of the type INF only describe.
ADVISING = ("OPT", "WRN")
_LONGEST = 3000
_START = re.compile(rf"(?<!\S)(?:{'|'.join(ADVISING)})\s+(?=[A-Z])")
_END = re.compile(r"\n[ \t]*\n|\n==|--- *--|(?<!\S)(?:OPT|WRN|INF|ERR)\s+[A-Z]")
_ESTIMATE = re.compile(r"Est(?:\.|imated) (Local )?Speedup: (\S+?) ?%\s*")
_PERCENT = re.compile(r"\d{1,3}(?:[.,]\d+)?")
_SENTENCE_END = re.compile(r"(?<=[a-z)%\d])\.(?= ?[A-Z][a-z ])")
_GENERAL = re.compile(
    r"is defined as|in a wave depends|is not impacted|are executed in warps|The ratio of peak"
)
_FIGURE = re.compile(r" \(?\d")
# This is about what was collected, and not about the kernel.
_LACKS_A_METRIC = re.compile(r"metric \S+ could not be found")


@lru_cache(maxsize=4096)
def rule_from(text: str, speedup: str, is_local: bool) -> Rule | None:
    if not text.strip() or _LACKS_A_METRIC.search(text):
        return None
    # A percentage is under a thousand, so its only mark is the decimal one.
    percent = float(speedup.replace(",", ".")) if _PERCENT.fullmatch(speedup.strip()) else None
    return Rule(without_folders(" ".join(text[:_LONGEST].split())), percent, is_local)


def rules_in(section: str) -> Iterator[Rule]:
    """Yield the rules in one section of text output."""
    if not any(kind in section for kind in ADVISING):
        return
    for start in _START.finditer(section):
        text = section[start.end() : start.end() + _LONGEST]
        text = _END.split(text, maxsplit=1)[0]
        # Where the lines are still indented, one that is not is a program's own output.
        if "\n " in text:
            text = re.split(r"\n(?=\S)", text, maxsplit=1)[0]
        estimate = _ESTIMATE.match(text)
        is_local, speedup = (bool(estimate[1]), estimate[2]) if estimate else (False, "")
        if rule := rule_from(text[estimate.end() if estimate else 0 :], speedup, is_local):
            yield rule


def ranked(rules: Iterable[Rule]) -> list[Rule]:
    """A local estimate is of one part of the GPU, and says less than one of the whole kernel."""
    return sorted(
        rules,
        key=lambda rule: (
            rule.speedup_percent is None,
            rule.is_local,
            -(rule.speedup_percent or 0),
        ),
    )


def headline(rule: Rule) -> str:
    """Return the first sentence about the kernel, and if it has no number the first that has."""
    sentences = _SENTENCE_END.split(rule.text.rstrip("."))
    first, *rest = [each.strip() for each in sentences if not _GENERAL.search(each)] or sentences
    with_figure = [each for each in (first, *rest) if _FIGURE.search(each)][:1]
    return ". ".join(dict.fromkeys([first, *with_figure])) + "."
