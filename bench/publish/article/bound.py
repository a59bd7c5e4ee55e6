"""The bound values of an article: which are right, and the article with the rest rewritten."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bench.errors import UsageError
from bench.paths import RESULTS
from bench.publish.article.judging import BoundValue, judge, meaning
from bench.publish.article.measurements import KNOWN_METRICS, SYNTAX, Binding, Measurements
from bench.publish.article.numerals import Conventions
from bench.publish.article.scan import Article, Comment, Value
from bench.records.saved_files import REFERENCE, SavedFiles
from bench.records.saved_run import SavedRun
from bench.records.verification import ArticleValue
from bench.text import spliced

_CASE = re.compile(r"(.+:)?(row|dag|chain)-\d.*")
_VARIANT = re.compile(r".*_(graph|stream)\b.*")
_WORD = re.compile(r"\w(?:[\w:/.-]*\w)?")


class CitedRuns:
    """A run, and those beside it that bindings name."""

    def __init__(self, main: SavedFiles) -> None:
        self.main = main
        self.opened: dict[str | None, tuple[SavedRun, Measurements]] = {}
        if isinstance(main, SavedRun):
            self.opened[None] = main, Measurements(main.summary)

    @property
    def all(self) -> list[SavedFiles]:
        return [self.main, *(run for name, (run, _) in self.opened.items() if name is not None)]

    def key(self, name: str | None) -> str | None:
        return None if name == self.main.name else name

    def value(self, binding: Binding) -> float:
        key = self.key(binding.run)
        if key is not None and key not in self.opened:
            run = SavedRun(self._path(key))
            self.opened[key] = run, Measurements(run.summary)
        if key not in self.opened:
            raise UsageError(f"{self.main.name} holds counters, which cannot be bound.")
        return self.opened[key][1].value(binding)

    def _path(self, name: str) -> Path:
        parent = self.main.location.parent
        if re.fullmatch(r"[^\W_][\w.-]{0,99}", name):
            for path in (parent / name, parent / f"{name}.json"):
                if path.exists():
                    return path
        if name == REFERENCE:
            return RESULTS / REFERENCE
        raise UsageError(f"There is no run named '{name}' beside {self.main.name}.")


class BoundValues:
    def __init__(self, article: Article, runs: CitedRuns) -> None:
        self.article = article
        self._runs = runs
        self.comments = [each for each in article.comments if self._is_binding(each)]
        in_code = filter(self._is_binding, article.comments_in_code)
        self.lines_in_code = sorted({each.line for each in in_code})
        self.usual = Conventions.of([each.value.number for each in self.comments if each.value])
        # By line: bindings that name nothing, or whose number cannot be read.
        self.unusable: list[tuple[int, str]] = []
        self.values: list[BoundValue] = []
        for comment in self.comments:
            try:
                self.values.append(self._bind(comment))
            except UsageError as error:
                self.unusable.append((comment.line, str(error)))

    @property
    def rewritable(self) -> list[BoundValue]:
        return [each for each in self.values if each.correction]

    @cached_property
    def unbound(self) -> list[Value]:
        taken = {comment.value.start for comment in self.comments if comment.value}
        return [each for each in self.article.measures if each.start not in taken]

    def records(self) -> Iterator[ArticleValue]:
        for each in self.values:
            binding, claim = each.binding, each.claim
            yield ArticleValue(
                *(binding.case, binding.variant, binding.metric),
                median=self._runs.value(replace(binding, stat="median")),
                printed=each.value.number,
                stat=binding.stat,
                unit=claim.printed.unit,
                run=self._runs.key(binding.run),
                line=each.value.line,
                form=claim.form,
                inverse=claim.inverse,
                hedge=claim.hedge,
                meaning=meaning(binding, self._runs.value(binding)) if binding.is_pair else None,
            )

    def faults(self) -> Iterator[str]:
        false = [(each.value.line, each.fault) for each in self.values if each.fault]
        for line, fault in sorted([*self.unusable, *false], key=lambda found: found[0]):
            yield f"{self.article.path.name}, line {line}: {fault}"
        if not self.comments:
            name = self.article.path.name
            yield f"Nothing in {name} was checked. Follow each value with {SYNTAX}."

    def rewritten(self) -> bytes:
        edits = (
            (each.value.start, each.value.end, each.correction.number)
            for each in self.values
            if each.correction
        )
        return spliced(self.article.text, edits).encode()

    def _is_binding(self, comment: Comment) -> bool:
        """A mistyped binding must fail and not pass unseen, yet other comments are no bindings."""
        words, main = _WORD.findall(" ".join(comment.words).lower()), self._runs.main
        cases = main.summary.cases if isinstance(main, SavedRun) else {}

        def signs(some: list[str]) -> int:
            return (
                any(_CASE.fullmatch(word) or word.rpartition(":")[2] in cases for word in some)
                + any(_VARIANT.fullmatch(word) for word in some)
                + any(word in KNOWN_METRICS or word.endswith("_us") for word in some)
            )

        if comment.value:
            return signs(words) >= (1 if len(comment.words) <= 4 else 2)
        return any(signs(words[at : at + 3]) >= 2 for at in range(len(words)))

    def _bind(self, comment: Comment) -> BoundValue:
        if not comment.is_well_formed:
            raise UsageError("The comment should open with <!-- and close with -->, in hyphens.")
        binding, value = Binding.parse(comment.words), comment.value
        self._runs.value(binding)
        if value is None:
            raise UsageError(f"No number stands right before the comment for {binding}.")
        return judge(value, binding, self.usual, self._runs.value)
