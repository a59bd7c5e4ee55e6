"""Imports run one way, even in functions and for types, and only families know their names."""

import ast
import re
from graphlib import TopologicalSorter

from helpers import ROOT

from bench.contract.registry import families, listed_variants

# Each may import only from those before it, and not from the one beside it.
LAYERS = [
    {"errors", "kernel_names", "paths", "redaction", "text", "watchdog", "__version__"},
    {"model"},
    {"records", "user_code"},
    {"formatting", "devices"},
    {"contract"},
    {"measure", "publish"},
    {"comparison", "explain"},
    {"counters"},
    {"families"},
    {"sweeps"},
    {"cli", "pytest_plugin", "__init__"},
    {"__main__"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
GPU_PACKAGES = {"cuda", "cupy", "numba", "llvmlite", "pynvml", "torch", "triton"}
# The one place that finds the families, and those that know a summary's keys.
MAY_NAME_FAMILIES = {
    "bench/contract/registry.py",
    "bench/records/format1.py",
    "bench/records/family_keys.py",
}


def sources():
    for path in (ROOT / "bench").rglob("*.py"):
        part = path.relative_to(ROOT / "bench").parts[0].removesuffix(".py")
        yield path.relative_to(ROOT).as_posix(), part, ast.parse(path.read_text())


def imports():
    for path, part, tree in sources():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, f"{start}{each.name}".split(".")) for each in node.names)


def test_no_import_runs_against_the_layers():
    ours = [(path, part, name[1]) for path, part, name in imports() if name[0] == "bench"]
    assert len(ours) > 500
    assert [
        each for each in ours if each[1] != each[2] and DEPTHS[each[2]] >= DEPTHS[each[1]]
    ] == []


def test_no_files_import_each_other():
    """`bench/__init__.py` is left out: it holds the version, and names the public classes."""
    needs = {}
    for path, _, name in imports():
        # The last part of the name is either a file or something in one.
        needs.setdefault(path, set()).update("/".join(each) + ".py" for each in (name, name[:-1]))
    assert "bench/model/plan.py" in needs["bench/devices/base.py"]
    TopologicalSorter(needs).prepare()  # raises CycleError, with the files of a cycle


def test_what_reads_saved_files_imports_no_gpu_package():
    parts = {part for _, part, name in imports() if name[0] in GPU_PACKAGES}
    assert "devices" in parts
    assert parts.isdisjoint({"model", "records", "publish", "explain", "cli"})


def mentions_of_families(tree):
    """A family's name as a value or in a case's name, a variant's name, or a family's own key."""
    names = "|".join(families())
    # These are also the names of packages, of the mode in which `compare` launches kernels, and
    # of a lane in a timeline.
    variants = {each.name for each in listed_variants() if each.role != "floor"}
    variants -= {*GPU_PACKAGES, "native", "tuned", "host"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_name = re.fullmatch(names, node.value) or node.value in variants
            if is_name or re.search(rf"\b({names})-[\d*A-Z]|bench\.families", node.value):
                yield node.value
        elif isinstance(node, ast.Attribute) and re.fullmatch(rf"({names})(_fits)?", node.attr):
            # A table of driver calls has rows of its own, and text is decoded everywhere.
            yield from {node.attr} - {"row", "decode"}
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("bench.families"):
            yield node.module


def test_no_familys_name_appears_outside_the_families():
    found = {
        path: mentions
        for path, part, tree in sources()
        if part not in ("families", "sweeps", "__init__")
        and path not in MAY_NAME_FAMILIES
        and (mentions := list(mentions_of_families(tree)))
    }
    assert found == {}


def test_such_a_name_would_be_found():
    planted = """
from bench.families.softmax import cases
if record.family == "dag" or record.chain or variant == "dataflow":
    glob("chain-*-0-line")
"""
    assert len(list(mentions_of_families(ast.parse(planted)))) == 5
