"""Finds out what this machine can run by running a small case on each device."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from bench.contract.family import Trial
from bench.contract.registry import families, named_case, select_variants
from bench.devices.selection import INSTALL_CURE, has_nvidia_gpu, open_device
from bench.errors import BenchError, CheckError, MachineError
from bench.measure.case_run import run_case
from bench.measure.suite import new_summary
from bench.records.summary import Settings


class Part(Struct):
    name: str
    works: bool
    detail: str


class Diagnosis(Struct):
    parts: list[Part]
    # Whether `run` works with its default device.
    can_run: bool
    conclusion: str


def diagnose() -> Diagnosis:
    trial = next(filter(None, (family.trial for family in families().values())))
    emulator = _examine("emulator", partial(_try_variant, "cpu", trial, trial.variant))
    compiler = _examine("NVRTC", _try_nvrtc)
    gpu = _examine("GPU", partial(_try_variant, "0", trial, trial.variant))
    parts = [emulator, compiler, gpu]
    if gpu.works:
        for library, variant in trial.libraries.items():
            parts.append(_examine(library, partial(_try_variant, "0", trial, variant)))
        return Diagnosis(parts, True, "`run` will check and time the kernels on GPU 0.")
    if has_nvidia_gpu():
        return Diagnosis(parts, False, "`run` cannot use this machine's GPU until that is mended.")
    if emulator.works:
        return Diagnosis(parts, True, "`run` will check the kernels on the emulator, untimed.")
    return Diagnosis(parts, False, "`run` has no device here. `list` and `show` work.")


def _examine(name: str, attempt: Callable[[], str]) -> Part:
    try:
        return Part(name, True, attempt())
    except BenchError as error:
        return Part(name, False, str(error))


def _try_nvrtc() -> str:
    try:
        from bench.devices.cuda.nvrtc import nvrtc_version

        return f"version {nvrtc_version()}"
    except (ImportError, RuntimeError) as error:
        raise MachineError(f"Not installed; every kernel needs it. {INSTALL_CURE}") from error


def _try_variant(choice: str, trial: Trial, variant: str) -> str:
    device, case = open_device(choice), named_case(trial.case)
    assert case  # its own family named it
    alone = [each for each in select_variants(case, [variant]) if each.name == variant]
    record = run_case(case, alone, device, Settings(rounds=1)).record
    if variant not in record.passed:
        raise CheckError(f"{(record.skipped | record.failed)[variant]}.")
    found = new_summary(device, Settings()).environment
    if variant in found.versions:
        return f"version {found.versions[variant]}"
    if found.gpu is None:
        return f"g++ {found.versions['g++']}"
    return f"{found.gpu}, compute capability {found.compute_capability}, driver {found.driver}"
