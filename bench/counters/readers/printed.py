"""A launch as Nsight Compute printed it, before any number is read."""

from dataclasses import dataclass, field

from bench.counters.record import Rule

# A metric's name or label, its unit, and its value.
Row = tuple[str, str, str]


class UnreadableError(Exception):
    """Its message continues a sentence that starts with the file's name."""


@dataclass(slots=True)
class PrintedLaunch:
    name: str
    id: str | None = None
    device: str | None = None
    grid: str | None = None
    block: str | None = None
    invocations: str = "1"
    rows: list[Row] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
