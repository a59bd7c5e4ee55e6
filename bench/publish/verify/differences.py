"""Compares two JSON documents key by key."""

from collections.abc import Iterator
from math import isclose
from typing import NamedTuple

from msgspec import Struct, to_builtins

from bench.model.modes import Mode

# Earlier releases wrote these, and nothing follows from them.
_RETIRED_KEYS = {(Mode, "iterations")}
# Room for another NumPy's last bits, and no more.
RELATIVE_ERROR = 1e-12
_Keys = tuple[str, ...]


class Difference(NamedTuple):
    keys: _Keys
    what: str

    def __str__(self) -> str:
        return f"{' > '.join(self.keys)} {self.what}"


def differences(stored: object, right: object) -> Iterator[Difference]:
    return _between(to_builtins(stored), to_builtins(right), ())


def unknown_keys(written: object, read: object, keys: _Keys = ()) -> Iterator[Difference]:
    """The keys of a file's JSON that were passed over when it was read into its schema."""
    if isinstance(written, dict):
        for key, value in written.items():
            if isinstance(read, dict) and key in read:
                yield from unknown_keys(value, read[key], (*keys, key))
            elif isinstance(read, Struct) and key in read.__struct_fields__:
                yield from unknown_keys(value, getattr(read, key), (*keys, key))
            elif (type(read), key) not in _RETIRED_KEYS:
                yield Difference((*keys, ascii(key[:60])), "is no key that this release knows")
    elif isinstance(written, list) and isinstance(read, list | tuple):
        for at, pair in enumerate(zip(written, read, strict=False)):
            yield from unknown_keys(*pair, (*keys, str(at)))


def _between(stored: object, right: object, keys: _Keys) -> Iterator[Difference]:
    if stored == right:
        return
    if isinstance(stored, dict) and isinstance(right, dict):
        for key in stored | right:
            if key not in stored:
                yield Difference((*keys, key), "is missing")
            elif key not in right:
                yield Difference((*keys, key), "should not be there")
            else:
                yield from _between(stored[key], right[key], (*keys, key))
    elif isinstance(stored, list) and isinstance(right, list):
        if len(stored) != len(right):
            yield Difference(keys, f"has a length of {len(stored):,}, not {len(right):,}")
        else:
            for at, pair in enumerate(zip(stored, right, strict=True)):
                yield from _between(*pair, (*keys, str(at)))
    elif isinstance(stored, float) and isinstance(right, float):
        if not isclose(stored, right, rel_tol=RELATIVE_ERROR):
            yield Difference(keys, f"is {stored:.13g}, not {right:.13g}")
    elif stored is None:
        yield Difference(keys, "is missing")
    elif right is None:
        yield Difference(keys, "should not be there")
    else:
        yield Difference(keys, f"is {stored}, not {right}")
