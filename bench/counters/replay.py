"""One job's process, which Nsight Compute starts: one checked call between start and stop."""

import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from bench.comparison.arrays import DeviceArray, is_float
from bench.comparison.work import works_in_files
from bench.counters.jobs import CaseJob, JobOrder, UserJob
from bench.counters.record import FAILED, PASSED, SKIPPED, UNVERIFIED, Correctness, Replay
from bench.devices.selection import open_real_gpu
from bench.errors import BenchError, CheckError, MachineError, UnsupportedError, UsageError
from bench.families.softmax.cases import Case
from bench.families.softmax.checks import check_copy, check_softmax_of
from bench.families.softmax.inputs import TIMED_FIXTURE, fixture_input
from bench.families.softmax.layout import Layout
from bench.families.softmax.reference import Reference
from bench.families.softmax.variants import BY_NAME
from bench.measure.case_files import select_cases
from bench.measure.suite import new_summary, require_room
from bench.measure.tuning.winners import choose_config
from bench.model.plan import Array
from bench.records.files import hash_bytes
from bench.records.summary import Settings, encode_json
from bench.user_code import Target, running_user_code

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice

_CHUNK = 1 << 20


def main() -> None:
    order = msgspec.json.decode(sys.argv[1], type=JobOrder)
    found = Replay(status=PASSED)
    try:
        gpu = open_real_gpu(str(order.device), "profile")
        found.environment = new_summary(gpu, Settings()).environment
        if isinstance(order.job, CaseJob):
            _replay_case(order.job, gpu, found)
        else:
            with running_user_code(), ExitStack() as cleanup:
                _replay_callable(order.job, gpu, found, cleanup)
    except UnsupportedError as reason:
        found.status, found.reason = SKIPPED, str(reason)
    except BenchError as error:
        found.status, found.reason = FAILED, str(error)
        found.machine_lacks = isinstance(error, MachineError)
    Path(order.answer).write_bytes(encode_json(found))


def _replay_case(job: CaseJob, gpu: "CudaDevice", found: Replay) -> None:
    from bench.devices.cuda.nvrtc import MATH_POLICY

    (case,) = (each for each in select_cases(job.selectors) if each.name == job.case)
    assert isinstance(case, Case)
    require_room(case, gpu)
    layout, variant = Layout(case, job.seed), BY_NAME[job.variant]
    values = fixture_input(layout, TIMED_FIXTURE, job.seed)
    found.input_sha256, found.least_bytes = hash_bytes(values.tobytes()), case.bytes_moved
    gpu.memory.write(layout.input, values)
    chosen = choose_config(variant, layout, gpu)
    program = gpu.load(variant.plan(layout, gpu, chosen.parameters if chosen else None))
    gpu.memory.reset(layout.output)
    _profiled(lambda: program.run("stream"), gpu, found)

    output = gpu.memory.read(layout.output)
    reference = Reference(layout, values) if variant.output == "softmax" else None
    expected = reference.softmax if reference else values
    found.correctness = Correctness(
        op="softmax" if reference else "copy",
        stage=case.name,
        shape=[layout.rows, layout.cols] if case.family == "row" else [layout.elements],
        **_errors([output], [expected]),
        math_policy={"dtype": case.dtype} | (MATH_POLICY if program.plan.launches else {}),
        scope=f"Against {'float64' if reference else 'its input'}; exact once rounded to the type",
    )
    if reference:
        check_softmax_of(variant, output, reference)
    else:
        check_copy(output, values)


def _replay_callable(job: UserJob, gpu: "CudaDevice", found: Replay, cleanup: ExitStack) -> None:
    from bench.comparison.agreement import distance
    from bench.comparison.caller import warmed_up
    from bench.comparison.state import UserState
    from bench.comparison.user_stream import UserStream

    outputs_at, reset_at = (
        Target.parse(each) if each else None for each in (job.outputs, job.reset)
    )
    target = Target.parse(job.target)
    work, *others = works_in_files([target], outputs_at, reset_at)
    if others:
        raise UsageError("It is a dict of callables. Name each function by itself.")
    # This process ends with the job, so nobody sees what the calls leave changed.
    state = UserState([work], UserStream(gpu, cleanup), cleanup, allow_changes=True)
    (caller,) = warmed_up([work], state)
    expected = {name: each for name, each in caller.expectations().items() if each.is_comparable}
    caller.rewind()
    digest = hashlib.sha256()
    for values in caller.snapshot().contents.values():
        digest.update(values.reshape(-1).view(np.uint8).data)
    found.input_sha256 = digest.hexdigest()
    written: dict[str, DeviceArray] = {}
    _profiled(lambda: written.update(caller.call_once()), gpu, found)

    if expected.keys().isdisjoint(caller.outputs):
        found.status, found.reason = UNVERIFIED, "it has no output that repeats from call to call"
        return
    outputs = caller.read({name: written[name] for name in expected})
    found.correctness = Correctness(
        op=work.name,
        stage=target.file.name,
        shape=list(next(iter(outputs.values())).shape),
        **_errors(list(outputs.values()), [each.values[0] for each in expected.values()]),
        math_policy=_libraries_math(),
        scope="Against a call from the same state that was not profiled",
    )
    for name, each in expected.items():
        if distance(each.values[0], outputs[name]) > each.tolerance:
            raise CheckError(f"under the profiler, {name} differs from a call's")


def _profiled(launch: Callable[[], object], gpu: "CudaDevice", found: Replay) -> None:
    from cuda.bindings import driver as cu

    from bench.devices.cuda.driver import checked

    before = gpu.state().other_processes
    checked(cu.cuProfilerStart())
    try:
        launch()
    finally:
        cu.cuProfilerStop()
    counts = [count for count in (before, gpu.state().other_processes) if count is not None]
    found.other_processes = max(counts, default=None)


def _errors(outputs: Sequence[Array], references: Sequence[Array]) -> dict[str, Any]:
    worst = squares = 0.0
    exact = finite = True
    for output, reference in zip(outputs, references, strict=True):
        if output.size != reference.size:
            raise CheckError("under the profiler, an output has another shape")
        for start in range(0, output.size, _CHUNK):
            got, right = (each.ravel()[start : start + _CHUNK] for each in (output, reference))
            exact &= got.tobytes() == right.astype(got.dtype).tobytes()
            if got.dtype.kind == "V" and not is_float(got.dtype):
                continue
            wide = np.complex128 if got.dtype.kind == "c" else np.float64
            got, right = got.astype(wide), right.astype(wide)
            finite &= bool(np.isfinite(got).all())
            with np.errstate(all="ignore"):
                apart = np.where(got == right, 0, np.abs(got - right))
                worst, squares = np.maximum(worst, apart.max()), squares + apart @ apart
    rmse = np.sqrt(squares / sum(output.size for output in outputs))
    return {"exact": exact, "max_abs": float(worst), "rmse": float(rmse), "finite": finite}


def _libraries_math() -> dict[str, object]:
    policy: dict[str, object] = {"cupy_tf32": os.environ.get("CUPY_TF32", "0") != "0"}
    if torch := sys.modules.get("torch"):
        cudnn = torch.backends.cudnn
        readers: Mapping[str, Callable[[], object]] = {
            "matmul_precision": torch.get_float32_matmul_precision,
            "matmul_allow_tf32": lambda: torch.backends.cuda.matmul.allow_tf32,
            "cudnn_allow_tf32": lambda: cudnn.allow_tf32,
            "cudnn_benchmark": lambda: cudnn.benchmark,
            "cudnn_deterministic": lambda: cudnn.deterministic,
        }
        for name, read in readers.items():
            try:
                policy[name] = read()
            except RuntimeError:  # the program has set it by the newer `fp32_precision`
                policy[name] = None
    return policy


if __name__ == "__main__":
    main()
