"""What tuning a case found."""

from msgspec import Struct

from bench.model.variant import Config

WRONG_OUTPUT = "wrong output"
OUT_OF_TIME = "not built in time"


class Entry(Struct):
    variant: str
    config: Config
    # Graph-mode gated_us, or else why there is none.
    microseconds: float | None = None
    dropped: str | None = None
    # Timed again after the race, so that the figure is not the luckiest of many.
    afresh: bool = False


class Ranking(Struct):
    """One variant's configurations, and the libraries that do the same job."""

    variant: str
    entries: list[Entry]
    default: Config
    winner: Config | None = None


class CaseTuning(Struct):
    case: str
    rankings: list[Ranking]
    build_seconds: float
    race_seconds: float

    def variants_dropped(self, reason: str) -> list[str]:
        """Return the variants that lost a candidate for that reason."""
        entries = (entry for ranking in self.rankings for entry in ranking.entries)
        return sorted({entry.variant for entry in entries if entry.dropped == reason})
