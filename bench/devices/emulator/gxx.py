"""Runs g++, and reads its error messages."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.errors import MachineError

INCLUDE = Path(__file__).parent / "include"
LIBRARY_FLAGS = (
    *("-std=c++17", "-O2", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden"),
    *("-fno-exceptions", "-fno-strict-aliasing", "-fno-stack-protector", "-U_FORTIFY_SOURCE"),
    "-fno-diagnostics-show-caret",
)
# Naming the libraries leaves out those of the sanitizers, and the slow link with libstdc++.
C_LIBRARIES = ("-nodefaultlibs", "-lm", "-ldl", "-lpthread", "-lc", "-lgcc")

# The linker may put its own name first, and a section after the line.
_LINE = re.compile(r"(?:\S*ld: )?(?P<file>.+?):(?P<line>\d+):(?:\d+:|\(.*?\):)? +(?P<text>.*)")
_ERROR = re.compile(r"(?:(?:fatal error|error|sorry, unimplemented): |(?=undefined reference))(.*)")


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Diagnostic(NamedTuple):
    message: str
    # Where the error is, and then the lines whose templates led to it.
    places: list[Place]


class GxxError(Exception):
    """The argument is all that g++ printed."""

    def diagnostics(self) -> Iterator[Diagnostic]:
        callers: list[Place] = []
        for line in str(self).splitlines():
            if not (found := _LINE.fullmatch(line)):
                callers = []
                continue
            place = Place(found["file"], int(found["line"]))
            if error := _ERROR.fullmatch(found["text"]):
                yield Diagnostic(error[1], [place, *callers])
            elif "required " in found["text"] and not found["text"].startswith("note:"):
                callers.append(place)


@cache
def compiler_version() -> str:
    if sys.platform != "linux" or not shutil.which("g++"):
        raise MachineError(
            "The CPU emulator needs Linux and the g++ compiler, which is not on the PATH. "
            "Install it, for example with: apt install g++"
        )
    return gxx("-dumpfullversion", "-dumpmachine").strip()


def places_of(library: str, offset: int) -> list[Place]:
    """The line of an instruction, and then the lines at which its function was inlined."""
    # It comes with binutils, as the assembler and the linker do.
    command = ["addr2line", "--inlines", f"--exe={library}", hex(offset)]
    found = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace").stdout
    return [Place(file, int(line)) for file, line in re.findall(r"(?m)^(/.*):(\d+)", found)]


def gxx(*arguments: str, source: str = "", folder: Path | None = None) -> str:
    done = subprocess.run(
        ["g++", *arguments],
        input=source,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},  # so that the messages are in English
    )
    if done.returncode:
        raise GxxError(done.stderr.strip())
    return done.stdout
