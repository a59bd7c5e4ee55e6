"""What every family does with its programs. The CUDA packages are imported only on a GPU."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from bench.devices.base import Device, Program
from bench.records.files import graph_file
from bench.records.folder import CaseResult
from bench.records.summary import Settings

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice
    from bench.measure.rounds import Rounds


def as_gpu(device: Device) -> "CudaDevice | None":
    return None if device.instruments is None else cast("CudaDevice", device)


def time_programs(
    device: Device, programs: Mapping[str, Program], settings: Settings, baseline: str
) -> "Rounds | None":
    if not ((gpu := as_gpu(device)) and programs):
        return None
    from bench.measure.rounds import Rounds, Rules, Submitter

    submitters = {name: Submitter.of(program) for name, program in programs.items()}
    return Rounds(gpu, submitters, settings, Rules(baseline))


def record_program(result: CaseResult, name: str, program: Program) -> None:
    result.record.resources[name] = program.resources
    result.graph_nodes[name] = program.graph_nodes
    result.files[graph_file(result.name, name)] = program.graph_dot.encode()
