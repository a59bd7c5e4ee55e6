"""A case of a real model, from a table of a case file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bench.errors import UsageError
from bench.families.decode.cases import DecodeCase
from bench.families.decode.model_config import read_shape
from bench.families.decode.model_files import config_path, naming

# The host runs all of them through the model, to fill the cache.
MAX_TOKENS = 32_768
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    family: str
    model: Annotated[str, msgspec.Meta(min_length=1)]
    tokens: Annotated[tuple[int, ...], msgspec.Meta(min_length=1, max_length=MAX_TOKENS)]


def case_from_entry(table: Mapping[str, Any], folder: Path) -> DecodeCase:
    entry = msgspec.convert(table, _Entry)
    model = _located(entry, folder)
    with naming(model):
        shape = read_shape(config_path(model))
    if outside := [token for token in entry.tokens if not 0 <= token < shape.vocabulary]:
        raise UsageError(
            f"the `tokens` of case {entry.name} include {outside[0]}, and its model's `vocab_size` "
            f"allows 0 to {shape.vocabulary - 1}."
        )
    return DecodeCase(entry.name, shape, len(entry.tokens) - 1, model, entry.tokens)


def _located(entry: _Entry, folder: Path) -> Path | str:
    # Unlike Path's method, this function does not raise if there is no such user.
    path = folder / os.path.expanduser(entry.model)  # noqa: PTH111
    if path.is_dir():
        return path.resolve()
    if _HUB_NAME.fullmatch(entry.model) and not path.exists():
        return entry.model
    raise UsageError(
        f"the `model` of case {entry.name} must be a folder, or a name on the Hugging Face hub "
        f"such as OWNER/MODEL. {path} is no folder."
    )
