"""The chain family."""

from bench.contract.family import Family
from bench.families.chain.cases import CHAIN_FORM, Chain, chain_from_name
from bench.families.floors import EMPTY
from bench.model.variant import planned_in
from bench.records.summary import Summary

_PLANS = "bench.families.chain.plans"


class Chains(Family):
    name = "chain"
    name_forms = CHAIN_FORM
    problem_class = "bench.families.chain.problem:ChainProblem"
    views = "bench.families.chain.views:ChainViews"
    launch_cost_cases = "chain-*-0-line"
    variants = (
        planned_in(_PLANS, "native", "launched from compiled code", colour="blue"),
        planned_in(
            _PLANS, "native_pdl", "the same with programmatic dependent launch", colour="indigo"
        ),
        planned_in(_PLANS, "cupy", "launched from Python, as a RawKernel", colour="vermilion"),
        EMPTY,
    )

    def case_from_name(self, name: str) -> Chain | None:
        return chain_from_name(name)

    def summarise(self, summary: Summary) -> None:
        from bench.families.chain.fits import fit_chains

        summary.chain_fits = fit_chains(summary)
