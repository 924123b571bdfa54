"""T5 weights in the layout of `transformers`."""

import itertools
import re
from typing import Any

import jax
import numpy as np

from t0x.checkpoints.hub_files import ModelFiles, is_transpose, same_values
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.t5_config import T5Config
from t0x.ops.activations import from_hugging_face, to_hugging_face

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


def t5_weights(files: ModelFiles, settings: dict[str, Any], placement: Placement) -> tuple[dict[str, Any], bool]:
    """The weights by path, and whether logits come via the embedding."""
    weights: dict[str, Any] = {}
    for tensor_name, tensor in files.tensors():
        if tensor_name == _UNUSED:
            continue
        path = _path(tensor_name)
        array = placement.place(path, tensor if path == _EMBEDDING else tensor.T)
        if path in weights and not same_values(weights[path], array):
            raise T0xError(f"{files.name} has different encoder and decoder embeddings; in T5 they are one table.")
        weights[path] = array
    return weights, _settle_output_layer(settings, weights, placement)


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


def _settle_output_layer(settings: dict[str, Any], weights: dict[str, Any], placement: Placement) -> bool:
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
    if is_tied and is_scaled:
        weights.pop(_OUTPUT, None)
    elif is_tied:
        weights[_OUTPUT] = jax.device_put(embedding.T, placement.layout.weight_sharding(_OUTPUT, embedding.shape[::-1]))
    elif is_scaled:
        weights[_OUTPUT] *= embedding.shape[1] ** -0.5
    return bool(is_tied and is_scaled)


def t5_config(settings: dict[str, Any]) -> T5Config:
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


def describe_t5(config: T5Config, weights: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The content of `config.json`, and the tensors under their names in `transformers`."""
    names = [_EMBEDDING_NAMES[0], "lm_head.weight"]
    for stack, layers in (("encoder", config.num_encoder_layers), ("decoder", config.num_decoder_layers)):
        names += [
            f"{stack}.final_layer_norm.weight",
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        ]
        modules = ["SelfAttention", *["EncDecAttention"] * (stack == "decoder"), "DenseReluDense"]
        for layer, (position, module) in itertools.product(range(layers), enumerate(modules)):
            kernels = ["wi", "wi_0", "wi_1", "wo"] if module == "DenseReluDense" else _KERNELS
            leaves = ["layer_norm", *(f"{module}.{kernel}" for kernel in kernels)]
            names += [f"{stack}.block.{layer}.layer.{position}.{leaf}.weight" for leaf in leaves]
    tensors = {
        name: weights[path] if path == _EMBEDDING else weights[path].T
        for name in names
        if (path := _path(name)) in weights
    }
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
    }, tensors
