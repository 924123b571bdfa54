"""The shape of a decoder-only network."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from t0x.ops.activations import check_activation


@dataclass(frozen=True)
class Rope:
    """Rotary positions. `factor` slows all frequencies or, as in Llama 3, only those that were slow in pretraining."""

    theta: float = 10_000.0
    factor: float = 1.0
    original_max_positions: int | None = None
    low_frequency_factor: float = 1.0
    high_frequency_factor: float = 4.0

    def frequencies(self, head_dim: int) -> Float[np.ndarray, " half_dim"]:
        plain = self.theta ** -(np.arange(0, head_dim, 2) / head_dim)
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

    def __post_init__(self) -> None:
        check_activation(self.activation)
