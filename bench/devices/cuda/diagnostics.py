"""Turns NVRTC's report on a user's source into the error that the user should read."""

import re
from pathlib import Path

from bench.errors import BenchError, MachineError, UsageError
from bench.model.plan import Module

# A message is one line, and the indented lines that follow it.
_MESSAGE = re.compile(r"^\S.*(?:\n[ \t].*)*", re.MULTILINE)
_PLACE = re.compile(r"\A(?:.*/)?([^/\n]+?)\((\d+)\): (?=[\w ]*error)")
_ERROR = re.compile(r".*\b(?:error|fatal)\b[^:\n]*:")
_MISSING_FROM_TOOLKIT = re.compile(
    r'cannot open source file "((?:crt|nv|cuda/std)/[\w./]+|cuda_(?:fp16|bf16|runtime)\.h'
    r'|cooperative_groups\.h|mma\.h)"'
)
_HOST_CODE = re.compile(
    r"<<<|\bcu(?:da|blas)[A-Z]|\bstd::(?:vector|string|cout|chrono)|cannot open source file"
)
# NVRTC checks the names of kernels in a file of its own.
_NAME_FILE = "__nv_name_map"
_MOST_ERRORS = 10


def compile_error(module: Module, log: str) -> BenchError:
    file = Path(module.file).name
    if missing := _MISSING_FROM_TOOLKIT.search(log):
        return MachineError(
            f"{file} needs CUDA's header {missing[1]}, which is not installed. Install "
            "launchbench again with its cu13 or cu12 extra."
        )
    messages = filter(_ERROR.match, _MESSAGE.findall(log))
    errors = [_PLACE.sub(r"\1:\2: ", each) for each in messages] or [log.strip()]
    if in_source := [each for each in errors if not each.startswith(_NAME_FILE)]:
        report = "\n".join(in_source[:_MOST_ERRORS])
        advice = bool(_HOST_CODE.search(report)) * (
            "\nOnly device code can be compiled. If this is needed by host code alone, put it "
            "between `#ifndef __CUDACC_RTC__` and `#endif`."
        )
        return UsageError(f"{file} does not compile:\n{report}{advice}")
    # The errors on a kernel's own name say more than those on its signature.
    error = min(errors, key=lambda each: "launchbench" in each)
    name = next((each for each in module.templates if f"({each})" in error), "")
    cause = error.partition("error: ")[2].splitlines()[0].partition(". Input name")[0]
    why = "" if "launchbench" in cause else f": {cause}"
    return UsageError(
        f"{file} has no kernel that can be launched as '{name}'{why}. A kernel's name needs "
        "any namespace and all template arguments, as in 'ops::scale<float, 4>'."
    )
