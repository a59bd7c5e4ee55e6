"""What `diff` finds, as `diff --json` prints it."""

from msgspec import Struct

from bench.model.modes import Series
from bench.records.summary import Verdict

GATED, EVENT_INTERVAL = "gated_us", "event_interval_us"
CALL, LAUNCH = "host_single_us", "host_enqueue_us"
# One stream/graph ratio has differed by 18% between two machines on the same code.
HOST_THRESHOLD = 0.25
# A launch is the part of a call that differs most between hosts, and nothing steady dilutes it.
LAUNCH_THRESHOLD_FACTOR = 4


class Change(Struct):
    """One metric of one timing. `ratio` is new over old, so above 1 is slower."""

    case: str
    variant: str
    metric: str
    old_us: float
    new_us: float
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    threshold: float
    # Undecided, yet so much slower that it must not pass.
    suspect: bool

    @property
    def series(self) -> Series:
        return Series.parse(self.variant)

    @property
    def fails(self) -> bool:
        return self.verdict == "slower" or self.suspect

    @property
    def has_moved(self) -> bool:
        return self.fails or self.verdict == "faster"


class Difference(Struct):
    what: str
    old: str | None
    new: str | None


class Unmatched(Struct):
    """A whole case if it names no variants."""

    case: str
    variants: list[str]
    reason: str

    @property
    def series(self) -> list[Series]:
        return list(map(Series.parse, self.variants))


class Diff(Struct, kw_only=True):
    """A timing is one variant, in one mode, on one case."""

    old_run_id: str
    new_run_id: str
    passed: bool = False
    # The one metric that was asked for. Without one, both the GPU and the host are judged.
    metric: str | None
    threshold: float
    host_threshold: float | None
    # Of the GPU's time, or of `metric`.
    changes: list[Change] = []
    unrolled_changes: list[Change] = []
    host_changes: list[Change] = []
    # How many timings are slower by some metric, and how many others are suspect.
    regressions: int = 0
    suspects: int = 0
    # Variants that failed their checks in the new run, and callables whose outputs do not match.
    failures: list[str] = []
    # Cases that the new run was asked for and never finished.
    unfinished: list[str] = []
    # What the old run has, and the new one was asked for but did not deliver.
    lost: list[Unmatched] = []
    # Those of `unmatched` that left a case of both runs with nothing but its floors compared.
    incomparable: list[Unmatched] = []
    old_timings: int = 0
    not_compared: int = 0
    unmatched: list[Unmatched] = []
    # Timings of which only the host's time was compared.
    host_only: list[Unmatched] = []
    # Timings that have `unrolled_us` in the old run, and were compared without it.
    not_unrolled: list[Unmatched] = []
    changed_inputs: list[str] = []
    environment: list[Difference] = []
    # The conclusion repeats the warnings, and leaves the notes to the details.
    warnings: list[str] = []
    notes: list[str] = []

    @property
    def all_changes(self) -> list[Change]:
        return [*self.changes, *self.unrolled_changes, *self.host_changes]


def timings_in(changes: list[Change]) -> set[tuple[str, Series]]:
    return {(change.case, change.series) for change in changes}
