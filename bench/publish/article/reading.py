"""The reading of a bound number: its claim, and the words that the claim was taken from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from bench.errors import UsageError
from bench.publish.article.claim import Claim
from bench.publish.article.directions import LINKING_WORD, Direction
from bench.publish.article.printed import Printed
from bench.publish.article.sentence import Sentence
from bench.publish.article.stated_units import stated_in
from bench.publish.article.subject import Subject
from bench.publish.article.tables import units_in
from bench.publish.article.units import Kind, unit_named

ENDS_IN_BY = re.compile(r"(?i)\bby(?: only| just| up to| a factor of)? \Z")
_UNKNOWN_WORD = re.compile(rf"(?i)(?: ?|-)(?!{LINKING_WORD})(\w[\w/-]*)")


@dataclass(frozen=True)
class Reading:
    claim: Claim
    sentence: Sentence
    # The part of the sentence that the number is in, without its sign and its hedge.
    clause: Sentence
    sign: Literal["+", "-"] | None
    # The number shows what it is, by a unit of its own or by words such as "a factor of".
    is_marked: bool
    direction: Direction | None = None
    subject: Subject | None = None
    # Words elsewhere in the clause that call the subject faster or slower.
    verdicts: tuple[Direction, ...] = ()
    # Where the unit is stated, if that is neither beside the number nor in its table.
    unit_line: int | None = None

    @property
    def printed(self) -> Printed:
        return self.claim.printed

    def with_unit(
        self, labels: Sequence[str], stated: list[dict[str, int]], kinds: tuple[Kind, ...]
    ) -> Self:
        """Takes the unit from the table's labels, or else from the nearest text that states one."""
        unit = self._only([each for each in units_in(labels) if unit_named(each).kind in kinds])
        if unit is None and kinds != ("ratio",):
            # A label such as "GB/s" over a time is kept, so that the claim is refused for it.
            unit = next((each for label in labels for each in stated_in(label)), None)
        line = None
        for scope in [] if unit else stated:
            if unit := self._only([each for each in scope if unit_named(each).kind == kinds[0]]):
                line = scope[unit]
                break
        claim = replace(self.claim, printed=replace(self.printed, unit=unit))
        return replace(self, claim=claim, unit_line=line)

    def refuse_unknown_word(self, after: str, advice: str) -> None:
        if match := _UNKNOWN_WORD.match(after):
            raise UsageError(
                f"'{match[1]}' after {self.printed} is no known unit or direction. {advice}, or "
                "set the number off with a comma or brackets."
            )

    def _only(self, units: list[str]) -> str | None:
        distinct = list({unit_named(each): each for each in units}.values())
        if len(distinct) > 1:
            raise UsageError(
                f"The text around {self.printed} names two units, {distinct[0]} and "
                f"{distinct[1]}. Put the unit right after it, or alone in its column's header."
            )
        return next(iter(distinct), None)
