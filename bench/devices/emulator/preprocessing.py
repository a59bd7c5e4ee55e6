"""Preprocesses a module with the emulator's headers in place of CUDA's."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.devices.emulator.fallbacks import choose_fallbacks
from bench.devices.emulator.gxx import INCLUDE, GxxError, gxx
from bench.devices.sources import include_folders, source_files
from bench.model.plan import Module

# CUDA's headers that add nothing to what every kernel has here.
_EMPTY_HEADERS = (
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "cuda_device_runtime_api.h"),
    *("device_launch_parameters.h", "device_functions.h", "device_atomic_functions.h"),
    *("vector_types.h", "vector_functions.h", "builtin_types.h", "math_functions.h"),
)
_VERSIONS = "#define CUDA_VERSION 13000\n#define CUDART_VERSION 13000\n"
# Headers whose content is part of another of the emulator's.
_PARTS = {
    "cooperative_groups/reduce.h": "cooperative_groups.h",
    "cooperative_groups/scan.h": "cooperative_groups.h",
    "cuda/std/atomic": "cuda/atomic",
}
# The headers of cuda/std that the host's C++ library can stand in for.
_STANDARD_HEADERS = (
    *("algorithm", "array", "bit", "cassert", "cfloat", "climits", "cmath", "complex", "concepts"),
    *("cstddef", "cstdint", "cstdlib", "cstring", "functional", "limits", "numeric", "optional"),
    *("span", "tuple", "type_traits", "utility"),
)
_STANDARD_NAMES = "namespace std {}\nnamespace cuda::std { using namespace ::std; }\n"
_TOOLKIT_HEADER = re.compile(
    r"(cub|thrust|cuda|cute|cutlass|cupy|nv|nvtx3|crt|cooperative_groups)/.*"
    r"|(cu[A-Za-z_]|mma|nv|nccl|sm_\d|texture_|surface_|driver_|device_)[^/]*\.h"
)
_MISSING = re.compile(r"(.*): No such file or directory")
# The options of NVRTC that the preprocessor needs, under the names that g++ has for them.
_OPTIONS = {
    **{"-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U"},
    **{"-I": "-I", "--include-path": "-I", "-include": "-include", "--pre-include": "-include"},
}
_TEMPLATE = "\nemulator_template "


class Preprocessed(NamedTuple):
    text: str
    # The module's template instances, with their macros expanded.
    templates: list[str]
    # CUDA's headers that the emulator lacks. An empty file has stood in for each.
    missing_headers: list[str]
    standard: str


def preprocess(module: Module, kernels: Path) -> Preprocessed:
    options = " ".join(module.options)
    standard = "-std=c++20" if re.search(r"-std[= ]c\+\+2", options) else "-std=c++17"
    flags = [standard, *(f"-D{name}={value}" for name, value in module.defines)]
    flags += ["-include", str(INCLUDE / "emulator/cuda_dialect.h"), f"-I{INCLUDE}"]
    if not module.is_users:
        # Relative paths make the text, and so the cache's key, the same wherever the kernels lie.
        folders = [f"-I{folder}" for folder in include_folders(module, Path())]
        return _run(module, [*flags, *folders, "-include", module.file], kernels, [], standard)

    with TemporaryDirectory() as scratch:
        stand_ins, mirror = Path(scratch, "cuda"), Path(scratch, "mirror")
        _write_stand_ins(stand_ins)
        file, folders = Path(module.file), include_folders(module, kernels)
        if _mirror_with_fallbacks(source_files(module, kernels), mirror):
            file = _within(mirror, file)
            folders = [*(_within(mirror, folder) for folder in folders), *folders]
        flags += [*(f"-I{folder}" for folder in [stand_ins, *folders]), *_translate(module.options)]
        missing: list[str] = []
        while True:
            try:
                found = _run(module, [*flags, "-include", str(file)], None, missing, standard)
            except GxxError as error:
                header = _MISSING.fullmatch(next((d.message for d in error.diagnostics()), ""))
                if not header or header[1] in missing or not _is_toolkit_header(header[1]):
                    raise GxxError(str(error).replace(str(mirror), "")) from None
                missing.append(header[1])
                _write(stand_ins / header[1], b"")
            else:
                text = found.text.replace(str(mirror), "").replace(str(stand_ins), str(INCLUDE))
                return found._replace(text=text)


def _run(
    module: Module, flags: list[str], folder: Path | None, missing: list[str], standard: str
) -> Preprocessed:
    source = "".join(_TEMPLATE + " ".join(name.split()) for name in module.templates) + "\n"
    fixed = ("-E", "-w", "-fno-exceptions", "-ftrack-macro-expansion=0", "-U_FORTIFY_SOURCE")
    text, *templates = gxx(*fixed, *flags, "-xc++", "-", source=source, folder=folder).split(
        _TEMPLATE
    )
    return Preprocessed(text, [name.strip() for name in templates], missing, standard)


def _is_toolkit_header(name: str) -> bool:
    return bool(_TOOLKIT_HEADER.fullmatch(name)) and ".." not in name


def _translate(options: tuple[str, ...]) -> Iterator[str]:
    words = iter(options)
    for option in words:
        for name, flag in _OPTIONS.items():
            if option.startswith(name):
                yield flag
                yield option.removeprefix(name).lstrip("= ") or next(words, "")


def _write_stand_ins(folder: Path) -> None:
    for name in _EMPTY_HEADERS:
        _write(folder / name, _VERSIONS.encode())
    for name, whole in _PARTS.items():
        _write(folder / name, f"#include <{whole}>\n".encode())
    for name in _STANDARD_HEADERS:
        _write(folder / "cuda/std" / name, f"#include <{name}>\n{_STANDARD_NAMES}".encode())


def _mirror_with_fallbacks(files: dict[Path, bytes], mirror: Path) -> bool:
    """Copies the files, with their plain fallbacks chosen. Returns False if none has any."""
    chosen = {path: choose_fallbacks(text) for path, text in files.items()}
    if chosen == files:
        return False
    for path, text in chosen.items():
        _write(_within(mirror, path), text)
    return True


def _within(mirror: Path, path: Path) -> Path:
    return mirror / path.resolve().relative_to("/")


def _write(path: Path, text: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
