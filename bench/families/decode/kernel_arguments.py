"""What every decode kernel is given: the model's sizes as defines, and its buffers as a `Step`."""

from typing import NamedTuple

import numpy as np

from bench.families.decode.problem import DecodeProblem
from bench.model.plan import Buffer, Pointer

# Beside a head's values, a partial has its largest score, its sum of weights, and padding.
PARTIAL_EXTRA_FLOATS = 4


class Scratch(NamedTuple):
    """Mirrors the end of `Step` in step.cuh."""

    projected: Buffer | None = None
    partials: Buffer | None = None
    attended: Buffer | None = None
    after_attention: Buffer | None = None
    activated: Buffer | None = None
    after_mlp: Buffer | None = None
    after_layers: Buffer | None = None
    candidates: Buffer | None = None
    launches: Buffer | None = None
    gave_up: Buffer | None = None
    stamps: Buffer | None = None


def model_defines(problem: DecodeProblem) -> dict[str, int]:
    shape = problem.shape
    return {
        "LAYERS": shape.layers,
        "HIDDEN": shape.hidden,
        "HEADS": shape.heads,
        "KV_HEADS": shape.kv_heads,
        "HEAD_WIDTH": shape.head_width,
        "MLP": shape.mlp,
        "VOCABULARY": shape.vocabulary,
        "HAS_QK_NORM": shape.has_qk_norm,
        "NORM_EPS_BITS": int(np.float32(shape.norm_eps).view(np.uint32)),
        "CAPACITY": problem.cache_capacity,
    }


def step_argument(problem: DecodeProblem, scratch: Scratch) -> tuple[Pointer, ...]:
    inputs = problem.token, problem.position_input, problem.keys, problem.values
    outputs = problem.logits, problem.next_token
    return *problem.weights, problem.cosines, problem.sines, *inputs, *outputs, *scratch


def activations(problem: DecodeProblem, splits: int, blocks: int, is_tagged: bool) -> Scratch:
    """Tags must start as zeros and last from launch to launch. Other buffers get poisoned."""

    def buffer(count: int, dtype: type = np.float32) -> Buffer:
        return Buffer.holding(np.zeros(count, dtype)) if is_tagged else Buffer.empty(dtype, count)

    shape = problem.shape
    partial_floats = shape.heads * splits * (shape.head_width + PARTIAL_EXTRA_FLOATS)
    return Scratch(
        projected=buffer(shape.qkv_width),
        partials=buffer(partial_floats) if splits > 1 else None,
        attended=buffer(shape.q_width),
        after_attention=buffer(shape.hidden),
        activated=buffer(shape.mlp),
        after_mlp=buffer(shape.hidden) if shape.layers > 1 else None,
        after_layers=buffer(shape.hidden),
        candidates=buffer(blocks, np.uint64),
    )
