"""The shape of a T5 network."""

from dataclasses import dataclass

from t0x.ops.activations import check_activation


@dataclass(frozen=True)
class T5Config:
    """The defaults are T5 1.1's. T5 1.0 has an ungated ReLU MLP, and logits via the embedding."""

    emb_dim: int
    num_heads: int
    mlp_dim: int
    num_encoder_layers: int
    num_decoder_layers: int
    head_dim: int = 64
    vocab_size: int = 32_128
    gated: bool = True
    activation: str = "gelu_tanh"
    logits_via_embedding: bool = False
    num_buckets: int = 32
    max_distance: int = 128
    norm_epsilon: float = 1e-6

    def __post_init__(self) -> None:
        check_activation(self.activation)

    @property
    def num_key_value_heads(self) -> int:
        return self.num_heads
