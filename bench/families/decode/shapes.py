"""The sizes of a model, and those of the models that need no download."""

from dataclasses import dataclass
from math import prod
from typing import Generic, NamedTuple, TypeVar

BF16_BYTES = 2
# The fields of a shape that decide how much work a step is.
SIZES = (
    "layers",
    "hidden",
    "heads",
    "kv_heads",
    "head_width",
    "mlp",
    "vocabulary",
    "has_qk_norm",
    "ties_head",
)
_Item = TypeVar("_Item")


class Weights(NamedTuple, Generic[_Item]):
    """One item for each role, which holds that role's weights of all layers, end to end.

    Matrices are row-major [out, in], as on the Hugging Face hub.
    """

    embedding: _Item
    attention_norm: _Item
    # In each layer, the rows of q come first, then those of k, then those of v.
    qkv: _Item
    # None unless the model has norms on q and k.
    q_norm: _Item | None
    k_norm: _Item | None
    output: _Item
    mlp_norm: _Item
    gate: _Item
    up: _Item
    down: _Item
    final_norm: _Item
    # The very same item as `embedding` if the model ties the two.
    head: _Item


@dataclass(frozen=True)
class Llama3Scaling:
    """Slows RoPE's low frequencies. The fields are named as in a model's config.json."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float


@dataclass(frozen=True)
class ModelShape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_width: int
    mlp: int
    vocabulary: int
    norm_eps: float = 1e-5
    has_qk_norm: bool = False
    ties_head: bool = True
    rope_theta: float = 10_000.0
    rope_scaling: Llama3Scaling | None = None

    @property
    def q_width(self) -> int:
        return self.heads * self.head_width

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_width

    @property
    def qkv_width(self) -> int:
        return self.q_width + 2 * self.kv_width

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Only the roles that have weights of their own are listed."""
        layers, hidden = self.layers, self.hidden
        head_norm = (layers, self.head_width) if self.has_qk_norm else None
        shapes = Weights[tuple[int, ...] | None](
            embedding=(self.vocabulary, hidden),
            attention_norm=(layers, hidden),
            qkv=(layers, self.qkv_width, hidden),
            q_norm=head_norm,
            k_norm=head_norm,
            output=(layers, hidden, self.q_width),
            mlp_norm=(layers, hidden),
            gate=(layers, self.mlp, hidden),
            up=(layers, self.mlp, hidden),
            down=(layers, hidden, self.mlp),
            final_norm=(hidden,),
            head=None if self.ties_head else (self.vocabulary, hidden),
        )
        return {role: shape for role, shape in shapes._asdict().items() if shape}

    @property
    def weight_bytes(self) -> int:
        return BF16_BYTES * sum(map(prod, self.weight_shapes.values()))

    def cache_bytes(self, positions: int) -> int:
        """Count the keys and the values together."""
        return 2 * BF16_BYTES * self.layers * self.kv_width * positions

    def step_bytes(self, position: int) -> int:
        """Count a step's weights, and the cache up to and including its position."""
        unread_rows = 0 if self.ties_head else self.vocabulary - 1
        weights = self.weight_bytes - BF16_BYTES * unread_rows * self.hidden
        return weights + self.cache_bytes(position + 1)


def by_role(items: dict[str, _Item]) -> Weights[_Item]:
    """Fill in the roles that a model's `weight_shapes` leave out."""
    absent = {"q_norm": None, "k_norm": None, "head": items["embedding"]}
    return Weights._make((absent | items)[role] for role in Weights._fields)


# The sizes are layers, hidden, heads, kv_heads, head_width, mlp and vocabulary.
SHAPES = {
    # Small enough for the emulator, with sizes that divide badly and every optional part.
    "tiny": ModelShape(2, 192, 4, 2, 64, 320, 1001, has_qk_norm=True, ties_head=False),
    "smollm135m": ModelShape(30, 576, 9, 3, 64, 1536, 49_152, rope_theta=1e5),
    "qwen06b": ModelShape(
        28, 1024, 16, 8, 128, 3072, 151_936, norm_eps=1e-6, has_qk_norm=True, rope_theta=1e6
    ),
    "llama1b": ModelShape(
        16,
        2048,
        32,
        8,
        64,
        8192,
        128_256,
        rope_theta=5e5,
        rope_scaling=Llama3Scaling(32, 1, 4, 8192),
    ),
}
