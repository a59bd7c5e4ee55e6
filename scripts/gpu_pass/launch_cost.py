"""Decides whether the cost of our stream launch is the machine's or the harness's.

A dearer stream launch inflates every graph speed-up, so ours is set beside plain C++. Fresh
processes take turns, first wherever the system puts them, and then pinned to single CPUs.
"""

import math
import os
import statistics
import sys
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from bench.errors import BenchError
from bench.records.summary import Environment, encode_json, new_run_id
from gpu_pass import launch_timers
from gpu_pass.launch_timers import Times

UNPINNED_TURNS = 3
# On a larger machine this many are spread evenly, which keeps the step near a minute.
MOST_PINNED_CPUS = 4
# Our launch may cost this much more than plain C++'s.
_ALLOWED = 1.10

# Each timing adds one thing to the one before it. The word names that thing.
_FROM_CPP_TO_OURS = {
    "cpp chevrons": "",
    "cpp cuLaunchKernelEx": "call",
    "inside cuLaunchKernelEx": "process",
    "loop stream": "loop",
    "rounds stream": "rounds",
    "run stream": "neighbours",
}
_FINDINGS = {
    "machine": "Plain C++ pays as much, so the cost is this host's and its driver's.",
    "placement": "Plain C++ pays as much, and less on some CPUs, so placement sets the cost.",
    "call": "cuLaunchKernelEx costs more than <<<>>>, even from C++.",
    "process": "The same C++ costs more inside our process.",
    "loop": "Our loop, or the way that we load kernels, costs more than C++ in the same process.",
    "rounds": "The rounds add the cost, with their events, gates and graph instances.",
    "neighbours": "The other variants and libraries of a whole run add the cost.",
}


class LaunchCost(Struct):
    run_id: str
    environment: Environment
    # <<<>>> in a C++ program, and `empty` as stream launches in a whole run.
    cpp_us: float
    ours_us: float
    # The median of each turn's ratio of ours to C++.
    ratio: float
    cause: str
    finding: str
    medians_us: Times
    unpinned_us: list[Times]
    pinned_us: dict[int, Times]


def conclude(unpinned: list[Times], pinned: dict[int, Times], found: Environment) -> LaunchCost:
    def rise(before: str, after: str) -> float:
        return statistics.median(turn[after] / turn[before] for turn in unpinned)

    medians = {name: statistics.median(turn[name] for turn in unpinned) for name in unpinned[0]}
    cpp, *_, ours = _FROM_CPP_TO_OURS
    if rise(cpp, ours) > _ALLOWED:
        _, steepest = max(pairwise(_FROM_CPP_TO_OURS), key=lambda pair: rise(*pair))
        cause = _FROM_CPP_TO_OURS[steepest]
    else:
        # Both processes must be cheaper on a CPU, since one low figure among many may be luck.
        gains = (
            min(medians[name] / times[name] for name in (cpp, "loop stream"))
            for times in pinned.values()
        )
        cause = "placement" if max(gains, default=0) > _ALLOWED else "machine"
    headline = medians[cpp], medians[ours], rise(cpp, ours)
    return LaunchCost(
        new_run_id(), found, *headline, cause, _FINDINGS[cause], medians, unpinned, pinned
    )


def measure(out: Path, scratch: Path) -> LaunchCost:
    """Saves after each turn, so that a later one that hangs loses nothing."""
    unpinned: list[Times] = []
    pinned: dict[int, Times] = {}

    def both_processes(turn: int) -> Times:
        timers = [launch_timers.time_cpp_program, launch_timers.time_our_process]
        first, second = reversed(timers) if turn % 2 else timers
        return first(scratch) | second(scratch)

    for turn in range(UNPINNED_TURNS):
        times = both_processes(turn)
        of_run, environment = launch_timers.time_our_command(scratch / f"run-{turn}")
        unpinned.append(times | of_run)
        out.write_bytes(encode_json(conclude(unpinned, pinned, environment)))
    cpus = sorted(os.sched_getaffinity(0))
    for turn, cpu in enumerate(cpus[:: math.ceil(len(cpus) / MOST_PINNED_CPUS)]):
        os.sched_setaffinity(0, {cpu})  # its children inherit this
        pinned[cpu] = both_processes(turn)
        out.write_bytes(encode_json(conclude(unpinned, pinned, environment)))
    return conclude(unpinned, pinned, environment)


def main() -> None:
    try:
        found = measure(Path(sys.argv[1]), Path(sys.argv[2]))
    except BenchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    for name, microseconds in sorted(found.medians_us.items()):
        print(f"{name:26}{microseconds:6.2f} µs")
    print(f"Ours takes {found.ratio:.2f}x the time of plain C++. {found.finding}")


if __name__ == "__main__":
    main()
