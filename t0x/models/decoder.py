"""The decoder-only network that families such as GPT-2 and Llama share. It reads prefix trees."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from t0x.models.decoder_config import DecoderConfig
from t0x.models.dropout import Dropout
from t0x.models.layers import AnyBias, Dense, Norm, attention
from t0x.models.module import Hidden, Module
from t0x.models.network import Encoded, Network
from t0x.ops.activations import activate
from t0x.ops.attention import Cache, Heads, Past, ancestors, masked
from t0x.ops.batch import DecoderBatch
from t0x.ops.fused_attention import along_branches

Rotation = tuple[Float[Array, "rows positions 1 half_dim"], ...]  # Cosines and sines.

TOKENS, LOGITS = "embeddings/tokens", "logits/kernel"
_INITIAL = nn.initializers.normal(0.02)


class Embeddings(Module):
    def setup(self) -> None:
        config = self.config
        self.tokens = self.weight("tokens", _INITIAL, (config.vocab_size, config.emb_dim), ("vocab", "embed"))
        if config.rope is None:
            self.positions = self.weight("positions", _INITIAL, (config.max_positions, config.emb_dim), (None, "embed"))

    def __call__(self, batch: DecoderBatch) -> tuple[Hidden, Rotation | None]:
        x = self.compute.embed(self.tokens, jnp.asarray(batch.tokens))
        if self.config.rope is None:
            return x + self.compute.embed(self.positions, jnp.asarray(batch.depths)), None
        angles = batch.depths[:, :, None, None] * self.config.rope.frequencies(self.config.head_dim)
        return x, (jnp.cos(angles), jnp.sin(angles))


class DecoderLayer(Module):
    """Self-attention, then the MLP. A subclass can wrap `__call__`, or replace `attend` or `mlp`."""

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        mask: AnyBias,
        rotation: Rotation | None,
        past: Past | None,
        dropout: Dropout | None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        attended, cache = self.attend(self._normed("attention_norm", x), mask, rotation, past, cache)
        x += dropout(attended, 0) if dropout else attended
        mixed = self.mlp(self._normed("mlp_norm", x))
        return x + (dropout(mixed, 1) if dropout else mixed), cache

    def attend(
        self, x: Hidden, mask: AnyBias, rotation: Rotation | None, past: Past | None, cache: Cache | None
    ) -> tuple[Hidden, Cache | None]:
        config = self.config

        def heads(name: str, count: int) -> Heads:
            projected = self._dense(name, x, count * config.head_dim, ("embed", "heads"), config.attention_bias)
            return projected.reshape(*x.shape[:2], count, config.head_dim)

        queries = _rotate(heads("query", config.num_heads), rotation) * config.head_dim**-0.5
        keys = _rotate(heads("key", config.num_key_value_heads), rotation)
        attended, cache = attention(self, queries, keys, heads("value", config.num_key_value_heads), mask, past, cache)
        joined = attended.reshape(*x.shape[:2], -1)
        return self._dense("out", joined, config.emb_dim, ("heads", "embed"), config.attention_bias), cache

    def mlp(self, x: Hidden) -> Hidden:
        config, names = self.config, ["gate", "up"] if self.config.gated else ["up"]
        projected = [self._dense(name, x, config.mlp_dim, ("embed", "mlp"), config.mlp_bias) for name in names]
        hidden = activate(self.compute, config.activation, *projected)
        return self._dense("down", hidden, config.emb_dim, ("mlp", "embed"), config.mlp_bias)

    @nn.nowrap
    def _dense(self, name: str, x: Array, features: int, axes: tuple[str, str], use_bias: bool) -> Array:
        dense = self.child(
            Dense, name, shape=(x.shape[-1], features), axes=axes, use_bias=use_bias, kernel_init=_INITIAL
        )
        return dense(x, is_added=axes[1] == "embed")

    @nn.nowrap
    def _normed(self, name: str, x: Hidden) -> Hidden:
        return self.compute.stored(self.child(Norm, name, centered=self.config.centered_norm)(x))


def _rotate(x: Heads, rotation: Rotation | None) -> Heads:
    if rotation is None:
        return x
    (cosine, sine), (first, second) = rotation, jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], axis=-1)


class Decoder(Network):
    """A subclass can name another `layer_class`."""

    config_class, has_encoder = DecoderConfig, False
    roles: ClassVar = {**Network.roles, "mlp_out": ".*/down"}
    layer_class: ClassVar[type[Module]] = DecoderLayer

    def setup(self) -> None:
        config = self.config
        self.embeddings = self.child(Embeddings, "embeddings")
        self.final_norm = self.child(Norm, "final_norm", centered=config.centered_norm)
        shape = config.emb_dim, config.vocab_size
        self.output = self.child(Dense, "logits", shape=shape, axes=("embed", "vocab"), kernel_init=_INITIAL)

    @nn.compact
    def decode(
        self,
        targets: DecoderBatch,
        encoded: Encoded | None = None,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
    ) -> tuple[Hidden, list[Cache]]:
        x, rotation = self.embeddings(targets)
        is_fused = self.compute.attention == "fused" and not past  # Only training has no past.
        mask = along_branches(self.compute, targets) if is_fused else masked(ancestors(targets.subtree_ends, past))
        x, caches = self.run_layers(
            self.layer_class, self.config.num_layers, x, [mask, rotation, past], dropout, caches
        )
        return self.final_norm(x), caches

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        is_tied = self.config.logits_via_embedding
        return self.compute.logits(hidden, self.embeddings.tokens if is_tied else self.output.kernel, is_tied)

    @property
    def output_weight(self) -> str:
        return TOKENS if self.config.logits_via_embedding else LOGITS

    @property
    def layer_counts(self) -> tuple[int, int]:
        return 0, self.config.num_layers
