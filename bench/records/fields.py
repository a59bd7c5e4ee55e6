"""The types of the values in stored files, with the limits that a reader holds them to."""

import re
from typing import Annotated

from msgspec import Meta

# Safe as a file name, in a terminal and as a spreadsheet cell.
Name = Annotated[str, Meta(pattern=r"^[^\W_][\w.-]{0,59}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**50)]


def as_name(text: str) -> str:
    """Return the nearest `Name` that leaves room for the mode that follows it."""
    return re.sub(r"[^\w.-]+", "-", text).strip("_.-")[:50] or "work"
