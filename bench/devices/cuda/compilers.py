"""Chooses between NVRTC and nvcc for a module, and keeps what they build in the cache."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from bench.devices.build_cache import cached_build
from bench.devices.cuda import nvcc, nvrtc
from bench.devices.cuda.build import Build
from bench.devices.cuda.diagnostics import CompileError, neither_builds, without_nvcc
from bench.devices.cuda.headers import package_folders
from bench.devices.sources import source_hash
from bench.model.plan import Module
from bench.paths import KERNELS


def with_compiler(module: Module, architecture: int, build: Callable[[Module], Build]) -> Module:
    """Return a user's module for NVRTC if that can build it, and otherwise for nvcc.

    The choice is cached, since NVRTC can take seconds to refuse a program.
    """
    by_nvcc = replace(module, compiler="nvcc")

    def choose() -> Module:
        try:
            build(module)
            return module
        except CompileError as error:
            refusal = error
        if not refusal.in_source:
            raise refusal
        if not nvcc.find_nvcc():
            raise without_nvcc(refusal)
        try:
            build(by_nvcc)
        except CompileError as error:
            raise neither_builds(refusal, error) from None
        return by_nvcc

    ingredients = ingredients_of(module, architecture, KERNELS), nvcc.find_nvcc()
    path = cached_build("compiler", ingredients, lambda path: path.write_text(choose().compiler))
    return by_nvcc if path.read_text() == by_nvcc.compiler else module


def cubin_path(module: Module, architecture: int, kernels: Path = KERNELS) -> Path:
    return cached_build(
        f"{Path(module.file).stem[:64]}.cubin",
        ingredients_of(module, architecture, kernels),
        lambda path: path.write_bytes(cached_compile(module, architecture, kernels).cubin),
    )


def cached_compile(module: Module, architecture: int, kernels: Path = KERNELS) -> Build:
    """Our own modules are only ever asked for their cubins, which `cubin_path` keeps."""
    if not module.templates:
        return _compile(module, architecture, kernels)
    path = cached_build(
        "build.msgpack",
        (Build._fields, ingredients_of(module, architecture, kernels)),
        lambda path: path.write_bytes(
            msgspec.msgpack.encode(_compile(module, architecture, kernels))
        ),
    )
    return _read_build(path)


def ingredients_of(module: Module, architecture: int, kernels: Path) -> object:
    compiler = nvcc if module.compiler == "nvcc" else nvrtc
    # A folder's time changes when its package is installed again.
    packages = [each.stat().st_mtime_ns for each in package_folders()] if module.is_users else []
    settings = compiler.settings(module, architecture, kernels)
    return source_hash(module, kernels), module, settings, packages


def _compile(module: Module, architecture: int, kernels: Path) -> Build:
    """A second attempt mends two things that the compiler may say.

    A kernel may have the name of one of CUDA's functions, such as `norm`, and is then renamed.
    And a header may ask for C++20, as those of PyTorch do.
    """
    compile_module = nvcc.compile_module if module.compiler == "nvcc" else nvrtc.compile_module
    try:
        return compile_module(module, architecture, kernels)
    except CompileError as error:
        if error.asks_for_cpp20 and not any("-std" in each for each in module.options):
            newer = replace(module, options=(*module.options, "--std=c++20"))
            return _compile(newer, architecture, kernels)
        if not error.taken_names:
            raise
        renaming = "".join(f"#define {name} {name}_kernel_\n" for name in error.taken_names)
    return compile_module(module, architecture, kernels, renaming)


@lru_cache(maxsize=32)
def _read_build(path: Path) -> Build:
    """The file's name holds the hash of its content."""
    return msgspec.msgpack.decode(path.read_bytes(), type=Build)
