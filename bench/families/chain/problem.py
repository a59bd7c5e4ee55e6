"""A chain as the runner sees it. It has no input, and its output is the proof of its order."""

from typing import Any

from bench.contract.problem import Arrays, Checker, Problem
from bench.errors import UnsupportedError
from bench.families.chain.cases import Chain
from bench.families.chain.lifecycle_samples import LifecycleSamples
from bench.families.chain.plans import Links
from bench.model.plan import Memory, Plan
from bench.model.variant import Variant
from bench.records.files import hash_bytes, life_file
from bench.records.folder import CaseResult
from bench.records.summary import CaseRecord, Settings


class ChainProblem(Links, Problem):
    def __init__(self, case: Chain, seed: int) -> None:
        super().__init__(case.shape)
        self.case, self.outputs = case, {"spans": self.spans}
        # The samples of the graph's life, or the reason that there are none.
        self._life: LifecycleSamples | str | None = None

    @property
    def sha256(self) -> str:
        return hash_bytes(self.case.name.encode())

    def record(self) -> CaseRecord:
        return CaseRecord("chain", chain=self.shape)

    def checker(self, values: Arrays) -> Checker:
        return _OrderChecker(self)

    def after_rounds(self, variant: str, device: Any, settings: Settings) -> None:
        if variant != "native":
            return
        from bench.devices.cuda.driver import optional_work
        from bench.families.chain.graph_lifecycle import time_lifecycle

        try:
            with optional_work():
                self._life = time_lifecycle(device, self.shape, settings.rounds)
        except UnsupportedError as reason:
            self._life = str(reason)

    def add_findings(self, result: CaseResult) -> None:
        if not (self._life and result.timings and "native" in result.record.passed):
            return
        if isinstance(self._life, str):
            result.timings.missing_life = self._life
        else:
            result.timings.life = self._life.summarise()
            result.files[life_file(result.name)] = self._life.to_csv()


class _OrderChecker(Checker):
    def __init__(self, links: Links) -> None:
        self._links = links

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        self._links.check(memory.read(self._links.spans))
        return 0.0
