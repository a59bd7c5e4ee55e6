"""The decode family."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.contract.family import Family
from bench.families.decode import cases
from bench.families.decode.cases import DecodeCase
from bench.families.decode.shapes import BF16_BYTES
from bench.model.variant import Variant, lazily

if TYPE_CHECKING:
    from bench.contract.problem import Problem

_PLANS, _PEERS = "bench.families.decode.plans", "bench.families.decode.peers"
# Both fixtures, what a check reads back, and a real model's prompt.
_CACHES_ON_HOST = 4


def _ours(name: str, description: str, **more: Any) -> Variant:
    build, configs = lazily(f"{_PLANS}:{name}"), lazily(f"{_PLANS}:{name}_configs")
    return Variant(name, description, build, configs, **more)


class Decode(Family):
    name = "decode"
    name_forms = cases.DECODE_FORM
    views = "bench.families.decode.views:DecodeViews"
    variants = (
        _ours("separate", "a kernel for each operation", is_traced=True, colour="orange"),
        _ours("fused", "about five kernels a layer", is_traced=True, colour="green"),
        _ours(
            "fused_pdl",
            "the same with programmatic dependent launch",
            is_traced=True,
            colour="indigo",
        ),
        _ours(
            "megakernel", "one persistent kernel", is_traced=True, is_featured=True, colour="blue"
        ),
        Variant(
            "torch",
            "peer: the model in plain PyTorch",
            lazily(f"{_PEERS}:torch_eager"),
            role="peer",
            colour="vermilion",
        ),
        Variant(
            "torch_compile",
            "peer: the same under torch.compile",
            lazily(f"{_PEERS}:torch_compile"),
            lazily(f"{_PEERS}:torch_compile_configs"),
            role="peer",
            colour="purple",
        ),
        _ours(
            "read",
            "reads a decode step's weights and cache",
            role="floor",
            check=lazily(f"{_PLANS}:check_read"),
        ),
    )

    def problem(self, case: DecodeCase, seed: int) -> "Problem":
        from bench.families.decode.problem import DecodeProblem

        return DecodeProblem(case, seed)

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
