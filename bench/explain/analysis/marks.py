"""The ranges with which a program marks its steps."""

import re
from collections.abc import Iterator

import numpy as np

from bench.explain.readers.arrays import groups
from bench.explain.readers.timeline import Ranges
from bench.model.plan import Array

# vLLM names each step execute_, followed by its batch's sizes.
_STEP = re.compile(
    r"(?<![a-z])(?i:step|iter|iteration)(?![a-z])|(?<=[a-z])(?:Step|Iteration)(?![a-z])"
    r"|^execute_.*context_"
)
# These often name only a part of a step.
_PERHAPS_A_STEP = re.compile(r"(?<![a-z])(?i:batch|forward|decode|inference)(?![a-z])")
_NUMBER = re.compile(r"\d+")
_LAYER = re.compile(r"(?i)layer|block")
_PART_OF_A_STEP = re.compile(r"(?i)optim|sched|norm|att(en)?tion|attn|mlp|::|\.step\b")
# Of two marks, the finer is taken if it holds this share of the coarser one's launches.
_NEARLY_ALL = 0.8


def holding(marks: Ranges, times: Array) -> tuple[Array, Array]:
    """For each of these outermost ranges, find the slice of the ascending times that lies in it."""
    starts, stops = np.searchsorted(times, (marks.start, marks.end))
    return starts, np.minimum(stops, np.append(starts[1:], len(times)))


def general_name(name: str) -> str:
    """A name that is the same for "step 7" and "step 8"."""
    return _NUMBER.sub("N", name)


def shared_name(ranges: Ranges) -> str:
    first = ranges.name_of(0)
    return first if (ranges.name == ranges.name[0]).all() else general_name(first)


def names_a_layer(name: str) -> bool:
    return bool(_LAYER.search(name))


def step_ranges(ranges: Ranges, process: int) -> Iterator[Ranges]:
    """Yield the ranges of each name that could mean a step."""
    families = ranges.renamed(general_name)
    chosen = np.flatnonzero(families.is_named(_could_be_a_step) & (ranges.process == process))
    return (ranges[chosen[at]] for _, at in groups(families.name[chosen]))


def _could_be_a_step(name: str) -> bool:
    is_a_part = names_a_layer(name) or _PART_OF_A_STEP.search(name)
    return not is_a_part and bool(_STEP.search(name) or _PERHAPS_A_STEP.search(name))


def best_marks(candidates: list[Ranges], launched: Array) -> Ranges | None:
    """Choose the finest marks that hold most of the launches made at these ascending times."""
    held = []
    for marks in (each.outermost for each in candidates if len(each)):
        starts, stops = holding(marks, launched)
        count, used = int((stops - starts).sum()), int(np.count_nonzero(stops > starts))
        # A long warm-up may come before the marks, but they must hold what runs among them.
        among, least = stops[-1] - starts[0], 0.5
        if not _STEP.search(shared_name(marks)):
            among, least = among if used > 1 else len(launched), _NEARLY_ALL
        if count and count >= least * among:
            held.append((used, count, marks))
    most = max((count for _, count, _ in held), default=0)
    nearly_all = [each for each in held if each[1] >= _NEARLY_ALL * most]
    return max(nearly_all, key=lambda each: each[:2])[2] if held else None
