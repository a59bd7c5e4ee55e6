"""Turns a compiler's report on a user's source into the error that the user should read."""

import re
from pathlib import Path

from bench.devices.cuda.headers import package_with
from bench.errors import BenchError, MachineError, UsageError
from bench.model.plan import Module

# The names of kernels are checked in a file of their own, which NVRTC calls this.
NAME_FILE = "__nv_name_map"

# A message is one line, and the indented lines that follow it.
_MESSAGE = re.compile(r"^\S.*(?:\n[ \t].*)*", re.MULTILINE)
# The preprocessor writes a place as file:line:column, and the compilers as file(line).
_PLACE = re.compile(r"\A(?:.*/)?([^/\n]+?)(?:\((\d+)\)|:(\d+):\d+): (?=[\w ]*error)")
_ERROR = re.compile(r".*\b(?:error|fatal)\b[^:\n]*:")
_MISSING = re.compile(r'open source file "([^"]+)"|fatal error: (\S+): No such file')
_IN_TOOLKIT = re.compile(
    r"(?:crt|nv|cuda/std)/.+|cuda_(?:fp16|bf16|runtime)\.h|cooperative_groups\.h|mma\.h"
)
_OVERLOADED = re.compile(r'overloaded function "(\w+)"( has "C" linkage)?')
_MOST_ERRORS = 10


class CompileError(UsageError):
    def __init__(self, module: Module, log: str) -> None:
        self.file = Path(module.file).name
        messages = filter(_ERROR.match, _MESSAGE.findall(log))
        errors = [_PLACE.sub(r"\1:\2\3: ", each) for each in messages] or [log.strip()]
        # The other errors are about the names of the kernels that were asked for.
        self.in_source = [each for each in errors if not each.startswith(NAME_FILE)]
        self.missing_header = _missing_header(log)
        self.asks_for_cpp20 = bool(re.search(r"#error.*C\+\+20", log))
        # The names of kernels that CUDA uses for functions of its own.
        self.taken_names = sorted(
            {name for name, in_c in _OVERLOADED.findall(log) if in_c or name in module.templates}
        )
        if self.in_source:
            super().__init__(_report(self.file, self.in_source))
        else:
            super().__init__(_no_such_kernel(module, errors))


def compile_error(module: Module, log: str) -> BenchError:
    file = Path(module.file).name
    if _IN_TOOLKIT.fullmatch(header := _missing_header(log)):
        return MachineError(
            f"{file} needs CUDA's header {header}, which is not installed. Install "
            "launchbench again with its cu13 or cu12 extra."
        )
    if "host compiler" in log and "nvcc fatal" in log:
        return MachineError(f"nvcc needs g++ to build {file}, and says: {log.strip()}")
    return CompileError(module, log)


def without_nvcc(by_nvrtc: CompileError) -> UsageError:
    cure = package_with(by_nvrtc.missing_header) and _cure(by_nvrtc.missing_header)
    return UsageError(
        f"{by_nvrtc}{cure}\nThis is NVRTC's report, which builds device code only. A source "
        "with host code needs nvcc: install the cu13 extra, or put CUDA's nvcc on the PATH."
    )


def neither_builds(by_nvrtc: CompileError, by_nvcc: CompileError) -> UsageError:
    """Each compiler refuses some code that the other takes. A line that both refuse is wrong."""
    if not by_nvcc.in_source:
        return by_nvcc
    places = set(map(_place, by_nvrtc.in_source))
    agreed = [each for each in by_nvcc.in_source if _place(each) in places]
    report = _report(by_nvcc.file, agreed or by_nvcc.in_source)
    if by_nvcc.missing_header:
        report += _cure(by_nvcc.missing_header)
    if not agreed:
        first = by_nvrtc.in_source[0].splitlines()[0]
        report += f"\nThat is nvcc's report. NVRTC, which takes no host code, stopped at {first}"
    return UsageError(report)


def _report(file: str, errors: list[str]) -> str:
    return "\n".join([f"{file} does not compile:", *errors[:_MOST_ERRORS]])


def _place(error: str) -> str:
    return error.partition(": ")[0]


def _missing_header(log: str) -> str:
    found = _MISSING.search(log)
    return found[1] or found[2] if found else ""


def _cure(header: str) -> str:
    if package := package_with(header):
        return f"\n{header} comes with a package that is not installed. Run: pip install {package}"
    return f"\n{header} was not found. Give its folder to the workload, as `include=`."


def _no_such_kernel(module: Module, errors: list[str]) -> str:
    # The errors on a kernel's own name say more than those on its signature.
    error = min(errors, key=lambda each: "launchbench::" in each)
    name = next((each for each in module.templates if f"({each})" in error), "")
    cause = error.partition("error: ")[2].splitlines()[0].partition(". Input name")[0]
    why = "" if "launchbench" in cause else f": {cause}"
    return (
        f"{Path(module.file).name} has no kernel that can be launched as '{name}'{why}. A "
        "kernel's name needs any namespace and all template arguments, as in "
        "'ops::scale<float, 4>'."
    )
