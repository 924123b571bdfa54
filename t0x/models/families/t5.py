"""T5 1.0 and 1.1: the network, and its names in transformers."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.errors import T0xError
from t0x.models.dropout import Dropout, drop
from t0x.models.hub_config import refuse, require_implemented
from t0x.models.layers import AnyBias, Dense, Embedder, Norm, should_fold
from t0x.models.module import Hidden, Module
from t0x.models.network import Encoded, NamedTensors, Network, Place
from t0x.models.position_bias import PositionBias
from t0x.models.t5_config import T5Config
from t0x.models.t5_layers import Streams, T5DecoderLayer, T5EncoderLayer
from t0x.models.weights import is_transpose, same_values
from t0x.ops.activations import from_hugging_face, to_hugging_face
from t0x.ops.attention import Cache, Past
from t0x.ops.batch import START_TOKEN, DecoderBatch, EncoderBatch, Ids
from t0x.ops.fused_attention import within_segments

_EMBEDDING, _OUTPUT = "token_embedder/embedding", "decoder/logits_dense/kernel"
_SUBLAYERS = {
    "encoder": [("attention", "pre_attention_layer_norm"), ("mlp", "pre_mlp_layer_norm")],
    "decoder": [
        ("self_attention", "pre_self_attention_layer_norm"),
        ("encoder_decoder_attention", "pre_cross_attention_layer_norm"),
        ("mlp", "pre_mlp_layer_norm"),
    ],
}
_SETTINGS = {
    "emb_dim": "d_model", "num_heads": "num_heads", "head_dim": "d_kv", "mlp_dim": "d_ff", "vocab_size": "vocab_size",
    "num_encoder_layers": "num_layers", "num_decoder_layers": "num_decoder_layers",
    "num_buckets": "relative_attention_num_buckets", "max_distance": "relative_attention_max_distance",
    "norm_epsilon": "layer_norm_epsilon",
}  # fmt: skip
_KERNELS = {"q": "query", "k": "key", "v": "value", "o": "out"}
_IN_BLOCK = re.compile(r"(encoder|decoder)\.block\.(\d+)\.layer\.(\d)\.(?:\w+\.)?(\w+)\.weight")
_EMBEDDING_NAMES = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
# Early conversions of T5 1.0 stored this table, which no T5 reads.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


class _Encoder(Module, kw_only=True):
    layer_class: type[Module]

    @nn.compact
    def __call__(self, x: Hidden, segments: Int[Ids, "rows length"], dropout: Dropout | None) -> Hidden:
        first, last = dropout.masks(*Streams(self.config, 0, is_decoder=False).ends()) if dropout else (None, None)
        bias = self.child(PositionBias, "relpos_bias").encoder(segments)
        x, _ = self.run_layers(self.layer_class, self.config.num_encoder_layers, drop(x, first), [bias], dropout)
        return drop(self.child(Norm, "encoder_norm")(x), last)


class _Decoder(Module, kw_only=True):
    layer_class: type[Module]

    def setup(self) -> None:
        shape = self.config.emb_dim, self.config.vocab_size
        self.logits_dense = self.child(Dense, "logits_dense", shape=shape, axes=("embed", "vocab"))

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        batch: DecoderBatch,
        encoded: Encoded,
        past: Past | None,
        caches: Sequence[Cache],
        dropout: Dropout | None,
    ) -> tuple[Hidden, list[Cache]]:
        first, last = dropout.masks(*Streams(self.config, 0, is_decoder=True).ends()) if dropout else (None, None)
        self_bias = self.child(PositionBias, "relpos_bias").decoder(batch, past)
        will_fold = not dropout and should_fold(self, x.shape[1], encoded.states)
        cross_bias: AnyBias = (
            within_segments(self.compute, batch.segments, encoded.segments)
            if self.compute.attention == "fused" and not will_fold
            else encoded.bias_for(batch)
        )
        shared, count = [encoded.states, self_bias, cross_bias, past], self.config.num_decoder_layers
        x, caches = self.run_layers(self.layer_class, count, drop(x, first), shared, dropout, caches)
        return drop(self.child(Norm, "decoder_norm")(x), last), caches


class T5(Network):
    """A subclass can name another `encoder_layer_class` or `decoder_layer_class`."""

    model_types, config_class, has_encoder = ("t5", "mt5"), T5Config, True
    roles: ClassVar = {**Network.roles, "mlp_out": ".*/wo"}
    encoder_layer_class: ClassVar[type[Module]] = T5EncoderLayer
    decoder_layer_class: ClassVar[type[Module]] = T5DecoderLayer

    def setup(self) -> None:
        self.token_embedder = self.child(Embedder, "token_embedder")
        self.encoder = self.child(_Encoder, "encoder", layer_class=self.encoder_layer_class)
        self.decoder = self.child(_Decoder, "decoder", layer_class=self.decoder_layer_class)

    def encode(self, inputs: EncoderBatch, dropout: Dropout | None = None) -> Encoded:
        return Encoded(self.encoder(self.token_embedder(inputs.tokens), inputs.segments, dropout), inputs.segments)

    def decode(
        self,
        targets: DecoderBatch,
        encoded: Encoded | None = None,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
    ) -> tuple[Hidden, list[Cache]]:
        assert encoded
        return self.decoder(self.token_embedder(targets.tokens), targets, encoded, past, caches, dropout)

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        if self.config.logits_via_embedding:
            return self.compute.logits(hidden * self.config.emb_dim**-0.5, self.token_embedder.table, True)
        return self.decoder.logits_dense.logits(hidden)

    @property
    def output_weight(self) -> str:
        return _EMBEDDING if self.config.logits_via_embedding else _OUTPUT

    @property
    def layer_counts(self) -> tuple[int, int]:
        return self.config.num_encoder_layers, self.config.num_decoder_layers

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> T5Config:
        require_implemented(settings)
        if (start := settings.get("decoder_start_token_id")) not in (None, START_TOKEN):
            refuse("decoder_start_token_id", start, f": T5's decoder starts from {START_TOKEN}")
        projection = settings.get("feed_forward_proj", "gated-gelu" if settings.get("model_type") == "mt5" else "relu")
        activation = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
        activation = settings.get("dense_act_fn", activation)
        defaults = {
            "num_decoder_layers": settings["num_layers"], "relative_attention_num_buckets": 32,
            "relative_attention_max_distance": 128, "layer_norm_epsilon": 1e-6,
        }  # fmt: skip
        given = {name: value for name, value in settings.items() if value is not None}
        return T5Config(
            **{ours: (defaults | given)[theirs] for ours, theirs in _SETTINGS.items()},
            gated=projection.startswith("gated-"),
            activation=from_hugging_face(activation),
            logits_via_embedding=settings.get("tie_word_embeddings", True),
        )

    @classmethod
    def write_config(cls, config: T5Config) -> dict[str, Any]:
        activation = to_hugging_face(config.activation)
        if config.gated and activation == "gelu":
            raise T0xError("In transformers, a gated GELU always means its tanh approximation; this model's is exact.")
        return {
            "model_type": "t5",
            "architectures": ["T5ForConditionalGeneration"],
            **{theirs: getattr(config, ours) for ours, theirs in _SETTINGS.items()},
            "feed_forward_proj": f"gated-{activation.removesuffix('_new')}" if config.gated else activation,
            "tie_word_embeddings": config.logits_via_embedding,
            "decoder_start_token_id": 0,
            "pad_token_id": 0,
            "eos_token_id": 1,
        }

    @classmethod
    def read_weights(
        cls, config: T5Config, settings: dict[str, Any], tensors: NamedTensors, place: Place
    ) -> tuple[T5Config, dict[str, Array]]:
        weights: dict[str, Array] = {}
        for name, tensor in tensors:
            if name == _UNUSED:
                continue
            path = _path(name)
            array = place(path, tensor if path == _EMBEDDING else tensor.T)
            if path in weights and not same_values(weights[path], array):
                raise T0xError("The model has different encoder and decoder embeddings; in T5 they are one table.")
            weights[path] = array
        return dataclasses.replace(config, logits_via_embedding=_settle_output_layer(settings, weights)), weights

    @classmethod
    def write_weights(cls, config: T5Config, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        paths = {name: path for name in _tensor_names(config) if (path := _path(name)) in weights}
        return {name: weights[path] if path == _EMBEDDING else weights[path].T for name, path in paths.items()}

    @classmethod
    def dense_modules(cls, config: T5Config) -> dict[str, list[str]]:
        paths = {name.removesuffix(".weight"): _path(name) for name in _tensor_names(config) if ".block." in name}
        return {name: [path.removesuffix("/kernel")] for name, path in paths.items() if path.endswith("/kernel")}


def _tensor_names(config: T5Config) -> list[str]:
    names = [_EMBEDDING_NAMES[0], "lm_head.weight"]
    mlp_kernels = ["wi_0", "wi_1", "wo"] if config.gated else ["wi", "wo"]
    for stack, layers in (("encoder", config.num_encoder_layers), ("decoder", config.num_decoder_layers)):
        names += [
            f"{stack}.final_layer_norm.weight",
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        ]
        modules = ["SelfAttention", *["EncDecAttention"] * (stack == "decoder"), "DenseReluDense"]
        for layer, (position, module) in itertools.product(range(layers), enumerate(modules)):
            kernels = mlp_kernels if module == "DenseReluDense" else _KERNELS
            leaves = ["layer_norm", *(f"{module}.{kernel}" for kernel in kernels)]
            names += [f"{stack}.block.{layer}.layer.{position}.{leaf}.weight" for leaf in leaves]
    return names


def _path(name: str) -> str:
    """Our path for a tensor. An unknown name stays as it is, to be reported."""
    if name in _EMBEDDING_NAMES:
        return _EMBEDDING
    if name == "lm_head.weight":
        return _OUTPUT
    if match := re.fullmatch(r"(encoder|decoder)\.final_layer_norm\.weight", name):
        return f"{match[1]}/{match[1]}_norm/scale"
    if not (match := _IN_BLOCK.fullmatch(name)) or int(match[3]) >= len(_SUBLAYERS[match[1]]):
        return name
    stack, layer, position, leaf = match.groups()
    if leaf == "relative_attention_bias":
        return f"{stack}/relpos_bias/rel_embedding" if layer == position == "0" else name
    sublayer, norm = _SUBLAYERS[stack][int(position)]
    inner = f"{norm}/scale" if leaf == "layer_norm" else f"{sublayer}/{_KERNELS.get(leaf, leaf)}/kernel"
    return f"{stack}/layers_{layer}/{inner}"


def _settle_output_layer(settings: dict[str, Any], weights: dict[str, Any]) -> bool:
    """Whether logits come via the embedding, as in T5 1.0; leaves `weights` to match.

    The tensors decide what is tied: `transformers` 5 writes `tie_word_embeddings: true` for every model, and says
    in `scale_decoder_outputs` whether to scale as T5 1.0 does.
    """
    if _EMBEDDING not in weights:
        return False
    embedding, says_tied = weights[_EMBEDDING], settings.get("tie_word_embeddings", True)
    if _OUTPUT not in weights and not says_tied:
        return False  # The output layer is missing, and will be reported.
    is_tied = _OUTPUT not in weights or is_transpose(weights[_OUTPUT], embedding)
    is_scaled = settings.get("scale_decoder_outputs", is_tied and says_tied)
    if settings.get("model_type") == "mt5":  # Version 4 scales one that says it is tied, and version 5 never does.
        is_scaled = is_tied and settings.get("tie_word_embeddings") and settings.get("transformers_version", "5") < "5"
    if is_tied and is_scaled:
        weights.pop(_OUTPUT, None)
    elif is_tied:
        weights[_OUTPUT] = embedding.T
    elif is_scaled:
        weights[_OUTPUT] *= embedding.shape[1] ** -0.5
    return bool(is_tied and is_scaled)
