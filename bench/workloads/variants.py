"""The table of variants. Adding one takes a kernel file, a plan builder and a line here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from bench.errors import unknown
from bench.plan import Plan
from bench.records.traces import Ordering
from bench.workloads import dataflow, floors, study_rows, study_tiles, tuned
from bench.workloads.cases import Family


@dataclass(frozen=True)
class Variant:
    name: str
    family: Family | Literal["floor"]
    description: str
    # Takes a layout and a capacity; also `traced=True` if the variant has an ordering.
    build: Callable[..., Plan]
    ordering: Ordering | None = None
    output: Literal["softmax", "input", "nothing"] = "softmax"
    same_bits_as: str | None = None


VARIANTS = (
    Variant("staged", "row", "the study's four kernels, unfused", study_rows.staged),
    Variant("fused", "row", "the study's one kernel, up to 4,096 columns", study_rows.fused),
    Variant("cudnn", "row", "cudnnSoftmaxForward, accurate", study_rows.cudnn),
    Variant("tuned", "row", "ours: built for the width, rows in registers", tuned.tuned),
    Variant("separate", "dag", "the study's three kernels", study_tiles.separate, Ordering.PHASES),
    Variant(
        "phased",
        "dag",
        "the study's persistent kernel with grid barriers",
        study_tiles.phased,
        Ordering.PHASES,
        same_bits_as="separate",
    ),
    Variant(
        "dag",
        "dag",
        "the study's persistent kernel with a ready queue",
        study_tiles.dag,
        Ordering.PRODUCERS,
        same_bits_as="separate",
    ),
    Variant(
        "dataflow",
        "dag",
        "ours: tiles wait in registers for their row",
        dataflow.dataflow,
        Ordering.REPEATABLE,
    ),
    Variant("copy", "floor", "moves the same bytes", floors.copy, output="input"),
    Variant("empty", "floor", "an empty kernel", floors.empty, output="nothing"),
)
BY_NAME = {variant.name: variant for variant in VARIANTS}


def select_variants(family: Family, names: Sequence[str]) -> list[Variant]:
    """The named variants of a family, or all of it, with the floors. Empty if none is named."""
    for name in names:
        if name not in BY_NAME:
            raise unknown("variant", name, BY_NAME, f"The variants are {', '.join(BY_NAME)}.")
    fitting = [variant for variant in VARIANTS if variant.family in (family, "floor")]
    if not names:
        return fitting
    if not any(variant.name in names for variant in fitting):
        return []
    return [variant for variant in fitting if variant.name in names or variant.family == "floor"]
