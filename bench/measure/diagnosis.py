"""Finds out what this machine can run by running a small case on each device."""

from collections.abc import Callable

from msgspec import Struct

from bench.devices.selection import INSTALL_CURE, has_nvidia_gpu, open_device
from bench.errors import BenchError, CheckError, MachineError
from bench.families.softmax.cases import Case
from bench.families.softmax.layout import Layout
from bench.families.softmax.variants import BY_NAME
from bench.measure.case_run import run_case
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
    emulator = _examine("emulator", lambda: _try_variant("cpu", "tuned"))
    compiler = _examine("NVRTC", _try_nvrtc)
    gpu = _examine("GPU", lambda: _try_variant("0", "tuned"))
    parts = [emulator, compiler, gpu]
    if gpu.works:
        parts.append(_examine("cuDNN", lambda: _try_variant("0", "cudnn")))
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
        raise MachineError(f"Not installed; a GPU and the tests need it. {INSTALL_CURE}") from error


def _try_variant(choice: str, variant: str) -> str:
    device = open_device(choice)
    layout = Layout(Case("doctor", "row", rows=7, lengths=781), seed=0)
    record = run_case(layout, [BY_NAME[variant]], device, Settings(rounds=1)).record
    if variant not in record.passed:
        raise CheckError(f"{(record.skipped | record.failed)[variant]}.")
    found = device.environment()
    if variant in found.versions:
        return f"version {found.versions[variant]}"
    if found.gpu is None:
        return f"g++ {found.versions['g++']}"
    return f"{found.gpu}, compute capability {found.compute_capability}, driver {found.driver}"
