"""Checks a step's logits, its next token and its cache. No check lets NaN pass."""

import numpy as np

from bench.errors import CheckError
from bench.families.decode.reference import Entries, forward
from bench.model.family import Variant
from bench.model.plan import Memory, Plan
from bench.model.problem import Checker


class DecodeChecker(Checker):
    def __init__(self, problem, values) -> None:
        self._problem, self._values = problem, values

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        problem, values = self._problem, self._values
        for each in plan.intermediates:
            each.decode(memory.read(each.buffer))
        position = int(values["position"][0])
        given = Entries(values["keys"], values["values"])
        cache = Entries(
            *(
                memory.read(each).reshape(problem.cache_shape)
                for each in (problem.keys, problem.values)
            )
        )
        for name, before, after in zip(Entries._fields, given, cache, strict=True):
            changed = before.view(np.uint16) != after.view(np.uint16)
            changed[:, :, position] = False
            if changed.any():
                raise CheckError(f"the cache's {name} changed at {np.argwhere(changed)[0]}")
        stored = cache.at(slice(position, position + 1))
        step = forward(problem.model, values["token"], given.at(slice(position)), stored)
        logits, worst = memory.read(problem.logits), 0.0
        for name, got, right, rounding in (
            ("keys", stored.keys, step.entries.keys, 2**-8),
            ("values", stored.values, step.entries.values, 2**-8),
            ("logits", logits, step.logits, 0),
        ):
            allowed = rounding * np.abs(right) + 5e-5 * np.sqrt(np.mean(right**2))
            shares = np.abs(got.astype(np.float64) - right) / allowed
            if not shares.max() <= 1:
                at = tuple(np.argwhere(~(shares <= 1))[0].tolist())
                raise CheckError(f"{name} at {at} is {float(got[at]):.8g}, not {right[at]:.8g}")
            worst = float(shares.max())
        if (token := memory.read(problem.next_token)[0]) != logits.argmax():
            raise CheckError(f"the next token is {token}, not {logits.argmax()}")
        return worst
