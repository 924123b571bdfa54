"""An encoder-decoder made of a decoder-only family's layers, as T5Gemma is of Gemma's."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from t0x.models.decoder import LOGITS, TOKENS, Decoder, Stack, causal_mask
from t0x.models.decoder_config import DecoderConfig, EncoderDecoderConfig
from t0x.models.decoder_layers import CrossLayer, DecoderLayer
from t0x.models.dropout import Dropout
from t0x.models.module import Hidden, Module
from t0x.models.network import Encoded, Network
from t0x.ops.attention import Bias, Cache, Past, masked, same_segment
from t0x.ops.batch import DecoderBatch, EncoderBatch


class EncoderDecoder(Network):
    """A subclass can name another `encoder_layer_class` or `decoder_layer_class`."""

    config_class, has_encoder = EncoderDecoderConfig, True
    roles: ClassVar = Decoder.roles
    encoder_layer_class: ClassVar[type[Module]] = DecoderLayer
    decoder_layer_class: ClassVar[type[Module]] = CrossLayer

    def setup(self) -> None:
        self.encoder = Stack(self.config.encoder, self.compute, self.adapter)
        self.decoder = Stack(self.config, self.compute, self.adapter)

    def encode(self, inputs: EncoderBatch, dropout: Dropout | None = None) -> Encoded:
        segments, index = inputs.segments, np.arange(inputs.segments.shape[1])
        starts = jnp.where(segments != jnp.roll(segments, 1, axis=1), index, 0)
        positions = index - jax.lax.cummax(starts, axis=1)

        def mask_for(window: int | None) -> Bias:
            """A window reaches its whole width to either side."""
            allowed = same_segment(segments, segments)
            return masked(allowed & (jnp.abs(jnp.subtract(index[:, None], index)) <= window) if window else allowed)

        states, _ = self.encoder.read(self.encoder_layer_class, inputs.tokens, positions, mask_for, [None], dropout)
        return Encoded(states, segments)

    def decode(
        self,
        targets: DecoderBatch,
        encoded: Encoded | None = None,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
    ) -> tuple[Hidden, list[Cache]]:
        assert encoded
        tokens = jnp.where(targets.depths == 0, self.config.bos_token, targets.tokens)  # Trees start with T5's token.
        others = [encoded.states, encoded.bias_for(targets), past]
        mask_for = functools.partial(causal_mask, targets, past)
        return self.decoder.read(self.decoder_layer_class, tokens, targets.depths, mask_for, others, dropout, caches)

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        return self.decoder.logits(hidden)

    @property
    def output_weight(self) -> str:
        return f"decoder/{TOKENS if self.config.logits_via_embedding else LOGITS}"

    @property
    def layer_counts(self) -> tuple[int, int]:
        return self.config.encoder.num_layers, self.config.num_layers

    @property
    def encoder_config(self) -> DecoderConfig:
        return self.config.encoder  # type: ignore[no-any-return]

    @classmethod
    def can_fuse(cls, config: EncoderDecoderConfig) -> bool:
        return False
