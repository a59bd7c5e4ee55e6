"""What disturbed the GPU while it was measured: throttling, and other processes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from bench.formatting import counted, listed
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseTimings


@dataclass(frozen=True)
class Disturbance:
    """It covers one case or several. A count is None where the driver would not say."""

    rounds: int = 0
    throttled_rounds: int | None = None
    throttle_reasons: tuple[str, ...] = ()
    # The most that were seen at once.
    other_processes: int | None = None

    @classmethod
    def of(cls, *cases: CaseTimings) -> Self:
        states = [state for case in cases for state in (case.gpu_before, case.gpu_after) if state]
        reasons = {reason for state in states for reason in state.throttle_reasons or []}
        reasons |= {reason for case in cases for reason in case.throttled_rounds}
        throttled = sum(len(set().union(*case.throttled_rounds.values())) for case in cases)
        was_watched = throttled or any(state.throttle_reasons is not None for state in states)
        processes = (state.other_processes for state in states)
        return cls(
            sum(case.round_count for case in cases),
            throttled if was_watched else None,
            tuple(sorted(reasons)),
            max((count for count in processes if count is not None), default=None),
        )

    def throttling(self, where: str = "") -> str:
        if not self.throttle_reasons:
            return ""
        when = (
            f"in {self.throttled_rounds:,} of {counted(self.rounds, 'round')}, which are kept"
            if self.throttled_rounds
            else "just before or after the rounds"
        )
        return f"The GPU was throttled{where} {when}: {', '.join(self.throttle_reasons)}."

    def sharing(self, where: str = "") -> str:
        if not (count := self.other_processes):
            return ""
        who = "Another process was" if count == 1 else f"{count:,} other processes were"
        return f"{who} using the GPU{where}, so these times may be too long."

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, [self.throttling(), self.sharing()]))


def disturbances(run: SavedRun, cases: Iterable[str] | None = None) -> list[str]:
    """Return a sentence on throttling and one on other processes, with the cases that each hit."""
    timed = run.summary.timing_cases
    chosen = [case for case in dict.fromkeys(timed if cases is None else cases) if case in timed]
    sentences = []
    for describe in (Disturbance.throttling, Disturbance.sharing):
        if hit := [case for case in chosen if describe(Disturbance.of(timed[case]))]:
            together = Disturbance.of(*(timed[case] for case in hit))
            sentences.append(describe(together, f" during {listed(hit, 2)}"))
    return sentences
