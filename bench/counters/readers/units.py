"""Nsight Compute's units, which are decimal and change from launch to launch, as base units."""

from functools import lru_cache

_PREFIXES = {"": 0, "K": 3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15}
# A unit's base, and the power of ten that takes it there.
_SCALED = {
    f"{prefix}{spelling}": (base, power)
    for prefix, power in _PREFIXES.items()
    for base, spellings in {"byte": ("byte", "bytes", "B"), "hz": ("hz", "Hz")}.items()
    for spelling in spellings
}
_NANOSECONDS = {
    f"{prefix}{spelling}": power
    for prefix, power in {"n": 0, "u": 3, "µ": 3, "μ": 3, "m": 6, "": 9}.items()
    for spelling in ("s", "second")
}
_COUNTED = ("cycle", "inst", "warp", "block", "thread", "register", "sector", "request", "sample")
_PART = "|".join([*_SCALED, *_NANOSECONDS, *_COUNTED, "cluster", "branches", "pass", "SM", "%"])
UNIT_PATTERN = f"(?:{_PART}|1(?=/))(?:/\\w+)?"


@lru_cache(maxsize=1024)
def base_unit(unit: str) -> tuple[str, int]:
    """Times become ns, sizes byte, and rates per second. Others stay as they are."""
    above, is_rate, below = unit.strip().partition("/")
    if above in _NANOSECONDS and not is_rate:
        return "ns", _NANOSECONDS[above]
    base, power = _SCALED.get(above, (above, 0))
    if below not in _NANOSECONDS:
        return f"{base}{is_rate}{below}", power
    return "hz" if base == "cycle" else f"{base}/s", power + 9 - _NANOSECONDS[below]
