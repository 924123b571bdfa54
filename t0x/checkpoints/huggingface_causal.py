"""GPT-2 and Llama weights in the layout of `transformers`."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from t0x.checkpoints.hub_files import ModelFiles, is_transpose
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.causal_config import CausalConfig, Rope
from t0x.ops.activations import from_hugging_face, to_hugging_face

_TOKENS, _LOGITS = "embeddings/tokens", "logits/kernel"
# Our name for each of their modules. GPT-2 keeps three kernels in one tensor.
_GPT2_MODULES = {
    "wte": _TOKENS, "wpe": "embeddings/positions", "ln_f": "final_norm", "ln_1": "attention_norm", "ln_2": "mlp_norm",
    "attn.c_attn": "query key value", "attn.c_proj": "out", "mlp.c_fc": "up", "mlp.c_proj": "down",
}  # fmt: skip
_LLAMA_MODULES = {
    "embed_tokens": _TOKENS, "norm": "final_norm", "input_layernorm": "attention_norm",
    "post_attention_layernorm": "mlp_norm", "self_attn.q_proj": "query", "self_attn.k_proj": "key",
    "self_attn.v_proj": "value", "self_attn.o_proj": "out", "mlp.gate_proj": "gate", "mlp.up_proj": "up",
    "mlp.down_proj": "down",
}  # fmt: skip
_NAME = re.compile(r"(?:transformer\.|model\.)?(?:(?:h|layers)\.(\d+)\.)?(.+)\.(weight|bias)")
_LLAMA_3_KEYS = ("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor")
_CONSTANTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")  # Stored by old versions; not weights.


def gpt2_config(settings: dict[str, Any]) -> CausalConfig:
    if settings.get("scale_attn_by_inverse_layer_idx") or not settings.get("scale_attn_weights", True):
        raise T0xError("it scales its attention unlike GPT-2, which t0x does not implement")
    return CausalConfig(
        emb_dim=settings["n_embd"],
        num_heads=settings["n_head"],
        num_key_value_heads=settings["n_head"],
        head_dim=settings["n_embd"] // settings["n_head"],
        mlp_dim=settings.get("n_inner") or 4 * settings["n_embd"],
        num_layers=settings["n_layer"],
        vocab_size=settings["vocab_size"],
        max_positions=settings["n_positions"],
        eos_token=_eos(settings),
        bos_token=settings.get("bos_token_id"),
        rope=None,
        gated=False,
        activation=from_hugging_face(settings.get("activation_function", "gelu_new")),
        logits_via_embedding=settings.get("tie_word_embeddings", True),
        centered_norm=True,
        attention_bias=True,
        mlp_bias=True,
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
    )


def llama_config(settings: dict[str, Any]) -> CausalConfig:
    head_dim = settings.get("head_dim") or settings["hidden_size"] // settings["num_attention_heads"]
    return CausalConfig(
        emb_dim=settings["hidden_size"],
        num_heads=settings["num_attention_heads"],
        num_key_value_heads=settings.get("num_key_value_heads") or settings["num_attention_heads"],
        head_dim=head_dim,
        mlp_dim=settings["intermediate_size"],
        num_layers=settings["num_hidden_layers"],
        vocab_size=settings["vocab_size"],
        max_positions=settings.get("max_position_embeddings", 2048),
        eos_token=_eos(settings),
        bos_token=settings.get("bos_token_id"),
        activation=from_hugging_face(settings.get("hidden_act", "silu")),
        logits_via_embedding=settings.get("tie_word_embeddings", False),
        attention_bias=settings.get("attention_bias", False),
        mlp_bias=settings.get("mlp_bias", False),
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        rope=_rope(settings),
    )


def _eos(settings: dict[str, Any]) -> int:
    return int(np.ravel(settings.get("eos_token_id") or 0)[0])


def _rope(settings: dict[str, Any]) -> Rope:
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    theta = float(rope.get("rope_theta", settings.get("rope_theta", 10_000)))
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return Rope(theta)
        case "linear":
            return Rope(theta, rope["factor"])
        case "llama3":
            return Rope(theta, *(rope[key] for key in _LLAMA_3_KEYS))
        case other:
            raise T0xError(f"it uses {other} rotary scaling; t0x implements linear and llama3")


def causal_weights(files: ModelFiles, config: CausalConfig, placement: Placement) -> tuple[dict[str, Any], bool]:
    """The weights by path, and whether logits come via the embedding."""
    weights = {
        path: placement.place(path, part)
        for name, tensor in files.tensors()
        if not name.endswith(_CONSTANTS)
        for path, part in _renamed(name, tensor, is_llama=config.rope is not None)
    }
    says_tied = config.logits_via_embedding
    if says_tied and {_LOGITS, _TOKENS} <= weights.keys() and is_transpose(weights[_LOGITS], weights[_TOKENS]):
        del weights[_LOGITS]
    return weights, says_tied and _LOGITS not in weights


def _renamed(name: str, tensor: np.ndarray, is_llama: bool) -> Iterator[tuple[str, np.ndarray]]:
    """The tensor under our path. An unknown name stays as it is, to be reported."""
    layer, module, kind = match.groups() if (match := _NAME.fullmatch(name)) else (None, name, "")
    ours = (_LLAMA_MODULES if is_llama else _GPT2_MODULES).get(module)
    if name == "lm_head.weight":
        yield _LOGITS, tensor.T
    elif ours is None:
        yield name, tensor
    else:
        paths = _paths(layer, ours, kind)
        tensor = tensor.T if is_llama and "embeddings" not in ours else tensor  # GPT-2's kernels are as ours.
        yield from zip(paths, np.array_split(tensor, len(paths), axis=-1), strict=True)


def _paths(layer: int | str | None, ours: str, kind: str) -> list[str]:
    scope = "" if layer is None else f"layers_{layer}/"
    leaf = "/bias" if kind == "bias" else "" if "embeddings" in ours else "/scale" if "norm" in ours else "/kernel"
    return [scope + part + leaf for part in ours.split()]


def describe_causal(
    config: CausalConfig, weights: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The content of `config.json`, and the tensors under their names in `transformers`."""
    is_llama = config.rope is not None
    root, layers = ("model", "layers") if is_llama else ("transformer", "h")
    modules = _LLAMA_MODULES if is_llama else _GPT2_MODULES
    tensors = {"lm_head.weight": weights[_LOGITS].T} if _LOGITS in weights else {}
    for layer, (module, ours), kind in itertools.product(
        [None, *range(config.num_layers)], modules.items(), ("weight", "bias")
    ):
        scope = root if layer is None else f"{root}.{layers}.{layer}"
        parts = [weights[path] for path in _paths(layer, ours, kind) if path in weights]
        if parts:
            tensor = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
            tensors[f"{scope}.{module}.{kind}"] = tensor.T if is_llama and "embeddings" not in ours else tensor
    shared = {"vocab_size": config.vocab_size, "bos_token_id": config.bos_token, "eos_token_id": config.eos_token}
    shared["tie_word_embeddings"] = config.logits_via_embedding
    return (_llama_settings(config, config.rope) if config.rope else _gpt2_settings(config)) | shared, tensors


def _gpt2_settings(config: CausalConfig) -> dict[str, Any]:
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_embd": config.emb_dim,
        "n_head": config.num_heads,
        "n_inner": config.mlp_dim,
        "n_layer": config.num_layers,
        "n_positions": config.max_positions,
        "activation_function": to_hugging_face(config.activation),
        "layer_norm_epsilon": config.norm_epsilon,
    }


def _llama_settings(config: CausalConfig, rope: Rope) -> dict[str, Any]:
    scaling = {"rope_type": "linear", "factor": rope.factor} if rope.factor != 1 else None
    if rope.original_max_positions:
        scaling = {"rope_type": "llama3", **dict(zip(_LLAMA_3_KEYS, dataclasses.astuple(rope)[1:], strict=True))}
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": config.emb_dim,
        "num_attention_heads": config.num_heads,
        "num_key_value_heads": config.num_key_value_heads,
        "head_dim": config.head_dim,
        "intermediate_size": config.mlp_dim,
        "num_hidden_layers": config.num_layers,
        "max_position_embeddings": config.max_positions,
        "hidden_act": to_hugging_face(config.activation),
        "attention_bias": config.attention_bias,
        "mlp_bias": config.mlp_bias,
        "rms_norm_eps": config.norm_epsilon,
        "rope_theta": rope.theta,
        "rope_scaling": scaling,
    }
