"""The results that CUTLASS's profiler prints into the same log."""

import re

from bench.counters.record import CutlassResult

_PROBLEM = re.compile(r"Problem ID: +\d+")
_END = re.compile(r"={10,}|==PROF==|CSV Results:")


def cutlass_results(text: str) -> list[CutlassResult]:
    parts = _PROBLEM.split(text)[1:] if "Problem ID:" in text else []
    results = (_result(_END.split(part, maxsplit=1)[0]) for part in parts)
    return [result for result in results if result]


def _result(block: str) -> CutlassResult | None:
    def field(name: str, value: str) -> str | None:
        found = re.search(rf"(?<!\S){name}: +({value})", block)
        return found[1] if found else None

    if not (operation := field("Operation", r"\S+")):
        return None
    moved, flops = field("Bytes", r"\d{1,18}(?= +bytes)"), field("FLOPs", r"\d{1,18}(?= +flops)")
    runtime = field("Runtime", r"\d+(?:\.\d+)?(?:e[-+]\d\d)?(?= +ms)")
    return CutlassResult(
        operation,
        status=field("Status", r"Success|Error \w+|\w+"),
        verification=field("Verification", r"\w+"),
        disposition=field("Disposition", r"(?:Not |Invalid )?\w+"),
        bytes=int(moved) if moved else None,
        flops=int(flops) if flops else None,
        runtime_ms=float(runtime) if runtime else None,
    )
