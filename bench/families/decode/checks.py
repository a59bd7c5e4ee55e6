"""Checks a step's cache, its logits and its next token. No check lets NaN pass."""

from collections.abc import Mapping

import numpy as np

from bench.contract.problem import Arrays, Checker
from bench.errors import CheckError
from bench.families.decode import tolerance
from bench.families.decode.reference import Entries, Model, Step, forward
from bench.model.plan import Array, Buffer, Memory, Plan
from bench.model.variant import Variant


class DecodeChecker(Checker):
    """A new cache entry that lies near a tie may round either way, and the later layers see that.

    Allowing for it would take a tolerance that also lets a missed position pass. So before a
    variant fails, the reference runs again and attends to the very entries that the variant stored.
    Each of those is itself checked.
    """

    def __init__(self, model: Model, buffers: Mapping[str, Buffer], values: Arrays) -> None:
        self._model, self._buffers, self._values = model, buffers, values
        self._position = int(values["position"][0])
        self._past = Entries(values["keys"], values["values"]).at(slice(self._position))
        self._exact = exact = forward(model, values["token"], self._past)
        self.expected = {"logits": exact.logits}
        self._sensitivity = tolerance.sensitivity(model, values["token"], self._past, exact)
        self._by_entries = {_bits(*exact.entries.rounded()): exact}
        # By the plan's identity. The plan is kept, so that no other takes that identity.
        self._first_launches: dict[int, tuple[Plan, bytes]] = {}

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        # A plan reports a wait that gave up by raising here, and that explains any other fault.
        for each in plan.intermediates:
            each.decode(memory.read(each.buffer))
        for name in ("token", "position"):
            if (found := memory.read(self._buffers[name])[0]) != self._values[name][0]:
                raise CheckError(f"it changed its input {name} to {found}")
        stored = Entries(*(self._new_entries(name, memory) for name in Entries._fields))
        logits, token = (memory.read(self._buffers[name]) for name in ("logits", "next_token"))
        is_peer = variant.role == "peer"
        precision = tolerance.BF16 if is_peer else tolerance.FP32
        try:
            worst = self._check_values(logits, stored, self._exact, precision)
        except CheckError:
            worst = self._check_values(logits, stored, self._following(stored), precision)
        if token[0] != logits.argmax():
            raise CheckError(
                f"the next token is {token[0]}, and the largest logit is at {logits.argmax()}"
            )
        # Our kernels sum in a fixed order, so any difference between two launches is a race.
        bits = _bits(logits, *stored)
        if not is_peer and self._first_launches.setdefault(id(plan), (plan, bits))[1] != bits:
            raise CheckError("the logits or the new cache entries differ from its first launch's")
        return worst

    def _new_entries(self, name: str, memory: Memory) -> Array:
        """Raises unless the rest of this half of the cache is as it was."""
        before, slot = self._values[name], np.s_[:, :, self._position : self._position + 1]
        after = memory.read(self._buffers[name]).reshape(before.shape)
        new = after[slot].copy()
        after[slot] = before[slot]
        # Whole words are compared, which is quicker.
        changed = after.view(np.uint64) != before.view(np.uint64)
        if changed.any():
            layer, head, position, _ = np.unravel_index(changed.argmax(), changed.shape)
            raise CheckError(
                f"it changed the cached {name} of position {position} in layer {layer}, head "
                f"{head}, while it decoded position {self._position}"
            )
        return new

    def _check_values(
        self, logits: Array, stored: Entries, right: Step, precision: tolerance.Precision
    ) -> float:
        with np.errstate(invalid="ignore"):
            of_entries = [
                tolerance.error_shares(*each, precision, is_bf16=True)
                for each in zip(stored, right.entries, self._sensitivity.entries, strict=True)
            ]
        # The layer comes first, so that the message names the earliest fault.
        shares = np.stack(of_entries, axis=1)
        if at := _first_excess(shares):
            layer, half, head, _, element = at
            got, exact = (each[half][layer, head, 0, element] for each in (stored, right.entries))
            raise CheckError(
                f"element {element} of the new {('key', 'value')[half]} in layer {layer}, head "
                f"{head}, is {float(got):.8g}, not {exact:.8g}"
            )
        of_logits = tolerance.error_shares(
            logits, right.logits, self._sensitivity.logits, precision
        )
        if at := _first_excess(of_logits):
            raise CheckError(f"logit {at[0]} is {logits[at]:.8g}, not {right.logits[at]:.8g}")
        return float(max(shares.max(), of_logits.max()))

    def _following(self, stored: Entries) -> Step:
        if (key := _bits(*stored)) not in self._by_entries:
            # An entry that is not finite fails its own check, and would only spoil the others'.
            usable = Entries(*(np.where(np.isfinite(each), each, 0) for each in stored))
            self._by_entries[key] = forward(self._model, self._values["token"], self._past, usable)
        return self._by_entries[key]


def _bits(*arrays: Array) -> bytes:
    return b"".join(each.tobytes() for each in arrays)


def _first_excess(shares: Array) -> tuple[int, ...]:
    """Return the index of the first share that is not at most 1, or an empty tuple."""
    holds = shares <= 1
    return () if holds.all() else tuple(map(int, np.unravel_index(holds.argmin(), holds.shape)))
