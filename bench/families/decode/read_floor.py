"""The floor `read`, which streams what a step must read, and its check."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from bench.errors import CheckError
from bench.families.decode.kernel_arguments import Scratch, model_defines, step_argument
from bench.families.decode.problem import DecodeProblem
from bench.families.decode.shapes import BF16_BYTES
from bench.families.sizes import ceil_div
from bench.model.plan import Array, Buffer, Capacity, Kernel, Launch, Memory, Module, Plan
from bench.model.variant import Config

_VECTOR_BYTES = 16
# Threads, and vectors a thread. Short-lived blocks balance the load among SMs by themselves.
_PIECES = ((512, 4), (256, 4), (256, 8), (512, 2), (512, 8))


def read(problem: DecodeProblem, capacity: Capacity, config: Config) -> Plan:
    threads, vectors = config["threads"], config["vectors"]
    module = Module.of(
        "decode/read.cu",
        THREADS=threads,
        VECTORS=vectors,
        STREAM_LOADS=config["ld_cs"],
        TIES_HEAD=problem.shape.ties_head,
        **model_defines(problem),
    )
    pieces = _count_pieces(problem, threads * vectors)
    blocks = min(pieces, capacity.sms * config["blocks_per_sm"] or pieces)
    arguments = step_argument(problem, Scratch()), np.int32(pieces), _proof(problem).sums
    return Plan((Launch(Kernel(module, "read_all", threads), blocks, arguments),))


def read_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    """With `blocks_per_sm` at zero, there is a block for each piece."""
    default, *others = (
        {"threads": threads, "vectors": vectors, "blocks_per_sm": 0, "ld_cs": 1}
        for threads, vectors in _PIECES
    )
    striding = [{"blocks_per_sm": 2}, {"blocks_per_sm": 4}, {"blocks_per_sm": 1, "vectors": 8}]
    return [default, *others, *(default | change for change in ({"ld_cs": 0}, *striding))]


def check_read(problem: DecodeProblem, memory: Memory, run: Callable[[], None]) -> None:
    proof = _proof(problem)
    memory.reset(proof.sums)
    run()
    token, position = (memory.read(each)[0] for each in (problem.token, problem.position_input))
    caches = (memory.read(each) for each in (problem.keys, problem.values))
    parts = [cache.reshape(problem.cache_shape)[:, :, : position + 1] for cache in caches]
    if not problem.shape.ties_head:
        parts.append(problem.model.weights.embedding[token])
    expected = proof.sum_of_weights + sum(map(_sum_of_words, parts))
    if (_sum_of_words(memory.read(proof.sums)) - expected) % 2**32:
        raise CheckError("what it read does not add up to the weights and the cache")


class _Proof:
    """All of a problem's plans for `read` leave their sums here, where the check finds them."""

    def __init__(self, problem: DecodeProblem) -> None:
        most_blocks = _count_pieces(problem, min(map(prod, _PIECES)))
        self.sums = Buffer.holding(np.zeros(most_blocks, np.uint32))
        self._weights = problem.model.weights

    @cached_property
    def sum_of_weights(self) -> int:
        """A tied embedding is there as the head. Of another, a step reads only one row."""
        roles = self._weights._asdict()
        del roles["embedding"]
        return sum(_sum_of_words(each) for each in roles.values() if each is not None)


_proofs = WeakKeyDictionary[DecodeProblem, _Proof]()


def _proof(problem: DecodeProblem) -> _Proof:
    return _proofs.setdefault(problem, _Proof(problem))


def _sum_of_words(values: Array) -> int:
    return int(values.view(np.uint32).sum(dtype=np.uint32))


def _count_pieces(problem: DecodeProblem, piece_vectors: int) -> int:
    """Count pieces as `find_piece` in read.cu does. No piece spans two stretches of memory."""

    def pieces(values: int) -> int:
        return ceil_div(BF16_BYTES * values, _VECTOR_BYTES * piece_vectors)

    shape = problem.shape
    sizes = {role: prod(each) for role, each in shape.weight_shapes.items()}
    if not shape.ties_head:
        sizes["embedding"] = shape.hidden
    of_cache = 2 * shape.layers * shape.kv_heads * pieces(problem.cache_capacity * shape.head_width)
    return of_cache + sum(map(pieces, sizes.values()))
