"""The table of variants. Adding one takes a kernel file, a plan builder and a line here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from bench.errors import UsageError, unknown
from bench.families.softmax.cases import Family
from bench.records.ordering import Ordering
from bench.records.summary import COPY_FLOOR, SOFTMAX_FAMILIES, Config

if TYPE_CHECKING:
    from bench.families.softmax.layout import Layout
    from bench.model.plan import Capacity, Plan


@dataclass(frozen=True)
class Variant:
    name: str
    family: Family | Literal["chain", "floor"]
    description: str
    # Takes a layout, or a chain's links, and a capacity; then `config` if it has configs, and
    # `traced` if it has an ordering.
    build: Callable[..., Plan]
    # The configurations worth trying, the default first.
    configs: Callable[[Layout, Capacity], list[Config]] | None = None
    ordering: Ordering | None = None
    output: Literal["softmax", "input", "nothing"] = "softmax"
    same_bits_as: str | None = None
    # Runs only under --peers, or when named.
    is_peer: bool = False
    # On some shapes it keeps exponentials in the output type. In fp16 and bf16 the second rounding
    # can exceed the tolerance, which rules it out of that case but is no fault of the run.
    may_round_twice: bool = False

    def plan(
        self, layout: Layout, capacity: Capacity, config: Config | None = None, **options: int
    ) -> Plan:
        if self.configs is None:
            return self.build(layout, capacity, **options)
        return self.build(layout, capacity, config or self.configs(layout, capacity)[0], **options)


def _function(name: str) -> Callable[..., Any]:
    """Imported when it is first called, so that listing the variants does not wait for NumPy."""
    return lambda *given, **named: resolve_name(f"bench.workloads.{name}")(*given, **named)


VARIANTS = (
    Variant("staged", "row", "the study's four kernels, unfused", _function("study_rows:staged")),
    Variant(
        "fused", "row", "the study's one kernel, up to 4,096 columns", _function("study_rows:fused")
    ),
    Variant(
        "cudnn",
        "row",
        "cudnnSoftmaxForward, accurate",
        _function("libraries:cudnn"),
        may_round_twice=True,
    ),
    Variant("torch", "row", "peer: torch.softmax", _function("libraries:torch"), is_peer=True),
    Variant(
        "triton",
        "row",
        "peer: our Triton kernel",
        _function("libraries:triton"),
        _function("libraries:triton_configs"),
        is_peer=True,
    ),
    Variant(
        "tuned",
        "row",
        "ours: built for the width, rows in registers",
        _function("tuned:tuned"),
        _function("tuned:tuned_configs"),
    ),
    Variant(
        "separate",
        "dag",
        "the study's three kernels",
        _function("study_tiles:separate"),
        ordering=Ordering.PHASES,
    ),
    Variant(
        "phased",
        "dag",
        "the study's persistent kernel with grid barriers",
        _function("study_tiles:phased"),
        ordering=Ordering.PHASES,
        same_bits_as="separate",
    ),
    Variant(
        "dag",
        "dag",
        "the study's persistent kernel with a ready queue",
        _function("study_tiles:dag"),
        ordering=Ordering.PRODUCERS,
        same_bits_as="separate",
    ),
    Variant(
        "pipelined",
        "dag",
        "control: three tuned kernels",
        _function("controls:pipelined"),
        _function("controls:pipelined_configs"),
        Ordering.PHASES,
    ),
    Variant(
        "pipelined_pdl",
        "dag",
        "control: the same with programmatic dependent launch",
        _function("controls:pipelined_pdl"),
        _function("controls:pipelined_configs"),
        Ordering.PHASES,
    ),
    Variant(
        "rowwise",
        "dag",
        "control: a block or cluster a row, no scheduler",
        _function("controls:rowwise"),
        _function("controls:rowwise_configs"),
    ),
    Variant(
        "dataflow",
        "dag",
        "ours: tiles wait in registers for their row",
        _function("dataflow:dataflow"),
        _function("dataflow:dataflow_configs"),
        Ordering.REPEATABLE,
    ),
    Variant("native", "chain", "launched from compiled code", _function("chains:native")),
    Variant(
        "native_pdl",
        "chain",
        "the same with programmatic dependent launch",
        _function("chains:native_pdl"),
    ),
    Variant("cupy", "chain", "launched from Python, as a RawKernel", _function("chains:cupy")),
    Variant(
        "copy",
        "floor",
        "moves the same bytes",
        _function("floors:copy"),
        _function("floors:copy_configs"),
        output="input",
    ),
    Variant("empty", "floor", "an empty kernel", _function("floors:empty"), output="nothing"),
)
BY_NAME = {variant.name: variant for variant in VARIANTS}
_FIXED_LIBRARIES = ("cudnn", "torch")


def select_variants(
    family: Family | Literal["chain"], names: Sequence[str], peers: bool = False
) -> list[Variant]:
    """The named variants of a family, or all of it, with the floors. Empty if none is named."""
    for name in names:
        if name not in BY_NAME:
            raise unknown("variant", name, BY_NAME, f"The variants are {', '.join(BY_NAME)}.")
    fitting = [variant for variant in VARIANTS if variant.family in (family, "floor")]
    if family not in SOFTMAX_FAMILIES:
        fitting.remove(BY_NAME[COPY_FLOOR])
    if names and not any(variant.name in names for variant in fitting):
        return []
    return [
        variant
        for variant in fitting
        if variant.name in names
        or variant.family == "floor"
        or (peers if variant.is_peer else not names)
    ]


def select_tunable(family: Family, names: Sequence[str], peers: bool) -> list[Variant]:
    """The selected variants that have configurations, and the libraries to race them against."""
    selected = select_variants(family, names, peers)
    tunable = [variant.name for variant in VARIANTS if variant.configs]
    if fixed := [name for name in names if name not in tunable]:
        raise UsageError(f"{fixed[0]} has nothing to tune. These have: {', '.join(tunable)}.")
    rivals = [each for each in select_variants(family, [], peers) if each.name in _FIXED_LIBRARIES]
    return [variant for variant in selected if variant.configs] + rivals
