"""What a decode case is, and how its name spells it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from bench.errors import UsageError, unknown
from bench.families.decode.shapes import SHAPES, SIZES, ModelShape
from bench.families.sizes import ceil_div

MAX_POSITION = 131_071
DECODE_FORM = f"decode-{{{','.join(SHAPES)}}}-POSITION"
_NAME = re.compile("decode-([a-z0-9]+)-(0|[1-9][0-9]{0,30})")
# PyTorch's attention would copy a mask whose length is no multiple of this.
_CAPACITY_STEP = 16


@dataclass(frozen=True)
class DecodeCase:
    family: ClassVar[Literal["decode"]] = "decode"
    name: str
    shape: ModelShape
    # Of the token that is decoded, counting from 0. The cache holds this many earlier tokens.
    position: int
    # A real model's folder, or its name on the hub. Without one, the weights come from the seed.
    model: Path | str | None = None
    # The step decodes the last of them. Without any, the token and the cache come from the seed.
    tokens: tuple[int, ...] = ()

    @property
    def bytes_moved(self) -> int:
        return self.shape.step_bytes(self.position)

    @property
    def sizes(self) -> dict[str, int]:
        """All that its work depends on, as a run records it."""
        of_model = {name: int(getattr(self.shape, name)) for name in SIZES}
        return of_model | {"position": self.position}

    @property
    def cache_capacity(self) -> int:
        """The cache has room for a later position, which the second check decodes."""
        return _CAPACITY_STEP * ceil_div(self.position + 2, _CAPACITY_STEP)


def case_from_sizes(sizes: Mapping[str, int]) -> DecodeCase | None:
    """Return as much of a case as a run records, or None if a size is missing."""
    if not sizes.keys() >= {*SIZES, "position"}:
        return None
    fields: dict[str, Any] = {name: sizes[name] for name in SIZES}
    return DecodeCase("", ModelShape(**fields), sizes["position"])


def case_from_name(name: str) -> DecodeCase | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    model, position = match[1], int(match[2])
    if model not in SHAPES:
        raise unknown("model", model, SHAPES, f"A decode case is named {DECODE_FORM}.")
    if position > MAX_POSITION:
        raise UsageError(f"There is no case {name}: a position is at most {MAX_POSITION:,}.")
    return DecodeCase(name, SHAPES[model], position)
