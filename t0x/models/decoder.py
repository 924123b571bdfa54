"""The decoder-only network that families such as GPT-2 and Llama share. It reads prefix trees."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.decoder_config import DecoderConfig, EncoderDecoderConfig, Rope
from t0x.models.decoder_layers import INITIAL, DecoderLayer, Parts, Rotation
from t0x.models.dropout import Dropout
from t0x.models.layers import AnyBias, Dense
from t0x.models.module import ByLayer, Hidden, Module
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Bias, Cache, Past, ancestors, distances, masked, soft_capped
from t0x.ops.batch import DecoderBatch, Ids
from t0x.ops.block_attention import block_bias, suits_blocks
from t0x.ops.fused_attention import along_branches

TOKENS, LOGITS = "embeddings/tokens", "logits/kernel"


class Embeddings(Module):
    def setup(self) -> None:
        config = self.config
        self.tokens = self.weight("tokens", INITIAL, (config.vocab_size, config.emb_dim), ("vocab", "embed"))
        if config.rope is None:
            self.positions = self.weight("positions", INITIAL, (config.max_positions, config.emb_dim), (None, "embed"))

    def __call__(self, tokens: Int[Ids, "rows length"], positions: Int[Ids, "rows length"]) -> Hidden:
        x = self.compute.embed(self.tokens, jnp.asarray(tokens))
        x = x * self.config.emb_dim**0.5 if self.config.scales_embeddings else x
        return x if self.config.rope else x + self.compute.embed(self.positions, jnp.asarray(positions))


class Stack(Parts):
    """Embeddings, layers and a last norm, and the output layer if `logits` is called."""

    def setup(self) -> None:
        self.embeddings, self.final_norm = self.child(Embeddings, "embeddings"), self.norm("final_norm")
        shape = self.config.emb_dim, self.config.vocab_size
        self.output = self.child(Dense, "logits", shape=shape, axes=("embed", "vocab"), kernel_init=INITIAL)

    @nn.compact
    def read(
        self,
        layer_class: type[Module],
        tokens: Int[Ids, "rows length"],
        positions: Int[Ids, "rows length"],
        mask_for: Callable[[int | None], AnyBias],
        others: Sequence[Any],
        dropout: Dropout | None,
        caches: Sequence[Cache] = (),
    ) -> tuple[Hidden, list[Cache]]:
        """A layer gets the mask for its window, its rotation, and then `others`."""
        config = self.config

        def rotation(rope: Rope | None) -> Rotation | None:
            if rope is None:
                return None
            angles = positions[:, :, None, None] * rope.frequencies(config.head_dim)
            return jnp.cos(angles), jnp.sin(angles)

        ropes = [(window and config.window_rope) or config.rope for window in config.layer_windows]
        shared = [ByLayer.of(mask_for, config.layer_windows), ByLayer.of(rotation, ropes), *others]
        x = self.embeddings(tokens, positions)
        x, caches = self.run_layers(layer_class, config.num_layers, x, shared, dropout, caches)
        return self.final_norm(x), caches

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        is_tied = self.config.logits_via_embedding
        logits = self.compute.logits(hidden, self.embeddings.tokens, True) if is_tied else self.output.logits(hidden)
        return soft_capped(logits, self.config.logit_cap)


def causal_mask(targets: DecoderBatch, past: Past | None, window: int | None) -> Bias:
    return masked(_is_visible(targets, past, window))


def _is_visible(targets: DecoderBatch, past: Past | None, window: int | None) -> Bool[Array, "rows queries keys"]:
    """A window counts along a position's own path through the tree, whatever lies between in the row or the cache."""
    allowed = ancestors(targets.subtree_ends, past)
    return allowed & (distances(targets.depths, past) < window) if window else allowed


class Decoder(Stack, Network):
    """A subclass can name another `layer_class`."""

    config_class, has_encoder = DecoderConfig, False
    roles: ClassVar = {**Network.roles, "mlp_out": ".*/down"}
    layer_class: ClassVar[type[Module]] = DecoderLayer

    def decode(
        self,
        targets: DecoderBatch,
        encoded: Encoded | None = None,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
    ) -> tuple[Hidden, list[Cache]]:
        def mask_for(window: int | None) -> AnyBias:
            if self.compute.attention == "fused" and self.can_fuse(self.config) and not past:  # As in training.
                return along_branches(self.compute, targets, window)
            if suits_blocks(self.compute, targets.tokens.shape[1]) and self.can_fuse(self.config) and not past:
                return block_bias(_is_visible(targets, past, window))
            return causal_mask(targets, past, window)

        return self.read(self.layer_class, targets.tokens, targets.depths, mask_for, [past], dropout, caches)

    @property
    def output_weight(self) -> str:
        return TOKENS if self.config.logits_via_embedding else LOGITS

    @property
    def layer_counts(self) -> tuple[int, int]:
        return 0, self.config.num_layers

    @classmethod
    def can_fuse(cls, config: DecoderConfig) -> bool:
        return config.attention_cap is None

    @classmethod
    def describes(cls, config: Any) -> bool:
        return type(config) is not EncoderDecoderConfig and super().describes(config)
