"""A decode case as the runner and the plans see it."""

from functools import cached_property
from math import prod

import numpy as np
from ml_dtypes import bfloat16

from bench.families.decode.cases import DecodeCase
from bench.families.decode.checks import DecodeChecker
from bench.families.decode.reference import Model, rope_tables
from bench.families.decode.seeded import QK_SIZE, normal_rows, seeded_weights
from bench.families.decode.shapes import Weights, by_role
from bench.model.plan import Array, Buffer, Memory, Plan
from bench.model.problem import TIMED_FIXTURE, Arrays, Problem
from bench.records.files import hash_bytes
from bench.records.summary import CaseRecord


class DecodeProblem(Problem):
    """The weights are made when first needed, since a problem is also built just for its hash."""

    case: DecodeCase
    operation = "decode step"

    def __init__(self, case: DecodeCase, seed: int = 0) -> None:
        self.case, self.shape, self._seed = case, case.shape, seed
        # The timed position. A plan may be tuned for it, but must be right for any in the cache.
        self.position = case.position
        self.cache_capacity = case.cache_capacity
        shape = self.shape
        self.cache_shape = shape.layers, shape.kv_heads, self.cache_capacity, shape.head_width
        self.cosines, self.sines = map(Buffer.holding, rope_tables(shape, self.cache_capacity))
        self.token, self.position_input = Buffer.empty(np.int32, 1), Buffer.empty(np.int32, 1)
        self.keys, self.values = (Buffer.empty(bfloat16, prod(self.cache_shape)) for _ in "kv")
        self.logits = Buffer.empty(np.float32, shape.vocabulary)
        self.next_token = Buffer.empty(np.int32, 1)
        self.inputs = {
            "token": self.token,
            "position": self.position_input,
            "keys": self.keys,
            "values": self.values,
        }
        self.outputs = {"logits": self.logits, "next_token": self.next_token}

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return seeded_weights(self.shape, self._seed)

    @cached_property
    def weights(self) -> Weights[Buffer]:
        return by_role({role: Buffer.holding(each) for role, each in self._arrays.items()})

    @cached_property
    def model(self) -> Model:
        return Model(
            self.shape, by_role(self._arrays), *rope_tables(self.shape, self.cache_capacity)
        )

    @property
    def sha256(self) -> str:
        return hash_bytes(repr((self.shape, self.position)).encode())

    def record(self) -> CaseRecord:
        return CaseRecord(self.case.family, bytes_moved=self.case.bytes_moved)

    def checker(self, values: Arrays) -> DecodeChecker:
        return DecodeChecker(self, values)

    def fixture(self, number: int) -> Arrays:
        position = self.position if number == TIMED_FIXTURE else self.cache_capacity - 1
        return self.seeded_fixture(number, position)

    def seeded_fixture(self, number: int, position: int) -> Arrays:
        rng = np.random.default_rng([self._seed, number])
        keys, values = (normal_rows(rng, self.cache_shape, QK_SIZE) for _ in "kv")
        keys[:, :, position] = values[:, :, position] = np.nan
        return {
            "token": rng.integers(self.shape.vocabulary, size=1, dtype=np.int32),
            "position": np.array([position], np.int32),
            "keys": keys,
            "values": values,
        }

    def prepare(self, memory: Memory, plan: Plan, values: Arrays) -> None:
        super().prepare(memory, plan, values)
        for name, buffer in self.inputs.items():
            memory.write(buffer, values[name])
