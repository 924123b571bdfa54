"""T5's encoder and decoder layers. Weights have T5X's names and shapes."""

from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jax import Array
from jaxtyping import Float

from t0x.models.dropout import Draw, Dropout, drop
from t0x.models.layers import AnyBias, Dense, Norm, attention, folded_attention
from t0x.models.module import Hidden, Module
from t0x.models.t5_config import T5Config
from t0x.ops.activations import activate
from t0x.ops.attention import Bias, Cache, Past


class Mlp(Module):
    @nn.compact
    def __call__(self, x: Hidden, mask: Float[Array, "rows 1 mlp"] | None) -> Hidden:
        shape, axes = (self.config.emb_dim, self.config.mlp_dim), ("embed", "mlp")
        names = ["wi_0", "wi_1"] if self.config.gated else ["wi"]
        projected = [self.child(Dense, name, shape=shape, axes=axes)(x) for name in names]
        hidden = activate(self.compute, self.config.activation, *projected, *([] if mask is None else [mask]))
        return self.child(Dense, "wo", shape=shape[::-1], axes=axes[::-1])(hidden, is_added=mask is None)


class Attention(Module):
    @nn.compact
    def __call__(
        self,
        x: Hidden,
        memory: Hidden,
        bias: AnyBias,
        mask: Float[Array, "rows keys heads 1"] | None,
        past: Past | None = None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        config = self.config
        shape, axes = (config.emb_dim, config.num_heads * config.head_dim), ("embed", "heads")
        # T5 does not scale its attention scores; the queries start smaller instead.
        smaller = nn.initializers.variance_scaling(1 / config.head_dim, "fan_in", "normal")
        query = self.child(Dense, "query", shape=shape, axes=axes, kernel_init=smaller)
        key, value = (self.child(Dense, name, shape=shape, axes=axes) for name in ("key", "value"))

        def heads(values: Array) -> Array:
            return values.reshape(*values.shape[:-1], config.num_heads, config.head_dim)

        queries = heads(query(x))
        attended = folded_attention(self, queries, memory, key, value, bias) if mask is None else None
        if attended is None:
            # A mask shared by all queries, as in T5X, drops the same terms from the values as from the weights.
            keys, values = heads(key(memory)), drop(heads(value(memory)), mask)
            attended, cache = attention(self, queries, keys, values, bias, past, cache)
        out = self.child(Dense, "out", shape=shape[::-1], axes=axes[::-1])
        return out(attended.reshape(*x.shape[:2], -1), is_added=mask is None), cache


class _Layer(Module):
    @nn.nowrap
    def normed(self, name: str, x: Hidden) -> Hidden:
        return self.compute.stored(self.child(Norm, name)(x))


class T5EncoderLayer(_Layer):
    """Self-attention, then the MLP. A subclass can wrap `__call__`, or name another class for either."""

    attention_class, mlp_class = Attention, Mlp

    @nn.compact
    def __call__(self, x: Hidden, bias: AnyBias, dropout: Dropout | None, cache: None = None) -> tuple[Hidden, None]:
        masks: list[Array | None] = [None] * 4
        if dropout:
            streams = Streams(self.config, dropout.layer, is_decoder=False)
            masks = [*dropout.masks(*streams.features(), streams.inputs(x.shape[1]))]
        after_attention, after_mlp, in_mlp, over_keys = masks

        normed = self.normed("pre_attention_layer_norm", x)
        attended, _ = self.child(self.attention_class, "attention")(normed, normed, bias, over_keys)
        x += drop(attended, after_attention)
        normed = self.normed("pre_mlp_layer_norm", x)
        return x + drop(self.child(self.mlp_class, "mlp")(normed, in_mlp), after_mlp), None


class T5DecoderLayer(_Layer):
    """Self-attention, attention over the encoder's output, then the MLP."""

    attention_class, mlp_class = Attention, Mlp

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        memory: Hidden,
        self_bias: Bias,
        cross_bias: AnyBias,
        past: Past | None,
        dropout: Dropout | None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        masks: list[Array | None] = [None] * 6
        if dropout:
            streams = Streams(self.config, dropout.layer, is_decoder=True)
            masks = [*dropout.masks(*streams.features(), streams.inputs(memory.shape[1]), streams.targets(x.shape[1]))]
        after_self, after_mlp, after_cross, in_mlp, over_inputs, over_targets = masks

        normed, attend = self.normed("pre_self_attention_layer_norm", x), self.attention_class
        attended, cache = self.child(attend, "self_attention")(normed, normed, self_bias, over_targets, past, cache)
        x += drop(attended, after_self)
        normed = self.normed("pre_cross_attention_layer_norm", x)
        attended, _ = self.child(attend, "encoder_decoder_attention")(normed, memory, cross_bias, over_inputs)
        x += drop(attended, after_cross)
        normed = self.normed("pre_mlp_layer_norm", x)
        return x + drop(self.child(self.mlp_class, "mlp")(normed, in_mlp), after_mlp), cache


class Streams(NamedTuple):
    """Which of a row's random numbers a layer's dropout takes. A saved run resumes exactly only while this holds.

    As in T5X, a mask over features is the same at every position, and a mask over keys for every query.
    """

    config: T5Config
    layer: Array | int
    is_decoder: bool

    def ends(self) -> list[Draw]:
        """For the stack's input and its output."""
        return self._in_turn(self._stack_start(), [self.config.emb_dim] * 2)

    def features(self) -> list[Draw]:
        """For the output of each sublayer, and then for the inside of the MLP."""
        widths = self._widths(self.is_decoder)
        return self._in_turn(self._stack_start() + 2 * self.config.emb_dim + self.layer * sum(widths), widths)

    def inputs(self, length: int) -> Draw:
        encoder, decoder = self.config.num_encoder_layers, self.config.num_decoder_layers
        return 1, self._over_keys(length, encoder + decoder, self.layer + encoder * self.is_decoder)

    def targets(self, length: int) -> Draw:
        return 2, self._over_keys(length, self.config.num_decoder_layers, self.layer)

    def _widths(self, is_decoder: bool) -> list[int]:
        return [self.config.emb_dim] * (2 + is_decoder) + [self.config.mlp_dim]

    def _stack_start(self) -> int:
        return self.is_decoder * (2 * self.config.emb_dim + self.config.num_encoder_layers * sum(self._widths(False)))

    def _in_turn(self, start: Array | int, widths: list[int]) -> list[Draw]:
        return [(0, start + own[None]) for own in np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])]

    def _over_keys(self, length: int, layers: int, layer: Array | int) -> Array | np.ndarray:
        """Positions lead, so a row's masks do not depend on how much of its padding was trimmed."""
        heads = self.config.num_heads
        return (np.arange(length)[:, None, None] * layers + layer) * heads + np.arange(heads)[:, None]
