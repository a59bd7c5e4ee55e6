"""A decode case as the runner and the plans see it."""

import hashlib
import threading
from functools import cached_property
from math import prod

import numpy as np
from ml_dtypes import bfloat16

from bench.contract.problem import TIMED_FIXTURE, Arrays, Problem
from bench.families.decode.cases import DecodeCase
from bench.families.decode.checks import DecodeChecker
from bench.families.decode.model_files import naming, weights_folder
from bench.families.decode.model_weights import read_weights
from bench.families.decode.reference import Entries, Model, prefill, rope_tables
from bench.families.decode.seeded import seeded_cache, seeded_weights
from bench.families.decode.shapes import Weights, by_role
from bench.model.plan import Array, Buffer, Memory, Plan
from bench.records.files import hash_bytes
from bench.records.summary import CaseRecord

# The values after the decoded position are this much too large, so that attending to them shows
# even within the tolerance of bfloat16. They are finite, as PyTorch multiplies them by zero.
_STALE_FACTOR = 1024
# On a large GPU, each layer adds about a megabyte of traces to a run.
_SAVED_TRACE_LAYERS = 4


class DecodeProblem(Problem):
    """The weights are made when first needed, since a problem is also built just for its hash."""

    case: DecodeCase
    operation = "decode"
    main_output = "logits"
    # A candidate is a whole model to compile and to check.
    tuning_patience = 20.0

    def __init__(self, case: DecodeCase, seed: int = 0) -> None:
        self.case, self.shape, self._seed = case, case.shape, seed
        # The timed position. A plan may be tuned for it, but must be right for any in the cache.
        self.position = case.position
        self.cache_capacity = case.cache_capacity
        shape = self.shape
        self.cache_shape = shape.layers, shape.kv_heads, self.cache_capacity, shape.head_width
        self._rope = rope_tables(shape, self.cache_capacity)
        self.cosines, self.sines = map(Buffer.holding, self._rope)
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
        self.has_small_traces = shape.layers <= _SAVED_TRACE_LAYERS
        self._lock = threading.Lock()

    @property
    def weights(self) -> Weights[Buffer]:
        # The tuner builds plans in several threads, and all must get the same buffers.
        with self._lock:
            return self._made[0]

    @property
    def model(self) -> Model:
        with self._lock:
            return Model(self.shape, self._made[1], *self._rope)

    @cached_property
    def _made(self) -> tuple[Weights[Buffer], Weights[Array]]:
        if source := self.case.model:
            with naming(source):
                arrays = read_weights(weights_folder(source), self.shape)
        else:
            arrays = seeded_weights(self.shape, self._seed)
        buffers = {
            role: Buffer(each.dtype, each.size, each, role, is_read_only=True)
            for role, each in arrays.items()
        }
        return by_role(buffers), by_role(arrays)

    @property
    def sha256(self) -> str:
        return hash_bytes(repr((self.case.family, self.case.sizes)).encode())

    def input_sha256(self) -> str:
        digest = hashlib.sha256(self.sha256.encode())
        if self.case.model:
            digest.update(repr((self.shape, self.case.tokens)).encode())
            for role in self.shape.weight_shapes:
                digest.update(getattr(self.model.weights, role).view(np.uint8).data)
        return digest.hexdigest()

    def record(self) -> CaseRecord:
        case = self.case
        return CaseRecord(
            case.family,
            bytes_moved=case.bytes_moved,
            sizes=case.sizes,
            own_input=case.model is not None,
            dtype="bf16",
        )

    def checker(self, values: Arrays) -> DecodeChecker:
        return DecodeChecker(self.model, {**self.inputs, **self.outputs}, values)

    def fixture(self, number: int) -> Arrays:
        """The second input has another token, a later position and another cache."""
        if number != TIMED_FIXTURE:
            return self.seeded_fixture(number, self.cache_capacity - 1)
        if not self.case.tokens:
            return self.seeded_fixture(number, self.position)
        in_order = np.minimum(np.arange(self.cache_capacity), self.position)
        return _inputs(self._token(number), self.position, self._prompt_entries(in_order))

    def seeded_fixture(self, number: int, position: int) -> Arrays:
        rng = np.random.default_rng([self._seed, number])
        if self.case.tokens:
            # Only a trained model's own entries have the sizes that it expects.
            cache = self._prompt_entries(rng.integers(self.position + 1, size=self.cache_capacity))
        else:
            cache = Entries(*(seeded_cache(rng, self.cache_shape) for _ in Entries._fields))
        return _inputs(self._token(number), position, cache)

    def prepare(self, memory: Memory, plan: Plan, values: Arrays) -> None:
        super().prepare(memory, plan, values)
        for name, buffer in self.inputs.items():
            memory.write(buffer, values[name])

    def shaped(self, name: str, values: Array) -> Array:
        return values.reshape(self.cache_shape) if name in Entries._fields else values

    def _token(self, number: int) -> int:
        rng, vocabulary = np.random.default_rng(self._seed), self.shape.vocabulary
        timed = self.case.tokens[-1] if self.case.tokens else int(rng.integers(vocabulary))
        step = int(rng.integers(1, max(2, vocabulary)))
        return (timed + step * (number - TIMED_FIXTURE)) % vocabulary

    def _prompt_entries(self, positions: Array) -> Entries:
        return Entries(*(each.take(positions, axis=2) for each in self._prompt_cache))

    @cached_property
    def _prompt_cache(self) -> Entries:
        return prefill(self.model, np.array(self.case.tokens))


def _inputs(token: int, position: int, cache: Entries) -> Arrays:
    """The entries that the step must write are NaN, so that old ones cannot pass for them."""
    cache.keys[:, :, position] = cache.values[:, :, position] = np.nan
    cache.values[:, :, position + 1 :] *= bfloat16(_STALE_FACTOR)
    scalars = {"token": token, "position": position}
    return {name: np.array([each], np.int32) for name, each in scalars.items()} | cache._asdict()
