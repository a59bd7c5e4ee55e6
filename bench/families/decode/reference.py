"""The model in float64. Only what it stores in the cache is rounded, to bfloat16."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from bench.families.decode.shapes import ModelShape, Weights
from bench.model.plan import Array

# A matrix is widened to float64 in pieces of this many elements, which stay in the CPU's cache.
_PIECE = 1 << 18
# Up to here, widening takes most of the time. So our threads share the pieces, and multiply them
# by one token at a time, for which BLAS starts no threads of its own.
_FEW_TOKENS = 16
# A prompt is run this many tokens at a time, which bounds the memory of its attention scores.
_PROMPT_CHUNK = 512


class Entries(NamedTuple):
    """Keys and values, each [layer, kv_head, position, head_width]."""

    keys: Array
    values: Array

    def at(self, positions: slice) -> "Entries":
        return Entries(self.keys[:, :, positions], self.values[:, :, positions])

    def rounded(self) -> "Entries":
        return Entries(self.keys.astype(bfloat16), self.values.astype(bfloat16))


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


def prefill(model: Model, tokens: Array) -> Entries:
    """Return the cache that these tokens leave."""
    shape = model.shape
    sizes = 2, shape.layers, shape.kv_heads, len(tokens), shape.head_width
    cache = Entries(*np.empty(sizes, bfloat16))
    for start in range(0, len(tokens), _PROMPT_CHUNK):
        chunk = slice(start, start + _PROMPT_CHUNK)
        new = forward(model, tokens[chunk], cache.at(slice(start))).entries
        cache.keys[:, :, chunk], cache.values[:, :, chunk] = new
    return cache


def forward(
    model: Model,
    tokens: Array,
    past: Entries,
    stored: Entries | None = None,
    disturb: Callable[[Array], Array] = np.asarray,
) -> Step:
    """Runs the tokens that follow those whose entries are `past`.

    Attention sees the new entries as a cache holds them: rounded here, or as given in `stored`.
    `disturb` is applied to every result that a program would round.
    """
    shape, weights = model.shape, model.weights
    start, count = past.keys.shape[2], len(tokens)
    tables = model.cosines[start : start + count], model.sines[start : start + count]
    new = Entries(*np.empty((2, shape.layers, shape.kv_heads, count, shape.head_width)))

    def normed(x: Array, weight: Array) -> Array:
        size = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + shape.norm_eps)
        return disturb(x / size * _widened(weight))

    def projected(x: Array, matrix: Array) -> Array:
        return disturb(_product(x, matrix, pool))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if count <= _FEW_TOKENS else 1) as pool:
        x = _widened(weights.embedding[tokens])
        for layer in range(shape.layers):
            qkv = projected(normed(x, weights.attention_norm[layer]), weights.qkv[layer])
            by_head = qkv.reshape(count, -1, shape.head_width).swapaxes(0, 1)
            q, k, v = np.split(by_head, [shape.heads, shape.heads + shape.kv_heads])
            if weights.q_norm is not None and weights.k_norm is not None:
                q, k = normed(q, weights.q_norm[layer]), normed(k, weights.k_norm[layer])
            q, k = (disturb(_rotated(each, *tables)) for each in (q, k))
            new.keys[layer], new.values[layer] = k, v
            keys, values = (
                np.concatenate([earlier[layer], latest[layer].astype(bfloat16)], axis=1)
                for earlier, latest in zip(past, stored or new, strict=True)
            )
            by_group = pool.map(_attended, np.split(q, shape.kv_heads), keys, values)
            attended = np.concatenate(list(by_group)).swapaxes(0, 1).reshape(count, -1)
            x = disturb(x + projected(disturb(attended), weights.output[layer]))
            inner = normed(x, weights.mlp_norm[layer])
            gate, up = projected(inner, weights.gate[layer]), projected(inner, weights.up[layer])
            # This is SiLU, written so that it cannot overflow.
            activated = disturb(gate * (1 + np.tanh(gate / 2)) / 2 * up)
            x = disturb(x + projected(activated, weights.down[layer]))
        return Step(projected(normed(x[-1:], weights.final_norm), weights.head)[0], new)


def _product(x: Array, matrix: Array, pool: Executor) -> Array:
    is_few = len(x) <= _FEW_TOKENS
    rows = max(1, _PIECE * (1 if is_few else len(x)) // matrix.shape[1])

    def of_piece(first: int) -> Array:
        piece = _widened(matrix[first : first + rows])
        return np.asarray((piece @ x[:, :, None])[..., 0] if is_few else x @ piece.T)

    return np.hstack(list(pool.map(of_piece, range(0, len(matrix), rows))))


def _widened(values: Array) -> Array:
    """A bfloat16 is the upper half of a float32, and NumPy shifts faster than it converts."""
    bits = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32)
    return bits.view(np.float32).astype(np.float64)


def _rotated(x: Array, cosines: Array, sines: Array) -> Array:
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cosines - second * sines, second * cosines + first * sines], -1)


def _attended(queries: Array, keys: Array, values: Array) -> Array:
    """The queries are [head, token, head_width], and their tokens have the last of the keys."""
    (_, count, width), positions = queries.shape, len(keys)
    is_later = np.arange(positions) > np.arange(positions - count, positions)[:, None]
    scores = np.where(is_later, -np.inf, queries @ _widened(keys).T / np.sqrt(width))
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(shares @ _widened(values) / shares.sum(axis=-1, keepdims=True))
