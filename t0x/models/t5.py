"""T5 1.0 and 1.1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.models.dropout import Dropout, Masks
from t0x.models.layers import AnyBias, Attention, Kernel, Mlp, Norm, drop, folding_is_cheaper
from t0x.models.position_bias import PositionBias
from t0x.models.stages import Hidden, Params, Run, Stage, init_stage, layer_names, run_layers, run_stage
from t0x.models.t5_config import T5Config
from t0x.ops.attention import Bias, Cache, Past, empty_cache, masked, same_segment
from t0x.ops.batch import DecoderBatch, EncoderBatch, Ids, empty_decoder_batch, empty_encoder_batch
from t0x.ops.compute import Compute
from t0x.ops.fused_attention import within_segments


class Embedder(Stage):
    @nn.compact
    def __call__(self, tokens: Int[Ids, "rows length"]) -> Hidden:
        table = self.param("embedding", nn.initializers.normal(1.0), (self.config.vocab_size, self.config.emb_dim))
        return self.compute.embed(table, jnp.asarray(tokens))


class EncoderStart(Stage):
    @nn.compact
    def __call__(self, batch: EncoderBatch, dropout: Masks) -> tuple[Hidden, AnyBias]:
        x = Embedder(self.config, self.compute, name="token_embedder")(batch.tokens)
        bias = PositionBias(self.config, self.compute, name="relpos_bias").encoder(batch.segments)
        return drop(x, dropout.get("first")), bias


class EncoderLayer(Stage):
    @nn.compact
    def __call__(self, x: Hidden, bias: AnyBias, dropout: Masks) -> tuple[Hidden, None]:
        shared = self.config, self.compute
        normed = _normed(self, "pre_attention_layer_norm", x)
        attended, _ = Attention(*shared, name="attention")(normed, normed, bias, dropout.get("self"))
        return _add_mlp(self, x + drop(attended, dropout.get("self_out")), dropout), None


class DecoderStart(Stage):
    @nn.compact
    def __call__(
        self, batch: DecoderBatch, input_segments: Int[Ids, "rows length"], past: Past | None, dropout: Masks
    ) -> tuple[Hidden, Bias, AnyBias]:
        x = Embedder(self.config, self.compute, name="token_embedder")(batch.tokens)
        self_bias = PositionBias(self.config, self.compute, name="relpos_bias").decoder(batch, past)
        x, segments = drop(x, dropout.get("first")), (batch.segments, input_segments)
        will_fold = not dropout and folding_is_cheaper(self, x.shape[1], input_segments.shape[1])
        if self.compute.attention == "fused" and not will_fold:
            return x, self_bias, within_segments(self.compute, *segments)
        return x, self_bias, masked(same_segment(*segments))


class DecoderLayer(Stage):
    @nn.compact
    def __call__(
        self,
        x: Hidden,
        memory: Hidden,
        self_bias: Bias,
        cross_bias: AnyBias,
        past: Past | None,
        dropout: Masks,
        cache: Cache | None = None,
    ) -> tuple[Hidden, Cache | None]:
        shared = self.config, self.compute
        normed = _normed(self, "pre_self_attention_layer_norm", x)
        attention = Attention(*shared, name="self_attention")
        attended, cache = attention(normed, normed, self_bias, dropout.get("self"), past, cache)
        x += drop(attended, dropout.get("self_out"))
        normed = _normed(self, "pre_cross_attention_layer_norm", x)
        attention = Attention(*shared, name="encoder_decoder_attention")
        attended, _ = attention(normed, memory, cross_bias, dropout.get("cross"))
        return _add_mlp(self, x + drop(attended, dropout.get("cross_out")), dropout), cache


def _normed(layer: Stage, name: str, x: Hidden) -> Hidden:
    return layer.compute.stored(Norm(layer.config, layer.compute, name=name)(x))


def _add_mlp(layer: Stage, x: Hidden, dropout: Masks) -> Hidden:
    normed = _normed(layer, "pre_mlp_layer_norm", x)
    return x + drop(Mlp(layer.config, layer.compute, name="mlp")(normed, dropout.get("mlp")), dropout.get("mlp_out"))


class StackEnd(Stage):
    @nn.compact
    def __call__(self, x: Hidden, dropout: Masks) -> Hidden:
        return drop(Norm(self.config, self.compute, name="norm")(x), dropout.get("last"))


class OutputKernel(Stage):
    @nn.compact
    def __call__(self) -> Float[Array, "emb vocab"]:
        return Kernel((self.config.emb_dim, self.config.vocab_size), name="logits_dense")()


@dataclass(frozen=True)
class T5:
    config: T5Config
    compute: Compute = Compute()

    def encode(
        self, params: Params, batch: EncoderBatch, dropout: Dropout | None = None, run: Run = run_stage
    ) -> Hidden:
        shared, stack, masks = (self.config, self.compute), params["encoder"], _masks_of("encoder", dropout)
        names = layer_names(self.config.num_encoder_layers)
        x, bias = run(EncoderStart(*shared), _start_weights(params, stack), batch, masks("ends"))
        x, _ = run_layers(run, EncoderLayer(*shared), [stack[n] for n in names], x, [bias], [*map(masks, names)])
        return run(StackEnd(*shared), {"norm": stack["encoder_norm"]}, x, masks("ends"))

    def decode(
        self,
        params: Params,
        batch: DecoderBatch,
        encoded: Hidden,
        input_segments: Int[Ids, "rows length"],
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
        run: Run = run_stage,
    ) -> tuple[Hidden, list[Cache]]:
        shared, stack, masks = (self.config, self.compute), params["decoder"], _masks_of("decoder", dropout)
        names = layer_names(self.config.num_decoder_layers)
        x, *biases = run(
            DecoderStart(*shared), _start_weights(params, stack), batch, input_segments, past, masks("ends")
        )
        x, caches = run_layers(
            run,
            DecoderLayer(*shared),
            [stack[n] for n in names],
            x,
            [encoded, *biases, past],
            [*map(masks, names)],
            caches,
        )
        return run(StackEnd(*shared), {"norm": stack["decoder_norm"]}, x, masks("ends")), caches

    def empty_caches(self, rows: int, depth: int) -> list[Cache]:
        shape = rows, self.config.num_heads, depth, self.config.head_dim
        return [empty_cache(self.compute, *shape) for _ in range(self.config.num_decoder_layers)]

    def output_weights(self, params: Params) -> Array:
        is_tied = self.config.logits_via_embedding
        return params["token_embedder"]["embedding"] if is_tied else params["decoder"]["logits_dense"]["kernel"]

    def logits(self, weights: Array, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        is_tied = self.config.logits_via_embedding
        return self.compute.logits(hidden * self.config.emb_dim**-0.5 if is_tied else hidden, weights, is_tied)

    def init(self, key: Array) -> Params:
        """Fresh weights."""
        shared = self.config, self.compute
        inputs, targets = EncoderBatch(*empty_encoder_batch(1, 1)), DecoderBatch(*empty_decoder_batch(1, 1))
        x, bias = np.zeros((1, 1, self.config.emb_dim), np.float32), np.zeros((1, 1, 1, 1), np.float32)
        keys = iter(jax.random.split(key, self.config.num_encoder_layers + self.config.num_decoder_layers + 5))

        def fresh(stage: Stage, *arguments: Any) -> Params:
            return init_stage(stage, next(keys), *arguments, {})

        encoder = fresh(EncoderStart(*shared), inputs)
        decoder = fresh(DecoderStart(*shared), targets, inputs.segments, None)
        del decoder["token_embedder"]
        encoder |= {name: fresh(EncoderLayer(*shared), x, bias) for name in layer_names(self.config.num_encoder_layers)}
        for name in layer_names(self.config.num_decoder_layers):
            decoder[name] = fresh(DecoderLayer(*shared), x, x, bias, bias, None)
        encoder["encoder_norm"] = fresh(StackEnd(*shared), x)["norm"]
        decoder["decoder_norm"] = fresh(StackEnd(*shared), x)["norm"]
        if not self.config.logits_via_embedding:
            decoder |= init_stage(OutputKernel(*shared), next(keys))
        return {"token_embedder": encoder.pop("token_embedder"), "encoder": encoder, "decoder": decoder}


def _start_weights(params: Params, stack: Params) -> Params:
    return {"token_embedder": params["token_embedder"], "relpos_bias": stack["relpos_bias"]}


def _masks_of(stack: str, dropout: Dropout | None) -> Callable[[str], Masks]:
    return lambda stage: dropout[stack, stage] if dropout else {}
