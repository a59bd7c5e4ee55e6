"""Which rounds ran while the GPU's clocks were held down."""

from collections.abc import Callable

# A query takes time from the rounds, and the driver's reading is no fresher than this.
_READING_LASTS_NS = 10_000_000


class ThrottleWatch:
    """A round is flagged if the reading before it or the one after it shows a reason."""

    def __init__(self, read: Callable[[], list[str]], now_ns: Callable[[], int]) -> None:
        self._read, self._now_ns = read, now_ns
        self._reasons, self._read_at = read(), now_ns()
        self._rounds_done = 0
        self._since_reading: set[int] = set()
        self._flagged: dict[str, set[int]] = {}

    def after_round(self) -> None:
        self.after_samples_of(self._rounds_done)
        self._rounds_done += 1

    def after_samples_of(self, round_number: int) -> None:
        """Record that this round was sampled since the last throttle reading."""
        self._since_reading.add(round_number)
        if self._now_ns() - self._read_at >= _READING_LASTS_NS:
            self._settle()

    def flagged(self) -> dict[str, list[int]]:
        self._settle()
        return {reason: sorted(rounds) for reason, rounds in self._flagged.items() if rounds}

    def _settle(self) -> None:
        before, self._reasons, self._read_at = self._reasons, self._read(), self._now_ns()
        for reason in dict.fromkeys([*before, *self._reasons]):
            self._flagged.setdefault(reason, set()).update(self._since_reading)
        self._since_reading.clear()
