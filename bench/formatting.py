"""How figures are printed."""

from collections.abc import Iterable

from bench.model.variant import Config
from bench.records.summary import Ratio

MISSING = "-"


def microseconds(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.2f}" if value < 1000 else f"{value:,.0f}"


def factor(value: float) -> str:
    if value >= 50:
        return f"{value:,.0f}x"
    if value >= 10:
        return f"{value:.1f}x"
    return f"{value:.2f}x" if value >= 0.1 else f"{value:.2g}x"


def judged(ratio: Ratio | None) -> str:
    """Return the factor, followed by the verdict."""
    if ratio is None:
        return MISSING
    verdict = "?" if ratio.verdict == "undecided" else ratio.verdict or ""
    times = 1 / ratio.median if verdict == "slower" else ratio.median
    return f"{factor(times)} {verdict}".rstrip()


def size(nbytes: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{nbytes} B"


def duration(nanoseconds: float) -> str:
    """To three digits."""
    rounded = float(f"{nanoseconds:.3g}")
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if rounded >= scale:
            value = rounded / scale
            return f"{value:,.{(value < 100) + (value < 10)}f} {unit}"
    return f"{rounded:.0f} ns" if rounded else "0"


def percent(share: float) -> str:
    """With a decimal near either end, and never 0% or 100% for what is not."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.{int(0 < share < 0.0995 or 0.99 < share < 1)}%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(names: Iterable[str], most: int = 6) -> str:
    known = list(names)
    shown = known if len(known) <= most + 1 else [*known[:most], f"{len(known) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def spelled(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())
