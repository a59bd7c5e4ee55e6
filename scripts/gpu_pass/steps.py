"""The steps of a GPU pass, in their order. A new family adds its step here."""

from collections.abc import Sequence

from gpu_pass.check_steps import LONE_TESTS, SANITIZER, TESTS
from gpu_pass.commands import BENCH, PYTEST, Command, Step, beside_doctor, kernel_builds

_WORKLOADS = [
    f"examples/{name}.py:{name}" for name in ("gated_matvec", "stencil", "conjugate_gradients")
]
_NVCC = "nvcc -O2 -arch=native scripts/gpu_pass/launch_cost.cu"
_NAME_GPU = "import bench.devices.selection as it; print(it.open_device('0').environment().gpu)"
GPU_NAME_FILE = "gpu.txt"
# Of the budget, this much is kept for stopping a step and packing the archive.
CLOSING_SECONDS = 10


def _saving(command: str, name: str = "run") -> dict[str, Command]:
    return {name: Command(f"{BENCH} {command} --device 0 --out {{out}}/{name}")}


def _tuning(options: str) -> dict[str, Command]:
    line = f"{BENCH} tune {options} --device 0 --exhaustive --json >{{out}}/tuning.json"
    return {"tune": Command(line)}


def _figures(*files: str) -> dict[str, Command]:
    paths = " ".join(f"tests/benchmarks/{file}" for file in files)
    return {"pytest": Command(f"{PYTEST} {paths} --figures={{out}}/figures.json")}


def _peer_tuning(position: int) -> Step:
    models = ("llama1b", "smollm135m", "qwen06b")
    cases = " ".join(f"--case decode-{model}-{position}" for model in models)
    return Step(
        f"peer-tuning-{position}",
        f"the tuner on torch_compile, for the decode cases at position {position}",
        450,
        _tuning(f"{cases} --variant torch_compile"),
        "decode",
        records={"tuning.json": f"-peer-tuning-{position}.json"},
        is_tuned=True,
    )


# Together these record every family in its default configuration.
DEFAULTS = (
    Step(
        "study",
        "the twelve cases, with PyTorch and Triton",
        90,
        _saving("run --all --peers"),
        "softmax",
        records={"run": ""},
        builds=kernel_builds("study", "study"),
    ),
    Step(
        "launch-cost",
        "our stream launch beside plain C++, in fresh processes; needs nvcc",
        80,
        {"measure": Command("{python} -m gpu_pass.launch_cost {out}/launch-cost.json {scratch}")},
        records={"launch-cost.json": "-launch-cost.json"},
        builds={
            "nvcc-program": Command(f"{_NVCC} -o {{scratch}}/launch_cost"),
            "nvcc-library": Command(
                f"{_NVCC} -shared -Xcompiler=-fPIC -o {{scratch}}/launch_cost.so"
            ),
        },
    ),
    Step(
        "decode",
        "the decode suite",
        90,
        _saving("run --case decode"),
        "decode",
        records={"run": "-decode"},
        builds=kernel_builds("decode", "decode"),
    ),
    Step(
        "loop",
        "the loop suite",
        50,
        _saving("run --case loop"),
        "loop",
        records={"run": "-loop"},
        builds=kernel_builds("loop", "loop"),
    ),
    Step(
        "workloads",
        "the examples of a user's own kernels",
        20,
        _saving(f"run --case {' --case '.join(_WORKLOADS)}"),
        "workloads",
        records={"run": "-workloads"},
        builds=kernel_builds("workloads", *_WORKLOADS),
    ),
    Step(
        "compare",
        "the examples for CuPy, PyTorch and Triton",
        50,
        _saving("compare examples/with_cupy.py:normalise", "cupy")
        | _saving("compare examples/with_pytorch.py:train", "pytorch")
        | _saving(
            "compare examples/with_triton.py:unfused examples/with_triton.py:fused", "triton"
        ),
        "compare",
        records={name: f"-compare/{name}" for name in ("cupy", "pytorch", "triton")},
    ),
    Step(
        "chain",
        "the chain suite",
        90,
        _saving("run --case chain --rounds 21"),
        "chain",
        records={"run": "-chain"},
    ),
)
STEPS = (
    *DEFAULTS,
    TESTS,
    SANITIZER,
    LONE_TESTS,
    Step(
        "decode-tuned",
        "the tuner on our decode kernels, then the decode suite with its winners",
        240,
        _tuning("--case decode") | _saving("run --case decode"),
        "decode",
        records={"run": "-decode", "tuning.json": "-decode-tuning.json"},
        is_tuned=True,
    ),
    _peer_tuning(128),
    _peer_tuning(2048),
    Step(
        "decode-peers",
        "the decode suite with PyTorch, and with the winners found so far",
        400,
        _saving("run --case decode --peers"),
        "decode",
        records={"run": "-decode"},
        builds=kernel_builds("decode", "decode"),
        is_tuned=True,
    ),
    Step(
        "wide",
        "the tuner on both softmax suites, then the wide suite with its winners",
        420,
        _tuning("--all --case wide --peers") | _saving("run --case wide --peers --traces none"),
        "softmax",
        records={"run": "-wide", "tuning.json": "-tuning.json"},
        is_tuned=True,
    ),
    Step(
        "timers",
        "compare beside Triton's and CuPy's timers, kernels of known length, and a cold run",
        80,
        _figures("test_gpu_timers.py")
        | _saving("run --case row-4096-1024-balanced --cold", "cold"),
        records={"figures.json": "-timers.json"},
    ),
    Step(
        "predictions",
        "what explain predicts from a profile, beside what is then measured",
        120,
        _figures("test_gpu_prediction.py", "test_gpu_decode_prediction.py"),
        "decode",
        records={"figures.json": "-predictions.json"},
    ),
    Step(
        "counters",
        "hardware counters of five variants; needs ncu",
        80,
        _saving(
            "profile --case row-4096-4096-balanced --case dag-512-0-ragged --variant staged "
            "--variant fused --variant tuned --variant separate --variant dataflow"
        ),
        "softmax",
        records={"run": "-counters"},
    ),
)
BY_NAME = {step.name: step for step in STEPS}
PREPARE = "prepare"


def preparation(steps: Sequence[Step]) -> Step:
    """The first step of every pass. `doctor` also compiles the timed loop and loads PyTorch."""
    commands = {"doctor": Command(f"{BENCH} doctor")}
    commands |= beside_doctor("gpu", f'-c "{_NAME_GPU}" >{{out}}/{GPU_NAME_FILE}')
    for step in steps:
        commands |= step.builds
    return Step(PREPARE, "", 45, commands, shares_gpu=True)
