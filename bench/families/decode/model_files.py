"""Finds a real model's files, in a folder or on the Hugging Face hub."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from bench.errors import BenchError, MachineError, UsageError

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
# Of a sharded model: says which file holds each tensor.
INDEX_FILE = f"{WEIGHTS_FILE}.index.json"


def import_extra(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MachineError(
            f"A real model needs the package {package}. Install the extra models."
        ) from error


@contextmanager
def naming(model: Path | str) -> Iterator[None]:
    """Says which model a message is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"The model {model} cannot be used: {error}") from error


def config_path(model: Path | str) -> Path:
    if isinstance(model, Path):
        return model / CONFIG_FILE
    return _download("hf_hub_download", model, filename=CONFIG_FILE)


@cache
def weights_folder(model: Path | str) -> Path:
    """The hub is asked once, so that the weights that are hashed are those that are run."""
    if isinstance(model, Path):
        return model
    return _download("snapshot_download", model, allow_patterns=["model*.safetensors", INDEX_FILE])


def _download(function: str, name: str, **options: object) -> Path:
    hub, errors = import_extra("huggingface_hub"), import_extra("huggingface_hub.errors")
    try:
        return Path(getattr(hub, function)(name, **options))
    # The library lets through the errors of whichever HTTP client its version uses.
    except Exception as error:
        raise _explained(error, errors, name) from error


def _explained(error: Exception, errors: Any, name: str) -> BenchError:
    if isinstance(error, errors.GatedRepoError):
        return UsageError("it is gated. Accept its terms on the hub, and run `hf auth login`.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return UsageError("no folder has that name, and nor has a model that the hub shows you.")
    is_offline = isinstance(error, errors.LocalEntryNotFoundError)
    if isinstance(error, errors.EntryNotFoundError) and not is_offline:
        return UsageError(f"it has no {CONFIG_FILE}.")
    cause = str(error).strip().partition("\n")[0]
    return MachineError(
        f"{name} is no folder, and cannot be downloaded from the Hugging Face hub: {cause}"
    )
