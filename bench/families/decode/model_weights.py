"""Reads a real model's weights from safetensors files, which hold no code, into our layout."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from ml_dtypes import bfloat16

from bench.errors import UsageError
from bench.families.decode.model_files import INDEX_FILE, WEIGHTS_FILE, import_extra
from bench.families.decode.shapes import ModelShape
from bench.model.plan import Array
from bench.records.files import read_text, require_readable

_FLOATS = ("BF16", "F16", "F32", "F64")
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_MODEL_TENSORS = {"embedding": _EMBEDDING, "final_norm": "model.norm.weight", "head": _HEAD}
_LAYER_MODULES = {
    "attention_norm": "input_layernorm",
    "q_norm": "self_attn.q_norm",
    "k_norm": "self_attn.k_norm",
    "output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}
# Old checkpoints keep RoPE's frequencies, which follow from the config.
_DERIVED = ".rotary_emb.inv_freq"
# These bits are all set in a bfloat16 that is infinite or NaN.
_EXPONENT_BITS = 0x7F80


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def read_weights(folder: Path, shape: ModelShape) -> dict[str, Array]:
    """Return the weights by role. Those of another floating-point type are rounded to bfloat16."""
    weights = {role: np.empty(sizes, bfloat16) for role, sizes in shape.weight_shapes.items()}
    places, filled = dict(tensor_places(weights, shape)), set()
    for name, tensor in _tensors(folder):
        # A tied matrix may be stored under either name, or under both.
        own = _EMBEDDING if name == _HEAD and shape.ties_head else name
        if own not in places:
            raise UsageError(f"it has the tensor {name}, for which its config has no use.")
        if tensor.shape != (right := places[own].shape):
            raise UsageError(
                f"its tensor {name} has the shape {list(tensor.shape)}, and its config says "
                f"{list(right)}."
            )
        bits, place = tensor.view(np.uint16), places[own].view(np.uint16)
        if (bits & _EXPONENT_BITS).max() == _EXPONENT_BITS:
            raise UsageError(f"its tensor {name} holds a value that is not finite in bfloat16.")
        if own in filled and not np.array_equal(bits, place):
            raise UsageError(
                f"`tie_word_embeddings` is true, but {_HEAD} differs from {_EMBEDDING}."
                if own == _EMBEDDING and shape.ties_head
                else f"it has two different tensors that are named {name}."
            )
        place[...] = bits
        filled.add(own)
    if missing := [name for name in places if name not in filled]:
        untied = (
            ", which it needs unless `tie_word_embeddings` is true" if missing == [_HEAD] else ""
        )
        raise UsageError(f"it lacks the tensor {missing[0]}{untied}.")
    return weights


def tensor_places(weights: dict[str, Array], shape: ModelShape) -> Iterator[tuple[str, Array]]:
    """Yield the name of each tensor in a checkpoint, with the part of the weights that it fills."""
    yield from ((name, weights[role]) for role, name in _MODEL_TENSORS.items() if role in weights)
    for layer in range(shape.layers):
        parts = np.split(weights["qkv"][layer], [shape.q_width, shape.q_width + shape.kv_width])
        places = {f"self_attn.{each}_proj": part for each, part in zip("qkv", parts, strict=True)}
        places |= {
            module: weights[role][layer]
            for role, module in _LAYER_MODULES.items()
            if role in weights
        }
        yield from ((f"model.layers.{layer}.{name}.weight", each) for name, each in places.items())


def _tensors(folder: Path) -> Iterator[tuple[str, Array]]:
    safetensors = import_extra("safetensors")
    for path in _weight_files(folder):
        require_readable(path, 2**40)
        try:
            with safetensors.safe_open(path, framework="np") as file:
                for name in (each for each in file.keys() if not each.endswith(_DERIVED)):  # noqa: SIM118
                    if (stored := file.get_slice(name).get_dtype()) not in _FLOATS:
                        raise UsageError(
                            f"its tensor {name} has the type {stored}, and only "
                            f"{', '.join(_FLOATS)} are supported."
                        )
                    with np.errstate(over="ignore", invalid="ignore"):
                        tensor = file.get_tensor(name).astype(bfloat16, copy=False)
                    yield name, tensor
        except (safetensors.SafetensorError, OSError) as error:
            raise UsageError(f"{path.name} is not a whole safetensors file: {error}") from error


def _weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS_FILE).exists():
        return [folder / WEIGHTS_FILE]
    if not (folder / INDEX_FILE).exists():
        raise UsageError(
            f"it has neither {WEIGHTS_FILE} nor {INDEX_FILE}. Files such as pytorch_model.bin are "
            "never read, because a pickle can run code."
        )
    try:
        index = msgspec.json.decode(read_text(folder / INDEX_FILE, "an index"), type=_Index)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"its {INDEX_FILE} is damaged: {error}") from error
    names = sorted(set(index.weight_map.values()))
    if outside := [name for name in names if Path(name).name != name]:
        raise UsageError(f"its {INDEX_FILE} names {outside[0]}, which is not in its folder.")
    return [folder / name for name in names]
