"""The arithmetic that a model needs: matrix products on real tokens, with no padding and nothing recomputed."""

from collections.abc import Iterable

from t0x.models.model import Config
from t0x.models.t5_config import T5Config
from t0x.training.pipeline.examples import Example


def forward_flops(config: Config, inputs: int, targets: int) -> int:
    """For one example. A causal mask is counted as halving its attention."""
    emb, heads = config.emb_dim, config.num_heads * config.head_dim
    mlp, output = (2 + config.gated) * emb * config.mlp_dim, targets * emb * config.vocab_size
    if isinstance(config, T5Config):
        encoder = inputs * (4 * emb * heads + mlp + 2 * inputs * heads)
        decoder = targets * (6 * emb * heads + mlp + (targets + 2 * inputs) * heads) + inputs * 2 * emb * heads
        return 2 * (config.num_encoder_layers * encoder + config.num_decoder_layers * decoder + output)
    length, attention = inputs + targets - 1, 2 * emb * (heads + config.num_key_value_heads * config.head_dim)
    return 2 * (config.num_layers * length * (attention + mlp + length * heads) + output)


def training_flops(config: Config, examples: Iterable[Example]) -> int:
    """The gradient costs twice the forward pass."""
    sizes = [((len(e.inputs), e.label_count), (len(e.negative_inputs), len(e.negative_targets))) for e in examples]
    return 3 * sum(forward_flops(config, *size) for own in sizes for size in own if size[1])
