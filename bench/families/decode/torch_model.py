"""The decode step in plain PyTorch, in bfloat16. It needs PyTorch, and runs on any device.

No value ever reaches the host, and no shape depends on the position, so that one graph serves
every step. That is why attention runs over the whole cache, with a mask.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from bench.families.decode.shapes import ModelShape, Weights

# With this option Inductor writes each matrix-vector product as a reduction of its own, which it
# fuses with the neighbouring operations and then tunes.
_COMPILER_OPTIONS = {"coordinate_descent_tuning": True}
_DEPENDENT_LAUNCH = {"triton.enable_pdl": True}


class _Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    # A row for each head of q and of k, so that both are scaled at once.
    qk_norm: Tensor | None
    output: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor
    keys: Tensor
    values: Tensor


class _Place(NamedTuple):
    """What every layer needs to know of the position."""

    index: Tensor
    cosines: Tensor
    signed_sines: Tensor
    mask: Tensor


def decode_step(
    shape: ModelShape,
    weights: Weights[Tensor],
    tensors: Mapping[str, Tensor],
    *,
    compiled: bool,
    attention_kernel: bool,
    dependent: bool = False,
) -> Callable[[], None]:
    """`tensors` are the inputs, the outputs, and RoPE's `cosines` and `sines`, in their shapes.

    Without `attention_kernel`, attention is made of plain operations, for Inductor to fuse. With
    `dependent`, Inductor starts its kernels by programmatic dependent launch.
    """
    layers = [_layer(shape, weights, tensors, number) for number in range(shape.layers)]
    cosines, sines = tensors["cosines"], tensors["sines"]
    rope = torch.cat([cosines, cosines, -sines, sines], dim=1).to(weights.embedding.dtype)
    slots = torch.arange(len(rope), device=rope.device)
    begin, block, end = _begin, _block, _end
    if compiled:
        # All layers share one compiled function. The whole model would take minutes to compile.
        options = _COMPILER_OPTIONS | (_DEPENDENT_LAUNCH if dependent else {})
        compile_ = torch.compile(fullgraph=True, dynamic=False, options=options)
        begin, block, end = compile_(_begin), compile_(_block), compile_(_end)
    token, position = tensors["token"], tensors["position"]
    outputs = tensors["logits"], tensors["next_token"]

    def step() -> None:
        x, *place = begin(weights.embedding, rope, slots, token, position)
        known = _Place(*place)
        for layer in layers:
            x = block(shape, attention_kernel, layer, known, x)
        end(shape.norm_eps, weights.final_norm, weights.head, x, *outputs)

    without_autograd: Callable[[], None] = torch.inference_mode()(step)
    return without_autograd


def _layer(
    shape: ModelShape, weights: Weights[Tensor], tensors: Mapping[str, Tensor], number: int
) -> _Layer:
    qk_norm = None
    if weights.q_norm is not None and weights.k_norm is not None:
        q_norm, k_norm = weights.q_norm[number], weights.k_norm[number]
        qk_norm = torch.cat([q_norm.expand(shape.heads, -1), k_norm.expand(shape.kv_heads, -1)])
    return _Layer(
        weights.attention_norm[number],
        weights.qkv[number],
        qk_norm,
        weights.output[number],
        weights.mlp_norm[number],
        torch.cat([weights.gate[number], weights.up[number]]),
        weights.down[number],
        # Attention takes [batch, head, position, head_width].
        tensors["keys"][number, None],
        tensors["values"][number, None],
    )


def _begin(
    embedding: Tensor, rope: Tensor, slots: Tensor, token: Tensor, position: Tensor
) -> tuple[Tensor, ...]:
    index = position.long()
    cosines, signed_sines = (each.clone() for each in rope.index_select(0, index).chunk(2, dim=1))
    # Attention would turn a mask of booleans into this one in every layer.
    mask = rope.new_zeros(1, 1, 1, len(slots)).masked_fill_(slots > index, -torch.inf)
    return embedding.index_select(0, token), index, cosines, signed_sines, mask


def _block(
    shape: ModelShape, attention_kernel: bool, layer: _Layer, place: _Place, x: Tensor
) -> Tensor:
    eps, width = shape.norm_eps, shape.head_width
    qkv = linear(rms_norm(x, (shape.hidden,), layer.attention_norm, eps), layer.qkv)
    qk, v = qkv.view(-1, width).split([shape.heads + shape.kv_heads, shape.kv_heads])
    if layer.qk_norm is not None:
        qk = rms_norm(qk, (width,), None, eps) * layer.qk_norm
    qk = torch.addcmul(qk * place.cosines, qk.roll(width // 2, dims=1), place.signed_sines)
    q, k = qk.split([shape.heads, shape.kv_heads])
    layer.keys.index_copy_(2, place.index, k.view(1, -1, 1, width))
    layer.values.index_copy_(2, place.index, v.view(1, -1, 1, width))
    cached = layer.keys, layer.values, place.mask
    if attention_kernel:
        # The heads that share a key pose as several queries of one head. With `enable_gqa` and a
        # mask, neither the flash nor the memory-efficient kernel would take them.
        attended = scaled_dot_product_attention(q.view(1, shape.kv_heads, -1, width), *cached)
    else:
        with sdpa_kernel(SDPBackend.MATH):
            attended = scaled_dot_product_attention(
                q.view(1, -1, 1, width), *cached, enable_gqa=True
            )
    x = _added(x, attended.reshape(1, -1), layer.output)
    inner = rms_norm(x, (shape.hidden,), layer.mlp_norm, eps)
    gate, up = linear(inner, layer.gate_up).chunk(2, dim=1)
    return _added(x, silu(gate) * up, layer.down)


def _added(x: Tensor, vector: Tensor, matrix: Tensor) -> Tensor:
    """Both ways take one kernel: Inductor fuses the sum, and cuBLAS adds in place."""
    if torch.compiler.is_compiling():
        return x + linear(vector, matrix)
    return x.addmm_(vector, matrix.T)


def _end(
    eps: float, final_norm: Tensor, head: Tensor, x: Tensor, logits: Tensor, next_token: Tensor
) -> None:
    logits.copy_(linear(rms_norm(x, final_norm.shape, final_norm, eps), head)[0])
    next_token.copy_(logits.argmax(dim=0, keepdim=True))
