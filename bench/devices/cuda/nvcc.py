"""Builds the kernels of a whole program with nvcc. Its host code is parsed, and never compiled.

nvcc first makes PTX. The kernels that no variant launches are taken out of that, and the rest is
assembled into a cubin.
"""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from cuda.pathfinder import find_nvidia_binary_utility

from bench.devices.cuda.build import Build, Entry
from bench.devices.cuda.diagnostics import NAME_FILE, compile_error
from bench.devices.cuda.headers import package_folders
from bench.devices.cuda.nvrtc import RELOCATING, common_options
from bench.devices.cuda.ptx_text import PtxText
from bench.devices.cuda.signatures import SIGNATURE_HEADER, decode_signature, signature_expression
from bench.devices.sources import include_folders
from bench.errors import MachineError
from bench.model.plan import Module, Parameter

# These only let more programs compile. The host's compiler does no more than preprocess.
_ALLOWING = ("--expt-relaxed-constexpr", "--extended-lambda", "--allow-unsupported-compiler")
_ONLY_FOR_NVRTC = ("-default-device", "--device-as-default-execution-space")
# A variable of this kind holds an address, which the PTX gives as a symbol.
_ADDRESS = re.compile(r"^.* launchbench_address_(\d+) = (?:generic\()?([\w$]+).*\n", re.MULTILINE)
# With this instruction, a traced kernel of launchbench.cuh asks for one more parameter.
_ASKS_FOR_STAMPS = re.compile(r"mov\.u64 (%\w+), 0; // launchbench_stamps")


@cache
def find_nvcc() -> str | None:
    found: str | None = find_nvidia_binary_utility("nvcc")
    return found or shutil.which("nvcc")


@cache
def nvcc_version() -> str:
    report = _nvcc(["--version"]).stdout
    if not (found := re.search(r"\bV(\d+\.\d+\.\d+)", report)):
        raise MachineError(f"{find_nvcc()} does not say its version: {report.strip()}")
    return found[1]


def settings(module: Module, architecture: int, kernels: Path) -> object:
    """Return all that decides a build, apart from the module and its files."""
    environment = sorted(each for each in os.environ.items() if each[0].startswith("NVCC_"))
    return _options(module, architecture), _main_file(module, ""), nvcc_version(), environment


def compile_module(module: Module, architecture: int, kernels: Path, prelude: str = "") -> Build:
    options = _options(module, architecture)
    with TemporaryDirectory() as name:
        folder = Path(name)

        def run(*arguments: str) -> str:
            done = _nvcc([*arguments], folder)
            if done.returncode:
                raise compile_error(module, done.stdout)
            return done.stdout

        (folder / "whole.cu").write_bytes(os.fsencode(_main_file(module, prelude)))
        searching = _link_folders(module, kernels, folder)
        # The program's other kernels may not compile without this option.
        relocating = filter(RELOCATING.fullmatch, module.options)
        log = run(*options, *relocating, *searching, "--ptx", "whole.cu", "-o", "whole.ptx")
        ptx, entries = _launched_kernels(module, (folder / "whole.ptx").read_text(errors="replace"))
        (folder / "kernels.ptx").write_text(ptx)
        log += run(*options, "--cubin", "kernels.ptx", "-o", "kernels.cubin")
        cubin = (folder / "kernels.cubin").read_bytes()
    return Build(cubin, ptx, log, entries, f"nvcc {nvcc_version()}")


def _options(module: Module, architecture: int) -> list[str]:
    common = common_options(module, architecture)
    return [*_ALLOWING, *(each for each in common if each not in _ONLY_FOR_NVRTC)]


def _link_folders(module: Module, kernels: Path, into: Path) -> list[str]:
    """Return the options that search the folders of headers. The source's own is linked as `0`.

    nvcc splits its options at commas and hands them to a shell, so it is given no real path.
    """
    own, options = include_folders(module, kernels), []
    for number, folder in enumerate([*own, *package_folders()]):
        (into / str(number)).symlink_to(folder)
        # A package may hold another release's runtime headers, so nvcc's own must come first.
        options.append(f"-I{number}" if number < len(own) else f"-Xcompiler=-idirafter,{number}")
    return options


def _main_file(module: Module, prelude: str) -> str:
    """It takes the address of each kernel, which also makes nvcc build a template's instance."""
    asked = (each for name in module.templates for each in (name, signature_expression(name)))
    lines = [
        *(f"#define {name} {value}" for name, value in module.defines),
        # nvcc has included this already, before NDEBUG could be defined.
        "#include <assert.h>",
        prelude,
        f'#include "0/{Path(module.file).name}"',
        f'#line 1 "{NAME_FILE}"',
        *(
            f"__device__ const void* launchbench_address_{number} = (const void*)({expression});"
            for number, expression in enumerate(asked)
        ),
    ]
    return "\n".join([SIGNATURE_HEADER, *lines, ""])


def _launched_kernels(module: Module, whole: str) -> tuple[str, dict[str, Entry]]:
    symbols = {int(number): symbol for number, symbol in _ADDRESS.findall(whole)}
    text = PtxText(_ADDRESS.sub("", whole))
    kernels = {name: symbols.get(2 * at, "") for at, name in enumerate(module.templates)}
    ptx, entries = text.with_only(kernels.values()), {}
    for at, (name, symbol) in enumerate(kernels.items()):
        if not text.is_kernel(symbol):
            raise compile_error(module, f"{NAME_FILE}(1): error: it is not __global__\n  ({name})")
        parameters = decode_signature(symbols[2 * at + 1])
        if _ASKS_FOR_STAMPS.search(text.functions[symbol]):
            added = f".param .u64 launchbench_stamps{',' if parameters else ''}"
            # Two names may stand for one kernel, which must get the parameter only once.
            head = rf"\.entry {re.escape(symbol)}\s*\((?!{added})"
            ptx = re.sub(head, rf"\g<0>{added}", ptx)
            parameters.insert(0, Parameter(8, "pointer"))
        entries[name] = Entry(symbol, parameters)
    return _ASKS_FOR_STAMPS.sub(r"ld.param.u64 \1, [launchbench_stamps];", ptx), entries


def _nvcc(arguments: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [find_nvcc() or "nvcc", *arguments],
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            text=True,
        )
    except OSError as error:
        raise MachineError(f"Cannot start {find_nvcc()}: {error.strerror}.") from error
