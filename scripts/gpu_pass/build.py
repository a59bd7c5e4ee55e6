"""Compiles the default kernels of the cases given, on all cores, into the build cache."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bench.contract.registry import family_of, select_variants
from bench.devices.base import Device
from bench.devices.selection import open_device
from bench.errors import UnsupportedError
from bench.measure.case_files import select_cases
from bench.measure.planning import PlannedVariant, plan_variant, prebuild


def _planned(selectors: Sequence[str], device: Device) -> Iterator[PlannedVariant]:
    for case in select_cases(selectors):
        problem = family_of(case).problem(case, 0)
        for variant in select_variants(case):
            with suppress(UnsupportedError):
                yield plan_variant(variant, problem, device)


if __name__ == "__main__":
    gpu = open_device("0")
    prebuild(_planned(sys.argv[1:], gpu), gpu)
