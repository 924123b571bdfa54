"""GPT-2 and Llama, as one decoder-only network over prefix trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Key

from t0x.models.causal_config import CausalConfig
from t0x.models.stages import Hidden, Params, Run, Stage, init_stage, layer_names, run_layers, run_stage
from t0x.ops.activations import activate
from t0x.ops.attention import Bias, Cache, Heads, Past, ancestors, attend, attend_with_past, empty_cache, masked
from t0x.ops.batch import DecoderBatch, empty_decoder_batch
from t0x.ops.compute import Compute
from t0x.ops.fused_attention import FusedBias, along_branches, attend_fused

Rotation = tuple[Float[Array, "rows positions 1 half_dim"], ...]  # Cosines and sines.


class Dropout(NamedTuple):
    rate: float
    keys: Key[Array, " rows"]


class _Dense(Stage):
    features: int
    has_bias: bool
    axis: str | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.features))
        y = self.compute.project(x, kernel, self.axis, is_added=self.axis is None)
        return y + self.param("bias", nn.initializers.zeros, (self.features,)) if self.has_bias else y


class _OutputKernel(Stage):
    @nn.compact
    def __call__(self, x: Hidden) -> Array:
        return _Dense(self.config, self.compute, self.config.vocab_size, False, name="logits")(x)


class CausalNorm(Stage):
    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        centered, shape = self.config.centered_norm, x.shape
        x = x.reshape(-1, shape[-1])  # As in T5's norm, for the gradient's sake.
        x = x - x.mean(axis=-1, keepdims=True) if centered else x
        x *= jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.config.norm_epsilon)
        x *= self.param("scale", nn.initializers.ones, x.shape[-1:])
        return (x + self.param("bias", nn.initializers.zeros, x.shape[-1:]) if centered else x).reshape(shape)


class CausalStart(Stage):
    @nn.compact
    def __call__(self, batch: DecoderBatch, past: Past | None) -> tuple[Hidden, Bias | FusedBias, Rotation | None]:
        config, initial = self.config, nn.initializers.normal(0.02)
        table = self.param("tokens", initial, (config.vocab_size, config.emb_dim))
        x = self.compute.embed(table, jnp.asarray(batch.tokens))
        is_fused = self.compute.attention == "fused" and not past  # Only training has no past.
        mask = along_branches(self.compute, batch) if is_fused else masked(ancestors(batch.subtree_ends, past))
        if config.rope is None:
            positions = self.param("positions", initial, (config.max_positions, config.emb_dim))
            return x + self.compute.embed(positions, jnp.asarray(batch.depths)), mask, None
        angles = batch.depths[:, :, None, None] * config.rope.frequencies(config.head_dim)
        return x, mask, (jnp.cos(angles), jnp.sin(angles))


class CausalLayer(Stage):
    @nn.compact
    def __call__(
        self,
        x: Hidden,
        mask: Bias | FusedBias,
        rotation: Rotation | None,
        past: Past | None,
        dropout: Dropout | None,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        config, shared = self.config, (self.config, self.compute)
        normed = self.compute.stored(CausalNorm(*shared, name="attention_norm")(x))

        def heads(name: str, count: int) -> Heads:
            projected = _Dense(*shared, count * config.head_dim, config.attention_bias, "heads", name=name)(normed)
            return projected.reshape(*x.shape[:2], count, config.head_dim)

        queries = _rotate(heads("query", config.num_heads), rotation) * config.head_dim**-0.5
        keys = _rotate(heads("key", config.num_key_value_heads), rotation)
        values = heads("value", config.num_key_value_heads)
        if isinstance(mask, FusedBias):
            attended = attend_fused(self.compute, queries, keys, values, mask)
        elif past and cache:
            attended, cache = attend_with_past(self.compute, queries, keys, values, mask, past, cache)
        else:
            attended = attend(self.compute, queries, keys, values, mask)
        out = _Dense(*shared, config.emb_dim, config.attention_bias, name="out")
        x += _drop(out(attended.reshape(*x.shape[:2], -1)), dropout, 0)

        normed = self.compute.stored(CausalNorm(*shared, name="mlp_norm")(x))
        names = ["gate", "up"] if config.gated else ["up"]
        projected = [_Dense(*shared, config.mlp_dim, config.mlp_bias, "mlp", name=name)(normed) for name in names]
        hidden = activate(self.compute, config.activation, *projected)
        return x + _drop(_Dense(*shared, config.emb_dim, config.mlp_bias, name="down")(hidden), dropout, 1), cache


def _rotate(x: Heads, rotation: Rotation | None) -> Heads:
    if rotation is None:
        return x
    (cosine, sine), (first, second) = rotation, jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], axis=-1)


def _fold_in(dropout: Dropout, number: int) -> Dropout:
    return Dropout(dropout.rate, jax.vmap(jax.random.fold_in, (0, None))(dropout.keys, number))


def _drop(x: Hidden, dropout: Dropout | None, place: int) -> Hidden:
    if dropout is None:
        return x
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - dropout.rate, x.shape[1:]))(_fold_in(dropout, place).keys)
    return x * kept / (1 - dropout.rate)


@dataclass(frozen=True)
class Causal:
    config: CausalConfig
    compute: Compute = Compute()

    def decode(
        self,
        params: Params,
        batch: DecoderBatch,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
        run: Run = run_stage,
    ) -> tuple[Hidden, list[Cache]]:
        shared, names = (self.config, self.compute), layer_names(self.config.num_layers)
        x, *positions = run(CausalStart(*shared), params["embeddings"], batch, past)
        by_layer = [dropout and _fold_in(dropout, number) for number in range(len(names))]
        x, caches = run_layers(
            run, CausalLayer(*shared), [params[name] for name in names], x, [*positions, past], by_layer, caches
        )
        return run(CausalNorm(*shared), params["final_norm"], x), caches

    def empty_caches(self, rows: int, depth: int) -> list[Cache]:
        shape = rows, self.config.num_key_value_heads, depth, self.config.head_dim
        return [empty_cache(self.compute, *shape) for _ in range(self.config.num_layers)]

    def output_weights(self, params: Params) -> Array:
        return params["embeddings"]["tokens"] if self.config.logits_via_embedding else params["logits"]["kernel"]

    def logits(self, weights: Array, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        return self.compute.logits(hidden, weights, self.config.logits_via_embedding)

    def init(self, key: Array) -> Params:
        """Fresh weights."""
        config, shared = self.config, (self.config, self.compute)
        keys = iter(jax.random.split(key, config.num_layers + 3))
        x, mask = np.zeros((1, 1, config.emb_dim), np.float32), np.zeros((1, 1, 1, 1), np.float32)
        params = {
            "embeddings": init_stage(CausalStart(*shared), next(keys), DecoderBatch(*empty_decoder_batch(1, 1)), None)
        }
        for name in layer_names(config.num_layers):
            params[name] = init_stage(CausalLayer(*shared), next(keys), x, mask, None, None, None)
        params["final_norm"] = init_stage(CausalNorm(*shared), next(keys), x)
        if not config.logits_via_embedding:
            params |= init_stage(_OutputKernel(*shared), next(keys), x)
        return params
