"""Kernel names, short enough to read."""

import re

_NOISE = re.compile(
    r"\(anonymous namespace\)::|<unnamed>::|\b\w{1,80}::|\((?:unsigned )?\w+\)(?=\d)"
)
_VOID = re.compile(r"\bvoid (?=\w)")
_LONGEST_READ = 4000


def short_name(name: str, most: int = 60) -> str:
    """Without its return type, namespaces and parameters. Template arguments tell kernels apart."""
    brief = _VOID.sub("", _NOISE.sub("", name[:_LONGEST_READ]))
    start = angles = brackets = 0
    for at, character in enumerate(brief):
        if not (angles or brackets):
            if character == "(" and at > start and brief[at - 1] != " ":
                return clipped(brief[start:at], most)
            start = at + 1 if character == " " else start
        brackets += (character == "(") - (character == ")")
        # Within brackets these are comparisons.
        angles += 0 if brackets else (character == "<") - (character == ">")
    return clipped(brief or name, most)


def base_name(name: str, most: int = 40) -> str:
    return clipped(short_name(name, _LONGEST_READ).partition("<")[0] or name, most)


def clipped(text: str, most: int = 60) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
