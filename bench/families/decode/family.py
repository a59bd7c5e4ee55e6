"""The decode family."""

from typing import TYPE_CHECKING, Any

from bench.families.decode import cases
from bench.families.decode.cases import DecodeCase
from bench.model.family import Family, Variant, lazily

if TYPE_CHECKING:
    from bench.model.problem import Problem

_PLANS = "bench.families.decode.plans"


def _ours(name: str, description: str, **more: Any) -> Variant:
    build, configs = lazily(f"{_PLANS}:{name}"), lazily(f"{_PLANS}:{name}_configs")
    return Variant(name, description, build, configs, **more)


class Decode(Family):
    name = "decode"
    name_forms = cases.DECODE_FORM
    variants = (
        _ours("separate", "a kernel for each operation", is_traced=True, colour="orange"),
        _ours("fused", "about five kernels a layer", is_traced=True, colour="green"),
        _ours("fused_pdl", "the same with dependent launch", is_traced=True, colour="indigo"),
        _ours(
            "megakernel", "one persistent kernel", is_traced=True, is_featured=True, colour="blue"
        ),
        _ours(
            "read",
            "reads the same weights and cache",
            role="floor",
            check=lazily(f"{_PLANS}:check_read"),
        ),
    )

    def problem(self, case: DecodeCase, seed: int) -> "Problem":
        from bench.families.decode.problem import DecodeProblem

        return DecodeProblem(case, seed)

    def case_from_name(self, name: str) -> DecodeCase | None:
        return cases.case_from_name(name)
