"""The tuner's winners, kept for each GPU, kernel source, shape and variant."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from bench.devices.base import Device
from bench.devices.build_cache import writing_cache
from bench.paths import cache_folder
from bench.records.summary import ChosenConfig, Config
from bench.workloads.layout import Layout
from bench.workloads.variants import Variant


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
    path = _path(variant, layout, device)
    with writing_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(msgspec.json.encode(winner))
            Path(scratch, path.name).replace(path)


def _path(variant: Variant, layout: Layout, device: Device) -> Path:
    found = device.environment()
    key = repr((found.gpu, found.sms, found.kernel_sha256, layout.sha256))
    name = f"{hashlib.sha256(key.encode()).hexdigest()[:24]}-{variant.name}.json"
    return cache_folder() / "winners" / name
