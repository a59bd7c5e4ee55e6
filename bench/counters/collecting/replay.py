"""One job's process, which Nsight Compute starts: one checked call between start and stop."""

import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from bench.comparison.state.arrays import DeviceArray
from bench.comparison.targets import works_in_files
from bench.contract.problem import TIMED_FIXTURE
from bench.contract.registry import family_of
from bench.counters.collecting.jobs import CaseJob, JobOrder, UserJob
from bench.counters.record import FAILED, PASSED, SKIPPED, UNVERIFIED, Correctness, Replay
from bench.devices.selection import open_real_gpu
from bench.errors import BenchError, CheckError, MachineError, UnsupportedError, UsageError
from bench.measure.case_files import select_cases
from bench.measure.case_run import CaseRun
from bench.measure.suite import new_summary, require_room
from bench.model.modes import STREAM
from bench.model.numerics import is_float
from bench.model.plan import Array
from bench.model.tolerance import distance
from bench.records.summary import COPY_FLOOR, Settings, Source, encode_json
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
        with running_user_code(), ExitStack() as cleanup:
            if isinstance(order.job, CaseJob):
                _replay_case(order.job, gpu, found)
            else:
                _replay_callable(order.job, gpu, found, cleanup)
    except UnsupportedError as reason:
        found.status, found.reason = SKIPPED, str(reason)
    except BenchError as error:
        found.status, found.reason = FAILED, str(error)
        found.machine_lacks = isinstance(error, MachineError)
        found.bad_input = isinstance(error, UsageError) and isinstance(order.job, CaseJob)
    Path(order.answer).write_bytes(encode_json(found))


def _replay_case(job: CaseJob, gpu: "CudaDevice", found: Replay) -> None:
    """It is the first check of a run, in stream mode alone and with the profiler on."""
    (case,) = (each for each in select_cases(job.selectors) if each.name == job.case)
    (variant,) = (each for each in family_of(case).variants_of(case) if each.name == job.variant)
    require_room(case, gpu)
    run = CaseRun(case, gpu, Settings(seed=job.seed))
    problem, record = run.problem, run.result.record
    digest = hashlib.sha256()
    for values in run.timed_input.values():
        digest.update(values.reshape(-1).view(np.uint8).data)
    found.input_sha256, found.least_bytes = digest.hexdigest(), case.bytes_moved
    run.load([replace(variant, is_traced=False)])
    if loaded := run.loaded.get(variant.name):
        found.sources, unprofiled = record.sources[variant.name], loaded.program.run
        loaded.program.run = lambda mode: _profiled(lambda: unprofiled(mode), gpu, found)
        expected = run.check(TIMED_FIXTURE, run.timed_input, [STREAM]).checker.expected
        outputs = {name: each for name, each in run.outputs().items() if name in expected}
        is_copy = variant.name == COPY_FLOOR
        if is_copy:
            expected, outputs = ({"": gpu.memory.read(each)} for each in problem.copied)
        if is_copy or variant.role != "floor":
            name, first = next(iter(outputs.items()))
            found.correctness = Correctness(
                op=COPY_FLOOR if is_copy else problem.operation,
                stage=case.name,
                shape=[first.size] if is_copy else list(problem.shaped(name, first).shape),
                **_errors(list(outputs.values()), [expected[each] for each in outputs]),
                math_policy={"dtype": first.dtype.name} | _compilers_math(found.sources),
                scope=f"Against {'its input' if is_copy else 'float64, rounded to the type'}",
            )
    if variant.name in record.skipped:
        raise UnsupportedError(record.skipped[variant.name])
    if variant.name in record.failed:
        raise CheckError(record.failed[variant.name])


def _compilers_math(sources: Sequence[Source]) -> dict[str, object]:
    """The result is empty for a library's kernels, whose options are not known."""
    options = {option.lstrip("-") for source in sources for option in source.options}
    is_fast = "use_fast_math" in options
    policy: dict[str, object] = {
        "fmad": "fmad=false" not in options,
        "ftz": is_fast or "ftz=true" in options,
        "use_fast_math": is_fast,
    }
    return policy if sources else {}


def _replay_callable(job: UserJob, gpu: "CudaDevice", found: Replay, cleanup: ExitStack) -> None:
    from bench.comparison.proof.caller import warmed_up
    from bench.comparison.state.user_state import UserState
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
