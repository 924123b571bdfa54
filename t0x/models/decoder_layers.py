"""The layers of the families that are not T5. A `DecoderConfig` says which of their parts a family has."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from t0x.models.decoder_config import DecoderConfig
from t0x.models.dropout import Dropout
from t0x.models.layers import AnyBias, Dense, Norm, attention, folded_attention
from t0x.models.module import Hidden, Module
from t0x.ops.activations import activate
from t0x.ops.attention import Cache, Heads, Past

Rotation = tuple[Float[Array, "rows positions 1 half_dim"], ...]  # Cosines and sines.

INITIAL = nn.initializers.normal(0.02)
_CROSS_PLACES = 1000  # Where a `CrossLayer` starts to number its dropout, so that its masks are not the encoder's.


class Parts(Module):
    """Makes submodules in the config's style."""

    @nn.nowrap
    def norm(self, name: str) -> Norm:
        return self.child(Norm, name, centered=self.config.centered_norm, adds_one=self.config.norms_add_one)

    @nn.nowrap
    def _normed(self, name: str, x: Hidden) -> Hidden:
        return self.compute.stored(self.norm(name)(x))

    @nn.nowrap
    def _dense(self, name: str, x: Array, features: int, axes: tuple[str, str], use_bias: bool) -> Array:
        return self._projection(name, (x.shape[-1], features), axes, use_bias)(x, is_added=axes[1] == "embed")

    @nn.nowrap
    def _projection(self, name: str, shape: tuple[int, int], axes: tuple[str, str], use_bias: bool) -> Dense:
        own = {"biased_outputs": _telling_key_biases(self.config)} if name == "key" else {}
        return self.child(Dense, name, shape=shape, axes=axes, use_bias=use_bias, kernel_init=INITIAL, **own)

    @nn.nowrap
    def _attention(
        self,
        x: Hidden,
        memory: Hidden,
        mask: AnyBias,
        rotation: Rotation | None,
        past: Past | None,
        cache: Cache | None,
    ) -> tuple[Hidden, Cache | None]:
        """The queries come from `x`, and the keys and values from `memory`."""
        config = self.config

        def projection(name: str, source: Hidden, count: int) -> Dense:
            shape = source.shape[-1], count * config.head_dim
            return self._projection(name, shape, ("embed", "heads"), config.attention_bias)

        def heads(dense: Dense, source: Hidden) -> Heads:
            return dense(source).reshape(*source.shape[:2], -1, config.head_dim)

        def placed(vectors: Heads, norm: str) -> Heads:
            return _rotate(self.norm(norm)(vectors) if config.head_norms else vectors, rotation)

        queries = placed(heads(projection("query", x, config.num_heads), x), "query_norm")
        queries *= (config.query_scalar or config.head_dim) ** -0.5
        key, value = (projection(name, memory, config.num_key_value_heads) for name in ("key", "value"))
        can_fold, cap = rotation is None and not config.head_norms, config.attention_cap
        attended = folded_attention(self, queries, memory, key, value, mask, cap) if can_fold else None
        if attended is None:
            keys = placed(heads(key, memory), "key_norm")
            attended, cache = attention(self, queries, keys, heads(value, memory), mask, past, cache, cap)
        joined, use_bias = attended.reshape(*x.shape[:2], -1), config.attention_bias and config.out_bias
        return self._dense("out", joined, config.emb_dim, ("heads", "embed"), use_bias), cache


class DecoderLayer(Parts):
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
        after = x + self._added("attention", attended, dropout, 0)
        mixed = self.mlp(self._normed("mlp_norm", x if self.config.parallel_residual else after))
        return after + self._added("mlp", mixed, dropout, 1), cache

    def attend(
        self, x: Hidden, mask: AnyBias, rotation: Rotation | None, past: Past | None, cache: Cache | None
    ) -> tuple[Hidden, Cache | None]:
        return self._attention(x, x, mask, rotation, past, cache)

    def mlp(self, x: Hidden) -> Hidden:
        config, names = self.config, ["gate", "up"] if self.config.gated else ["up"]
        projected = [self._dense(name, x, config.mlp_dim, ("embed", "mlp"), config.mlp_bias) for name in names]
        hidden = activate(self.compute, config.activation, *projected)
        return self._dense("down", hidden, config.emb_dim, ("mlp", "embed"), config.mlp_bias)

    @nn.nowrap
    def _added(self, sublayer: str, output: Hidden, dropout: Dropout | None, place: int) -> Hidden:
        """What a sublayer's output adds to the residual stream."""
        output = self.norm(f"post_{sublayer}_norm")(output) if self.config.post_norms else output
        return dropout(output, place) if dropout else output


class CrossAttention(Parts):
    @nn.compact
    def __call__(self, x: Hidden, memory: Hidden, mask: AnyBias) -> Hidden:
        return self._attention(x, memory, mask, None, None, None)[0]


class CrossLayer(DecoderLayer):
    """Self-attention, attention over the encoder's output, then the MLP."""

    @nn.compact
    def __call__(  # type: ignore[override]
        self,
        x: Hidden,
        mask: AnyBias,
        rotation: Rotation | None,
        memory: Hidden,
        cross_mask: AnyBias,
        past: Past | None,
        dropout: Dropout | None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        attended, cache = self.attend(self._normed("attention_norm", x), mask, rotation, past, cache)
        x += self._added("attention", attended, dropout, _CROSS_PLACES)
        attended = self.child(CrossAttention, "cross")(self._normed("cross_norm", x), memory, cross_mask)
        x += self._added("cross", attended, dropout, _CROSS_PLACES + 1)
        return x + self._added("mlp", self.mlp(self._normed("mlp_norm", x)), dropout, _CROSS_PLACES + 2), cache


def _telling_key_biases(config: DecoderConfig) -> tuple[bool, ...]:
    """Where only part of a head turns, the rest of a key's bias adds the same to all of a query's scores.

    The softmax ignores that. In Pythia it reaches 100,000, so computing it would only round the real scores away.
    """
    if not config.rope or config.rope.fraction == 1 or config.head_norms or config.attention_cap or config.window_rope:
        return ()
    turning = 2 * len(config.rope.frequencies(config.head_dim))
    return tuple(feature < turning for feature in range(config.head_dim)) * config.num_key_value_heads


def _rotate(x: Heads, rotation: Rotation | None) -> Heads:
    if rotation is None:
        return x
    (cosine, sine), half = rotation, rotation[0].shape[-1]
    first, second, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine, rest], axis=-1)
