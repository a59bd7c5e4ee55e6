"""The tuner's winners, kept for each GPU, shape and variant for as long as their source stays."""

from contextlib import suppress
from pathlib import Path

import msgspec

from bench.contract.problem import Problem
from bench.devices.base import Device
from bench.devices.build_cache import short_hash, write_to_cache
from bench.devices.sources import sources_of
from bench.errors import UnsupportedError
from bench.model.variant import Config, Variant
from bench.paths import cache_folder
from bench.records.summary import ChosenConfig, Source


class _Winner(msgspec.Struct):
    config: Config
    # Its own and those of the default that it beat. If either changes, so may the outcome.
    sources: list[Source]


def choose_config(variant: Variant, problem: Problem, device: Device) -> ChosenConfig | None:
    """Return the winner, or the default if there is none or its file is damaged or outdated."""
    if variant.configs is None:
        return None
    configs = variant.configs(problem, device)
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, UnsupportedError):
        kept = msgspec.json.decode(_path(variant, problem, device).read_bytes(), type=_Winner)
        if kept.config in configs and kept == _winner(variant, problem, device, kept.config):
            return ChosenConfig("tuned", kept.config)
    return ChosenConfig("default", configs[0])


def save_winner(variant: Variant, problem: Problem, device: Device, config: Config) -> None:
    winner = _winner(variant, problem, device, config)
    write_to_cache(_path(variant, problem, device), msgspec.json.encode(winner))


def _winner(variant: Variant, problem: Problem, device: Device, config: Config) -> _Winner:
    plans = (variant.plan(problem, device, each) for each in (config, None))
    return _Winner(config, [each for plan in plans for each in sources_of(plan, device.kernels)])


def _path(variant: Variant, problem: Problem, device: Device) -> Path:
    found = device.environment()
    key = repr((found.gpu, found.sms, problem.sha256))
    return cache_folder() / "winners" / f"{short_hash(key.encode())}-{variant.name}.json"
