"""Makes the stand-in driver the GPU of every Python process, and shrinks the work to suit it.

Python imports this file at start-up when its folder is on PYTHONPATH.
"""

import ast
from functools import cache, partial

import numpy as np
from gpu_pass import pass_command, running

from bench import user_code
from bench.devices import selection
from bench.families import pytorch
from bench.families.decode import cases as decode_cases
from bench.families.decode import kernel_configs, read_floor
from bench.families.softmax import cases
from bench.measure import case_files
from bench.paths import CASES

# The real libraries do not run on the stand-in, so their variants are skipped.
pytorch.import_peer = lambda _, whole=pytorch.import_peer: whole("no_such_package")
pass_command._GPU_PACKAGES = set(pass_command._GPU_PACKAGES) - {"torch", "triton"}
# The steps' estimates are for a GPU with many cores beside it.
running._TIMES_THE_ESTIMATE = 100


@cache
def stand_in():
    from standin import Script, scripted_device

    return scripted_device(Script(launch_ns=2500))


def small_case(name, whole=cases.case_from_name):
    case = whole(name)
    if not case or case.elements <= 128:
        return case
    return whole("row-2-8-balanced" if case.family == "row" else "dag-2-0-zipf")


def tiny_decode(name, whole=decode_cases.case_from_name):
    return whole(name) and whole("decode-tiny-2")


def first_two(configs):
    """The emulator takes seconds to build each candidate of a whole model."""
    return lambda *given: configs(*given)[:2]


def short_suite(path, whole=case_files.read_case_file):
    listed = whole(path)
    return listed[: 2 if path.parent == CASES else 1]


SMALL_WORKLOADS = {
    "gated_matvec": {"width": 64, "rows": 8},
    "stencil": {"side": 8, "steps": 2},
    "conjugate_gradients": {"side": 2},
}


def toy_work(target, whole=user_code.Target.load):
    """In place of an example's function, which must exist. A workload is only made smaller."""
    from fakes import toy

    if target.name in SMALL_WORKLOADS:
        return partial(whole(target), **SMALL_WORKLOADS[target.name])
    defined = ast.parse(target.file.read_text()).body
    assert target.name in [each.name for each in defined if isinstance(each, ast.FunctionDef)]
    x = toy.asarray(np.ones(8, np.float32))
    return lambda: x + 1


selection.has_nvidia_gpu = lambda: True
selection._open_cuda = lambda *_: stand_in()
cases.case_from_name, case_files.read_case_file = small_case, short_suite
decode_cases.case_from_name = tiny_decode
for module in (kernel_configs, read_floor):
    for name in (each for each in dir(module) if each.endswith("_configs")):
        setattr(module, name, first_two(getattr(module, name)))
user_code.Target.load = toy_work
