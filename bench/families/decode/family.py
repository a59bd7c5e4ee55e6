"""The decode family."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.contract.family import Family
from bench.families.decode import cases
from bench.families.decode.cases import DecodeCase
from bench.families.decode.shapes import BF16_BYTES
from bench.model.variant import Variant, lazily, planned_in

_PLANS, _PEERS = "bench.families.decode.plans", "bench.families.decode.peers"
_CONFIGS, _FLOOR = "bench.families.decode.kernel_configs", "bench.families.decode.read_floor"
# Both fixtures, what a check reads back, and a real model's prompt.
_CACHES_ON_HOST = 4


def _ours(name: str, description: str, **more: Any) -> Variant:
    build, configs = lazily(f"{_PLANS}:{name}"), lazily(f"{_CONFIGS}:{name}_configs")
    return Variant(name, description, build, configs, is_traced=True, **more)


class Decode(Family):
    name = "decode"
    name_forms = cases.DECODE_FORM
    problem_class = "bench.families.decode.problem:DecodeProblem"
    views = "bench.families.decode.views:DecodeViews"
    variants = (
        _ours("separate", "a kernel for each operation", colour="orange"),
        _ours("fused", "about five kernels a layer", colour="green"),
        _ours("fused_pdl", "the same with programmatic dependent launch", colour="indigo"),
        _ours("megakernel", "one persistent kernel", is_featured=True, colour="blue"),
        planned_in(
            _PEERS, "torch", "peer: the model in plain PyTorch", role="peer", colour="vermilion"
        ),
        planned_in(
            _PEERS,
            "torch_compile",
            "peer: the same under torch.compile",
            is_tunable=True,
            role="peer",
            colour="purple",
        ),
        planned_in(
            _FLOOR,
            "read",
            "reads a decode step's weights and cache",
            is_tunable=True,
            role="floor",
            check=lazily(f"{_FLOOR}:check_read"),
        ),
    )

    def case_from_name(self, name: str) -> DecodeCase | None:
        return cases.case_from_name(name)

    def case_from_entry(self, entry: Mapping[str, Any], folder: Path) -> Any:
        if self.case_from_name(entry["name"]):
            return super().case_from_entry(entry, folder)
        from bench.families.decode.case_entries import case_from_entry

        return case_from_entry(entry, folder)

    def memory_needed(self, case: DecodeCase) -> tuple[int, int]:
        shape = case.shape
        weights, cache = shape.weight_bytes, shape.cache_bytes(case.cache_capacity)
        # A real model's largest tensor is read whole, perhaps as float32, and then converted.
        reading = 4 * BF16_BYTES * shape.vocabulary * shape.hidden if case.model else 0
        return weights + cache, weights + _CACHES_ON_HOST * cache + reading

    def library_versions(self) -> dict[str, str]:
        from bench.families import pytorch

        return pytorch.versions()
