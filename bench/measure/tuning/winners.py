"""The tuner's winners, kept for each GPU, kernel source, shape and variant."""

from contextlib import suppress
from pathlib import Path

import msgspec

from bench.devices.base import Device
from bench.devices.build_cache import short_hash, write_to_cache
from bench.families.softmax.layout import Layout
from bench.families.softmax.variants import Variant
from bench.paths import cache_folder
from bench.records.summary import ChosenConfig, Config


def choose_config(variant: Variant, layout: Layout, device: Device) -> ChosenConfig | None:
    """The winner, or the default if there is none or its file is damaged."""
    if variant.configs is None:
        return None
    configs = variant.configs(layout, device)
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        winner = msgspec.json.decode(_path(variant, layout, device).read_bytes(), type=Config)
        if winner in configs:
            return ChosenConfig("tuned", winner)
    return ChosenConfig("default", configs[0])


def save_winner(variant: Variant, layout: Layout, device: Device, winner: Config) -> None:
    write_to_cache(_path(variant, layout, device), msgspec.json.encode(winner))


def _path(variant: Variant, layout: Layout, device: Device) -> Path:
    found = device.environment()
    key = repr((found.gpu, found.sms, found.kernel_sha256, layout.sha256))
    name = f"{short_hash(key.encode())}-{variant.name}.json"
    return cache_folder() / "winners" / name
