"""Preprocesses a module with the emulator's headers in place of CUDA's."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.devices.emulator.fallbacks import choose_fallbacks
from bench.devices.emulator.gxx import INCLUDE, GxxError, gxx
from bench.devices.emulator.stand_ins import DIALECT, is_toolkit_header, stand_ins
from bench.devices.sources import include_folders, source_files
from bench.model.plan import Module

_FLAGS = (
    *("-E", "-w", "-fno-exceptions", "-U_FORTIFY_SOURCE"),
    *("-ftrack-macro-expansion=0",),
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
    options = [*(("-D", f"{name}={value}") for name, value in module.defines)]
    options += _translate(module.options)
    standard = (
        "-std=c++20" if re.search(r"-std[= ]c\+\+2", " ".join(module.options)) else "-std=c++17"
    )
    files = source_files(module, kernels)
    macros = [f"#define {value}" for flag, value in options if flag == "-D"]
    macros += [text.decode(errors="replace") for text in files.values()]
    # Relative paths make our own text, and so the cache's key, the same wherever the kernels lie.
    root, folder = (kernels, None) if module.is_users else (Path(), kernels)
    file, folders = root / module.file, include_folders(module, root)

    with TemporaryDirectory() as scratch:
        headers, mirror = Path(scratch, "cuda"), Path(scratch, "mirror")
        for name, text in stand_ins("\n".join(macros)).items():
            _write(headers / name, text.encode())
        # The stand-ins reach our headers by this link, whatever characters the real path has.
        (headers / INCLUDE.name).symlink_to(INCLUDE)
        if module.is_users and _mirror_with_fallbacks(files, mirror):
            file = _within(mirror, file)
            folders = [*(_within(mirror, each) for each in folders), *folders]
        arguments = [*_FLAGS, standard, "-include", str(headers / DIALECT)]
        arguments += [*(f"-I{each}" for each in [headers, *folders]), *chain(*options)]
        arguments += ["-include", str(file), "-xc++", "-"]
        source = "".join(_TEMPLATE + " ".join(name.split()) for name in module.templates) + "\n"

        def with_real_paths(text: str) -> str:
            for path, real in {
                headers / INCLUDE.name: INCLUDE,
                headers: INCLUDE,
                mirror: "",
            }.items():
                text = text.replace(str(path), str(real))
            return text

        missing: list[str] = []
        while True:
            try:
                output = with_real_paths(gxx(*arguments, source=source, folder=folder))
            except GxxError as error:
                header = _MISSING.fullmatch(next((d.message for d in error.diagnostics()), ""))
                if not header or header[1] in missing or not is_toolkit_header(header[1]):
                    raise GxxError(with_real_paths(str(error))) from None
                missing.append(header[1])
                # A file that uses tensor cores gets its 16-bit types from mma.h.
                types = b"#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
                _write(headers / header[1], types if header[1] == "mma.h" else b"")
            else:
                text, *templates = output.split(_TEMPLATE)
                return Preprocessed(text, [name.strip() for name in templates], missing, standard)


def _translate(options: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    words = iter(options)
    for option in words:
        for name, flag in _OPTIONS.items():
            if option.startswith(name):
                yield flag, option.removeprefix(name).lstrip("= ") or next(words, "")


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
