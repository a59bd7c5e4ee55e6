"""The chain family."""

from typing import TYPE_CHECKING

from bench.contract.family import Family
from bench.families.chain.cases import CHAIN_FORM, Chain, chain_from_name
from bench.families.floors import EMPTY
from bench.model.variant import Variant, lazily
from bench.records.summary import Summary

if TYPE_CHECKING:
    from bench.contract.problem import Problem

_PLANS = "bench.families.chain.plans"


class Chains(Family):
    name = "chain"
    name_forms = CHAIN_FORM
    views = "bench.families.chain.views:ChainViews"
    launch_cost_cases = "chain-*-0-line"
    variants = (
        Variant("native", "launched from compiled code", lazily(f"{_PLANS}:native"), colour="blue"),
        Variant(
            "native_pdl",
            "the same with programmatic dependent launch",
            lazily(f"{_PLANS}:native_pdl"),
            colour="indigo",
        ),
        Variant(
            "cupy",
            "launched from Python, as a RawKernel",
            lazily(f"{_PLANS}:cupy"),
            colour="vermilion",
        ),
        EMPTY,
    )

    def problem(self, case: Chain, seed: int) -> "Problem":
        from bench.families.chain.problem import ChainProblem

        return ChainProblem(case)

    def case_from_name(self, name: str) -> Chain | None:
        return chain_from_name(name)

    def summarise(self, summary: Summary) -> None:
        from bench.families.chain.fits import fit_chains

        summary.chain_fits = fit_chains(summary)
