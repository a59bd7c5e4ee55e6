"""Row softmax in Triton, built for one width as `tuned` is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import triton
import triton.language as tl


def launcher(x: Any, y: Any, rows: int, span: int, warps: int) -> Callable[[], object]:
    """Each program takes `rows` rows, `span` columns at a time."""
    row_count, cols = x.shape
    grid = (triton.cdiv(row_count, rows),)
    if cols <= span:
        return partial(_held[grid], x, y, row_count, cols, rows, span, num_warps=warps)
    return partial(_looped[grid], x, y, cols, span, num_warps=warps)


@triton.jit
def _held(
    x: tl.tensor,
    y: tl.tensor,
    row_count: tl.tensor,
    cols: tl.constexpr,
    rows: tl.constexpr,
    span: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * rows + tl.arange(0, rows))[:, None]
    col = tl.arange(0, span)[None, :]
    at = row.to(tl.int64) * cols + col
    inside = (row < row_count) & (col < cols)
    values = tl.load(x + at, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, axis=1)[:, None])
    tl.store(y + at, powers * (1 / tl.sum(powers, axis=1))[:, None], mask=inside)


@triton.jit
def _looped(x: tl.tensor, y: tl.tensor, cols: tl.constexpr, span: tl.constexpr) -> None:
    start = tl.program_id(0).to(tl.int64) * cols
    row_max = -float("inf")
    row_sum = 0.0
    for first in range(0, cols, span):
        col = first + tl.arange(0, span)
        values = tl.load(x + start + col, mask=col < cols, other=-float("inf")).to(tl.float32)
        new_max = tl.maximum(row_max, tl.max(values, axis=0))
        shift = tl.where(new_max == -float("inf"), 0.0, new_max)
        row_sum = row_sum * tl.exp(row_max - shift) + tl.sum(tl.exp(values - shift), axis=0)
        row_max = new_max
    for first in range(0, cols, span):
        col = first + tl.arange(0, span)
        values = tl.load(x + start + col, mask=col < cols).to(tl.float32)
        tl.store(y + start + col, tl.exp(values - row_max) * (1 / row_sum), mask=col < cols)
