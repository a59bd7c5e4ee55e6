"""Reads a model's config.json, and refuses by its key whatever we would compute wrongly."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from bench.errors import UsageError
from bench.families.decode.shapes import Llama3Scaling, ModelShape
from bench.records.files import read_text

HEAD_WIDTHS, SIZE_STEP = (64, 128), 64
MAX_LAYERS, MAX_WIDTH, MAX_HEADS, MAX_VOCABULARY = 256, 2**17, 512, 2**21
_CLASSES = {"llama": "LlamaForCausalLM", "qwen3": "Qwen3ForCausalLM"}
# Each of these keys changes the arithmetic, unless it is absent or null or has one of these values.
_USUAL_VALUES: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "partial_rotary_factor": (1,),
    "rope_interleaved": (False,),
    "use_sliding_window": (False,),
    "is_causal": (True,),
    "attention_chunk_size": (),
    "per_layer_config": (),
    "quantization_config": (),
    "auto_map": (),
}

_Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH, multiple_of=SIZE_STEP)]
_Heads = Annotated[int, Meta(ge=1, le=MAX_HEADS)]
_Positive = Annotated[float, Meta(gt=0, le=1e15)]
_AtLeastOne = Annotated[float, Meta(ge=1, le=1e15)]


class _Rope(Struct, forbid_unknown_fields=True):
    rope_type: str | None = None
    # The older name of `rope_type`.
    type: str | None = None
    rope_theta: _AtLeastOne | None = None
    partial_rotary_factor: Annotated[float, Meta(ge=1, le=1)] | None = None
    factor: _AtLeastOne | None = None
    low_freq_factor: _Positive | None = None
    high_freq_factor: _Positive | None = None
    original_max_position_embeddings: _Positive | None = None


class _Config(Struct):
    """The defaults are those of the library transformers."""

    num_hidden_layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
    hidden_size: _Width
    intermediate_size: _Width
    num_attention_heads: _Heads
    vocab_size: Annotated[int, Meta(ge=1, le=MAX_VOCABULARY)]
    num_key_value_heads: _Heads | None = None
    head_dim: int | None = None
    rms_norm_eps: Annotated[float, Meta(ge=1e-30, le=1)] = 1e-6
    tie_word_embeddings: bool = False
    rope_theta: _AtLeastOne = 10_000.0
    original_max_position_embeddings: _Positive | None = None
    # Before version 5, transformers wrote `rope_scaling`, and `rope_theta` beside it.
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None
    architectures: list[str] | None = None
    layer_types: list[str] | None = None


def read_shape(path: Path) -> ModelShape:
    text = read_text(path, "a model's config")
    try:
        return _shape(msgspec.json.decode(text, type=dict[str, Any]))
    except (msgspec.DecodeError, RecursionError, UsageError) as error:
        raise UsageError(f"in its {path.name}, {error}") from error


def _shape(keys: Mapping[str, Any]) -> ModelShape:
    for key, value, supported in _choices(keys):
        if value not in supported:
            raise _refusal(key, value, supported)
    is_qwen = keys["model_type"] == "qwen3"
    # Qwen3's defaults are its own.
    defaults = {"head_dim": 128, "num_key_value_heads": 32} if is_qwen else {}
    config = msgspec.convert({**defaults, **keys}, _Config)
    for key, values, supported in (
        ("architectures", config.architectures, (_CLASSES[keys["model_type"]],)),
        ("layer_types", config.layer_types, ("full_attention",)),
    ):
        if others := [each for each in values or () if each not in supported]:
            raise _refusal(key, others[0], supported)
    heads = config.num_attention_heads
    kv_heads = config.num_key_value_heads or heads
    if heads % kv_heads:
        raise UsageError(
            f"`num_key_value_heads` is {kv_heads}, which does not divide {heads} heads."
        )
    width = config.hidden_size // heads if config.head_dim is None else config.head_dim
    if width not in HEAD_WIDTHS:
        raise _refusal("head_dim", width, HEAD_WIDTHS)
    return ModelShape(
        config.num_hidden_layers,
        config.hidden_size,
        heads,
        kv_heads,
        width,
        config.intermediate_size,
        config.vocab_size,
        config.rms_norm_eps,
        is_qwen,
        config.tie_word_embeddings,
        *_rope(config),
    )


def _choices(keys: Mapping[str, Any]) -> Iterator[tuple[str, object, tuple[object, ...]]]:
    """Yield each key that chooses a kind of arithmetic, with its value and the supported ones."""
    yield "model_type", keys.get("model_type"), tuple(_CLASSES)
    # Qwen3 names a window even if `use_sliding_window` turns it off.
    usual = _USUAL_VALUES | ({"sliding_window": ()} if keys["model_type"] == "llama" else {})
    for key, supported in usual.items():
        if keys.get(key) is not None:
            yield key, keys[key], supported
    for key in ("rope_scaling", "rope_parameters"):
        if isinstance(rope := keys.get(key), dict):
            for name in sorted(rope.keys() & {"rope_type", "type"}):
                yield f"{key}.{name}", rope[name], ("default", "llama3")


def _rope(config: _Config) -> tuple[float, Llama3Scaling | None]:
    spellings = {"rope_scaling": config.rope_scaling, "rope_parameters": config.rope_parameters}
    found = {_one_rope(key, rope, config) for key, rope in spellings.items() if rope}
    if len(found) > 1:
        raise UsageError("`rope_scaling` and `rope_parameters` contradict each other.")
    return found.pop() if found else (config.rope_theta, None)


def _one_rope(key: str, rope: _Rope, config: _Config) -> tuple[float, Llama3Scaling | None]:
    theta = rope.rope_theta or config.rope_theta
    if rope.factor and not (rope.rope_type or rope.type):
        raise UsageError(f"`{key}` has a `factor`, but no `rope_type` that says what it scales.")
    if (rope.rope_type or rope.type) != "llama3":
        return theta, None
    low, high = rope.low_freq_factor, rope.high_freq_factor
    context = config.original_max_position_embeddings or rope.original_max_position_embeddings
    if not (rope.factor and low and high and context and low < high):
        raise UsageError(
            f"`{key}` needs a `factor`, an `original_max_position_embeddings`, and a "
            "`low_freq_factor` that is below its `high_freq_factor`."
        )
    return theta, Llama3Scaling(rope.factor, low, high, context)


def _refusal(key: str, value: object, supported: tuple[object, ...]) -> UsageError:
    if not supported:
        return UsageError(f"`{key}` is set, and no model with that key is supported.")
    allowed = " or ".join(map(json.dumps, supported))
    return UsageError(f"`{key}` is {json.dumps(value):.80}, and only {allowed} is supported.")
