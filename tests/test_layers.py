"""Imports run one way, those inside functions too."""

import ast

from helpers import ROOT

# Each may import only from those before it, and not from the one beside it.
LAYERS = [
    {"errors", "paths", "plan", "redaction", "text", "watchdog", "__version__"},
    {"records", "user_code"},
    {"spelling", "workloads", "devices"},
    {"profilers"},
    {"measure", "publish"},
    {"comparison"},
    {"cli", "pytest_plugin", "__init__"},
    {"__main__"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
GPU_PACKAGES = {"cuda", "cupy", "numba", "llvmlite", "pynvml", "torch", "triton"}


def imports():
    for path in (ROOT / "bench").rglob("*.py"):
        part = path.relative_to(ROOT / "bench").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, f"{start}{each.name}".split(".")) for each in node.names)


def test_no_import_runs_against_the_layers():
    ours = [(path, part, name[1]) for path, part, name in imports() if name[0] == "bench"]
    assert len(ours) > 500
    assert [
        each for each in ours if each[1] != each[2] and DEPTHS[each[2]] >= DEPTHS[each[1]]
    ] == []


def test_only_devices_and_measuring_import_the_gpu_packages():
    assert {part for _, part, name in imports() if name[0] in GPU_PACKAGES} == {
        "devices",
        "measure",
    }
