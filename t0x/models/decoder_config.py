"""The shape of a decoder-only network."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from t0x.errors import T0xError
from t0x.ops.activations import check_activation

_SIZES = (
    "emb_dim",
    "num_heads",
    "num_key_value_heads",
    "head_dim",
    "mlp_dim",
    "num_layers",
    "vocab_size",
    "max_positions",
)


@dataclass(frozen=True)
class Rope:
    """Rotary positions. `factor` slows all frequencies or, as in Llama 3, only those that were slow in pretraining."""

    theta: float = 10_000.0
    factor: float = 1.0
    original_max_positions: int | None = None
    low_frequency_factor: float = 1.0
    high_frequency_factor: float = 4.0
    fraction: float = 1.0  # Of each head's features. The rest do not turn.

    def frequencies(self, head_dim: int) -> Float[np.ndarray, " half_dim"]:
        turning = int(head_dim * self.fraction)
        plain = self.theta ** -(np.arange(0, turning, 2) / turning)
        turns = plain * (self.original_max_positions or 0) / (2 * np.pi)
        kept = np.interp(turns, [self.low_frequency_factor, self.high_frequency_factor], [0, 1])
        return (plain * (kept + (1 - kept) / self.factor)).astype(np.float32)


@dataclass(frozen=True)
class DecoderConfig:
    """The defaults are Llama's. GPT-2 has learned positions, centred norms, biases and an ungated MLP."""

    emb_dim: int
    num_heads: int
    num_key_value_heads: int
    head_dim: int
    mlp_dim: int
    num_layers: int
    vocab_size: int
    max_positions: int
    eos_token: int
    bos_token: int | None
    rope: Rope | None  # None for learned positions.
    gated: bool = True
    activation: str = "silu"
    logits_via_embedding: bool = False
    centered_norm: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    norm_epsilon: float = 1e-5
    out_bias: bool = True  # False if `attention_bias` is for the queries, keys and values alone.
    head_norms: bool = False  # Of each query and key, before they turn.
    post_norms: bool = False  # Of what each sublayer adds to the residual stream.
    norms_add_one: bool = False  # They multiply by 1 + `scale`.
    scales_embeddings: bool = False  # By the square root of `emb_dim`.
    parallel_residual: bool = False  # The MLP reads the layer's input, and not what attention made of it.
    # Scores are divided by its square root. None for `head_dim`. An int stays one, since transformers takes no other.
    query_scalar: int | float | None = None
    attention_cap: float | None = None  # A soft cap on the scores.
    logit_cap: float | None = None
    windows: tuple[int | None, ...] = ()  # For each layer, the most positions that one sees, itself included.
    window_rope: Rope | None = None  # For the layers with a window, if theirs differs.

    def __post_init__(self) -> None:
        check_activation(self.activation)
        object.__setattr__(self, "windows", tuple(self.windows) if any(self.windows) else ())
        sizes = [(name, getattr(self, name)) for name in _SIZES] + [("a window", x) for x in self.windows if x]
        for name, size in sizes:
            if not isinstance(size, int | np.integer) or size < 1:
                raise T0xError(f"{name} must be a whole number above 0, not {size!r}")
        if self.num_heads % self.num_key_value_heads:
            raise T0xError(f"{self.num_heads} heads cannot share {self.num_key_value_heads} keys and values evenly")
        if len(self.windows) not in (0, self.num_layers):
            raise T0xError(f"there are {self.num_layers} layers, and windows for {len(self.windows)}")

    @property
    def layer_windows(self) -> tuple[int | None, ...]:
        return self.windows or (None,) * self.num_layers


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderConfig(DecoderConfig):
    """The decoder's config, with the `encoder`'s beside it. The decoder reads `bos_token` first."""

    encoder: DecoderConfig
