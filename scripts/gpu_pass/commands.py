"""What a step of a GPU pass is, and what its commands are."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# The harness is what all families share, so a fault in it counts against them all.
Family = Literal["softmax", "chain", "loop", "decode", "workloads", "compare", "harness"]

BENCH = "{python} -m bench"
PYTEST = "{python} -m pytest -v --require-gpu"


class Check(NamedTuple):
    """The tests or one sanitizer, and the family in which they look for faults."""

    tool: str
    family: Family


@dataclass(frozen=True)
class Command:
    # {python} is the interpreter, {out} a folder that goes into the archive and {scratch} one that
    # does not. A last word >FILE takes standard output.
    line: str
    check: Check | None = None
    # Returns the reason not to run it on this machine, if there is one.
    why_skipped: Callable[[], str | None] = lambda: None

    def words(self, **places: object) -> list[str]:
        """A place is filled in after splitting, so that it may hold spaces."""
        return [word.format(**places) for word in shlex.split(self.line)]


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    # An estimate for an H100 with 16 cores and empty caches. It starts only if this much is left.
    seconds: int
    # By the names of their logs.
    commands: Mapping[str, Command]
    family: Family = "harness"
    # What gpu-record takes from {out}, and its place in results/ after the GPU's name.
    records: Mapping[str, str] = field(default_factory=dict)
    # These compile what it needs. Those of all steps run together, before anything is timed.
    builds: Mapping[str, Command] = field(default_factory=dict)
    # It times nothing, so its commands start together.
    shares_gpu: bool = False
    # Without this it sees none of the tuner's winners, and so runs the default configurations.
    is_tuned: bool = False


def kernel_builds(name: str, *selectors: str) -> dict[str, Command]:
    """Builds the default kernels of these cases."""
    return beside_doctor(f"build-{name}", f"-m gpu_pass.build {shlex.join(selectors)}")


def beside_doctor(name: str, python_arguments: str) -> dict[str, Command]:
    """`doctor` fills Numba's cache, whose index can go wrong if two processes write it at once."""
    own_cache = f"env NUMBA_CACHE_DIR={{scratch}}/numba-{name}"
    return {name: Command(f"{own_cache} {{python}} {python_arguments}")}
