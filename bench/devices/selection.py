"""Opens the device that --device names. A GPU that does not work is an error, never a fallback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bench.devices.base import Device
from bench.errors import MachineError, UsageError
from bench.paths import KERNELS

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice, Gpu

OLDEST_ARCHITECTURE = 75
INSTALL_CURE = (
    "In the checkout, run: pip install '.[cu13]' (or '.[cu12]', in a fresh environment, "
    "if nvidia-smi shows CUDA 12)."
)
_EMULATOR_HINT = "--device cpu runs the checks without a GPU."
_opened: "dict[tuple[int, Path], CudaDevice]" = {}


def has_nvidia_gpu(root: Path = Path("/")) -> bool:
    """Looks at the hardware, so that a GPU with no working driver still counts."""
    if any(root.glob("dev/nvidia[0-9]*")) or (root / "usr/lib/wsl/lib/libcuda.so.1").exists():
        return True
    return any(
        (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")  # display and 3D controllers
        for device in root.glob("sys/bus/pci/devices/*")
    )


def open_device(choice: str, seed: int = 0, kernels: Path = KERNELS) -> Device:
    """The seed picks the emulator's interleavings."""
    if choice == "cpu" or (choice == "auto" and not has_nvidia_gpu()):
        return _open_emulator(seed, kernels)
    if choice != "auto" and not choice.isdecimal():
        raise UsageError(f"--device takes auto, cpu or a GPU's number, not '{choice}'.")
    if not has_nvidia_gpu():
        _require_asynchronous_launches()
        raise MachineError(f"This machine has no NVIDIA GPU. {_EMULATOR_HINT}")
    return _open_cuda(0 if choice == "auto" else int(choice), kernels)


def open_real_gpu(choice: str, command: str) -> "CudaDevice":
    """For work that the emulator cannot run. `auto` is the GPU that is current, or else GPU 0."""
    if choice not in ("auto", "cpu") and not choice.isdecimal():
        raise UsageError(f"--device takes auto or a GPU's number, not '{choice}'.")
    require_real_gpu(choice, command)
    return _open_cuda(None if choice == "auto" else int(choice), KERNELS)


def require_real_gpu(choice: str, command: str) -> None:
    if choice == "cpu" or not has_nvidia_gpu():
        lack = "the emulator cannot stand in" if choice == "cpu" else "this machine has none"
        raise MachineError(f"`{command}` needs an NVIDIA GPU, and {lack}.")


def _open_emulator(seed: int, kernels: Path) -> Device:
    try:
        from bench.devices.cuda.nvrtc import nvrtc_version

        nvrtc_version()
    except (ImportError, RuntimeError) as error:
        raise MachineError(
            f"The CPU emulator needs Linux and NVIDIA's compiler NVRTC. {INSTALL_CURE}"
        ) from error
    from bench.devices.emulator.device import Emulator

    return Emulator(kernels, seed)


def _open_cuda(ordinal: int | None, kernels: Path) -> "CudaDevice":
    _require_asynchronous_launches()
    gpu = open_gpu(ordinal)
    # Kept, since libraries set aside workspaces for each stream that they have ever seen.
    if (key := (gpu.ordinal, kernels)) not in _opened:
        with _cuda_packages():
            from bench.devices.cuda.cupy_backend import CupyBackend
            from bench.devices.cuda.device import CudaDevice

            backend = CupyBackend(gpu.ordinal, gpu.architecture, kernels)
        _opened[key] = CudaDevice(gpu, backend)
    return _opened[key]


def _require_asynchronous_launches() -> None:
    if os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0"):
        raise UsageError(
            "CUDA_LAUNCH_BLOCKING is set, which makes every launch wait and every timing "
            "meaningless. Unset it."
        )


def open_gpu(ordinal: int | None) -> "Gpu":
    """Checks that the driver, the compiler and the GPU suit each other. None: the current GPU."""
    with _cuda_packages():
        from cuda.bindings import driver as cu

        from bench.devices.cuda import nvrtc
        from bench.devices.cuda.device import Gpu

        compiler, architectures = nvrtc.nvrtc_version(), nvrtc.supported_architectures()
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:
        raise MachineError(
            "The NVIDIA driver's libcuda.so.1 cannot be loaded. Install the driver; in a "
            f"container, start it with --gpus all. {_EMULATOR_HINT}"
        ) from error
    if status:
        raise MachineError(
            f"The NVIDIA driver does not start: {status.name}. Check CUDA_VISIBLE_DEVICES, and "
            f"that nvidia-smi works; after a driver update, reboot. {_EMULATOR_HINT}"
        )
    driver_major = cu.cuDriverGetVersion()[1] // 1000
    if driver_major < int(compiler.split(".")[0]):
        raise MachineError(
            f"The driver supports CUDA {driver_major}, but the CUDA {compiler} packages are "
            f"installed. Update the driver, or change packages. {INSTALL_CURE}"
        )
    if ordinal is None:
        has_no_context, current = cu.cuCtxGetDevice()
        ordinal = 0 if has_no_context else int(current)
    count = cu.cuDeviceGetCount()[1]
    if ordinal >= count:
        raise MachineError(f"There is no GPU {ordinal}: CUDA sees {count}, numbered from 0.")
    gpu = Gpu(ordinal)
    if gpu.architecture < OLDEST_ARCHITECTURE:
        raise MachineError(
            f"{gpu.name} is sm_{gpu.architecture}, and the kernels need sm_{OLDEST_ARCHITECTURE} "
            f"or later. {_EMULATOR_HINT}"
        )
    if gpu.architecture not in architectures:
        raise MachineError(
            f"NVRTC {compiler} cannot build for {gpu.name} (sm_{gpu.architecture}). "
            + (
                "Install the cu13 extra instead, in a fresh environment."
                if compiler.startswith("12.")
                else "Run: pip install --upgrade 'cuda-toolkit[nvrtc,cudart,cccl,crt]'"
            )
        )
    return gpu


@contextmanager
def _cuda_packages() -> Iterator[None]:
    try:
        yield
    except (ImportError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise MachineError(
            f"This machine has an NVIDIA GPU, but the CUDA packages do not work ({cause}). "
            f"{INSTALL_CURE} {_EMULATOR_HINT}"
        ) from error
