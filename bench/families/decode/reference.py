"""The model in float64. Only what it stores in the cache is rounded, to bfloat16."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from bench.families.decode.shapes import ModelShape, Weights
from bench.model.plan import Array

# A matrix is widened to float64 in pieces of this many elements, which stay in the CPU's cache.
_PIECE = 1 << 17


class Entries(NamedTuple):
    """Keys and values, each [layer, kv_head, position, head_width]."""

    keys: Array
    values: Array

    def at(self, positions: slice) -> "Entries":
        return Entries(self.keys[:, :, positions], self.values[:, :, positions])


class Step(NamedTuple):
    # After the last token.
    logits: Array
    # The new tokens' entries, before they were rounded.
    entries: Entries


class Model(NamedTuple):
    shape: ModelShape
    weights: Weights[Array]
    # RoPE's tables, [position, head_width / 2].
    cosines: Array
    sines: Array


def rope_tables(shape: ModelShape, positions: int) -> tuple[Array, Array]:
    frequencies = shape.rope_theta ** (-np.arange(0, shape.head_width, 2) / shape.head_width)
    if scaling := shape.rope_scaling:
        # Frequencies that turn seldom in the original context are slowed by the whole factor.
        # Those that turn often are kept, and those in between are blended.
        turns = scaling.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.interp(turns, (scaling.low_freq_factor, scaling.high_freq_factor), (0, 1))
        frequencies *= kept + (1 - kept) / scaling.factor
    angles = np.outer(np.arange(positions), frequencies)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def forward(model: Model, tokens: Array, past: Entries, stored: Entries | None = None) -> Step:
    """Runs the tokens that follow those whose entries are `past`.

    Attention sees the new entries as a cache holds them: rounded here, or as given in `stored`.
    """
    shape, weights = model.shape, model.weights
    start, count = past.keys.shape[2], len(tokens)
    tables = model.cosines[start : start + count], model.sines[start : start + count]
    new = Entries(*np.empty((2, shape.layers, shape.kv_heads, count, shape.head_width)))

    def normed(x: Array, weight: Array) -> Array:
        size = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + shape.norm_eps)
        return np.asarray(x / size * weight.astype(np.float64))

    x = weights.embedding[tokens].astype(np.float64)
    for layer in range(shape.layers):
        qkv = _project(normed(x, weights.attention_norm[layer]), weights.qkv[layer])
        by_head = qkv.reshape(count, -1, shape.head_width).swapaxes(0, 1)
        q, k, v = np.split(by_head, [shape.heads, shape.heads + shape.kv_heads])
        if weights.q_norm is not None and weights.k_norm is not None:
            q, k = normed(q, weights.q_norm[layer]), normed(k, weights.k_norm[layer])
        new.keys[layer], new.values[layer] = _rotated(k, *tables), v
        keys, values = (
            np.concatenate([earlier[layer], latest[layer].astype(bfloat16)], axis=1)
            for earlier, latest in zip(past, stored or new, strict=True)
        )
        x += _project(_attend(_rotated(q, *tables), keys, values), weights.output[layer])
        inner = normed(x, weights.mlp_norm[layer])
        gate, up = _project(inner, weights.gate[layer]), _project(inner, weights.up[layer])
        # This is SiLU, written so that it cannot overflow.
        x += _project(gate * (1 + np.tanh(gate / 2)) / 2 * up, weights.down[layer])
    return Step(_project(normed(x[-1:], weights.final_norm), weights.head)[0], new)


def _rotated(x: Array, cosines: Array, sines: Array) -> Array:
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cosines - second * sines, second * cosines + first * sines], -1)


def _attend(q: Array, keys: Array, values: Array) -> Array:
    """Each is [head, position, head_width], and the queries are those of the last positions."""
    (_, count, width), (kv_heads, positions, _) = q.shape, keys.shape
    is_later = np.arange(positions) > np.arange(positions - count, positions)[:, None]
    attended = []
    for group, own_keys, own_values in zip(np.split(q, kv_heads), keys, values, strict=True):
        scores = np.where(is_later, -np.inf, group @ own_keys.astype(np.float64).T / np.sqrt(width))
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended.append(shares @ own_values.astype(np.float64) / shares.sum(-1, keepdims=True))
    return np.concatenate(attended).swapaxes(0, 1).reshape(count, -1)


def _project(x: Array, matrix: Array) -> Array:
    rows = max(1, _PIECE // matrix.shape[1])
    pieces = (matrix[start : start + rows] for start in range(0, len(matrix), rows))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return np.hstack(list(pool.map(lambda piece: x @ piece.astype(np.float64).T, pieces)))
