"""A GPU's clocks, throttling and other users. NVML may refuse any query; that reading is null."""

from collections.abc import Callable
from typing import Any

import pynvml

from bench.records.summary import GpuState

# The bits of nvmlClocksEventReasons, but for "idle", which holds no work back.
_THROTTLE_REASONS = {
    0x002: "application clocks",
    0x004: "power cap",
    0x008: "hardware slowdown",
    0x010: "sync boost",
    0x020: "software thermal slowdown",
    0x040: "hardware thermal slowdown",
    0x080: "power brake",
    0x100: "display clocks",
}


def driver_version() -> str | None:
    version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
    return version


def gpu_state(bus_id: str) -> GpuState:
    processes = _read(bus_id, pynvml.nvmlDeviceGetComputeRunningProcesses)
    return GpuState(
        sm_clock_mhz=_read(bus_id, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=_read(bus_id, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        throttle_reasons=throttle_reasons(bus_id),
        # Process ids differ inside a container, so count. A list without even us tells nothing.
        other_processes=len(processes) - 1 if processes else None,
    )


def throttle_reasons(bus_id: str) -> list[str] | None:
    bits = _read(bus_id, pynvml.nvmlDeviceGetCurrentClocksEventReasons)
    return None if bits is None else [name for bit, name in _THROTTLE_REASONS.items() if bits & bit]


def _read(bus_id: str, query: Callable[..., Any], *arguments: int) -> Any:
    return _ask(lambda: query(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id), *arguments))


def _ask(query: Callable[[], Any]) -> Any:
    try:
        pynvml.nvmlInit()  # counted, and cheap after the first
        return query()
    except pynvml.NVMLError:
        return None
