"""Choosing a device, and what is said when the machine lacks something."""

import json
import sys
from types import SimpleNamespace

import pynvml
import pytest
from helpers import mentions, packed, run
from standin import DEVICE_ATTRIBUTES, Script, installed_driver

from bench.devices import selection
from bench.devices.cuda import nvml
from bench.devices.emulator.native import compiler_version, start_building
from bench.publish.cases.findings import warnings
from bench.records.summary import CaseTimings, GpuState

RUN = ("run", "--case", "row-1-8-balanced")


@pytest.fixture
def pretend_gpu(monkeypatch):
    def pretend(present):
        for module in ("bench.devices.selection", "bench.measure.diagnosis"):
            monkeypatch.setattr(f"{module}.has_nvidia_gpu", lambda: present)

    return pretend


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030200", True), ("0x10de", "0x068000", False), ("0x8086", "0x030000", False)],
)
def test_a_gpu_is_found_without_its_driver(tmp_path, vendor, kind, found):
    device = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")
    assert selection.has_nvidia_gpu(tmp_path) == found


def test_the_emulator_is_chosen_where_there_is_no_gpu(cli, pretend_gpu):
    pretend_gpu(False)
    assert json.loads(cli(*RUN, "--json").out)["emulated"]
    assert cli(*RUN, "--device", 0).code == 3
    outcome = cli("doctor", "--json")
    works = {part["name"]: part["works"] for part in json.loads(outcome.out)["parts"]}
    assert (outcome.code, works) == (0, {"emulator": True, "NVRTC": True, "GPU": False})


def test_a_gpu_without_its_packages_never_falls_back(cli, pretend_gpu, monkeypatch, tmp_path):
    pretend_gpu(True)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    outcome = cli(*RUN)
    assert (outcome.code, outcome.out) == (3, "")
    assert "pip install '.[cu13]'" in outcome.err
    assert not (tmp_path / "results").exists()
    assert cli("doctor").code == 3


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        (Script(driver_version=11080), (), "driver ... CUDA 11"),
        (Script(init_status=100), (), "CUDA_ERROR_NO_DEVICE ... CUDA_VISIBLE_DEVICES"),
        (Script(), ("--device", 4), "no GPU 4"),
    ],
)
def test_a_mismatched_driver_names_the_cure(cli, scripted, pretend_gpu, script, arguments, message):
    pretend_gpu(True)
    installed_driver().start(script)
    outcome = cli(*RUN, *arguments)
    assert outcome.code == 3
    assert mentions(outcome.err, message)


@pytest.mark.parametrize(("major", "message"), [(6, "sm_75"), (99, "sm_990")])
def test_a_gpu_too_old_or_too_new(cli, scripted, pretend_gpu, monkeypatch, major, message):
    pretend_gpu(True)
    installed_driver().start(Script())
    monkeypatch.setitem(DEVICE_ATTRIBUTES, 75, major)
    outcome = cli(*RUN)
    assert outcome.code == 3
    assert mentions(outcome.err, message)


def test_the_cure_for_a_new_gpu_suits_the_packages(cli, scripted, pretend_gpu, monkeypatch):
    pretend_gpu(True)
    installed_driver().start(Script())
    monkeypatch.setitem(DEVICE_ATTRIBUTES, 75, 99)
    monkeypatch.setattr("bench.devices.cuda.nvrtc.nvrtc_version", lambda: "12.8")
    assert mentions(cli(*RUN).err, "install ... cu13")


@pytest.mark.slow
def test_dependent_launches_need_a_driver_that_can_capture_them(scripted):
    device = scripted(Script())
    installed_driver().script.driver_version = 12020
    record = run(packed(10), device, "pipelined", "pipelined_pdl").record
    assert ("pipelined" in record.passed, "CUDA 12.3" in record.skipped["pipelined_pdl"]) == (
        True,
        True,
    )


def test_blocking_launches_are_not_timed(cli, pretend_gpu, monkeypatch):
    pretend_gpu(True)
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    outcome = cli(*RUN)
    assert outcome.code == 2
    assert "CUDA_LAUNCH_BLOCKING" in outcome.err
    assert cli(*RUN, "--device", "cpu").code == 0


def test_a_missing_compiler(cli, monkeypatch):
    compiler_version.cache_clear()
    start_building.cache_clear()
    monkeypatch.setenv("PATH", "")
    outcome = cli(*RUN, "--device", "cpu")
    assert outcome.code == 3
    assert "apt install g++" in outcome.err


def test_throttling_and_other_processes_are_recorded_and_shown(monkeypatch):
    def refuse(handle, clock):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda bus_id: 1,
        "nvmlDeviceGetClockInfo": refuse,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda handle: 0x5,  # idle, and power cap
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: 2 * [SimpleNamespace(pid=1)],
    }.items():
        monkeypatch.setattr(pynvml, name, answer)
    state = nvml.gpu_state("0000:01:00.0")
    assert state == GpuState(None, None, ["power cap"], other_processes=1)
    throttled, shared = warnings(CaseTimings(0, {}, {}, gpu_after=state))
    assert "power cap" in throttled
    assert "Another process" in shared
