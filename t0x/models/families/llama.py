"""Llama: rotary positions, RMS norms, grouped queries and a gated MLP."""

import dataclasses
from typing import Any, ClassVar

from t0x.errors import T0xError
from t0x.models.decoder import TOKENS
from t0x.models.decoder_config import DecoderConfig, Rope
from t0x.models.hub_decoder import HubDecoder, read_shared_settings, write_shared_settings
from t0x.ops.activations import from_hugging_face, to_hugging_face

_LLAMA_3_KEYS = ("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor")


class Llama(HubDecoder):
    """Llama and the models that share its `model_type`, such as SmolLM2."""

    model_types, root, layers = ("llama",), "model", "layers"
    outer_modules: ClassVar = {"embed_tokens": TOKENS, "norm": "final_norm"}
    layer_modules: ClassVar = {
        "input_layernorm": "attention_norm", "self_attn.q_proj": "query", "self_attn.k_proj": "key",
        "self_attn.v_proj": "value", "self_attn.o_proj": "out", "post_attention_layernorm": "mlp_norm",
        "mlp.gate_proj": "gate", "mlp.up_proj": "up", "mlp.down_proj": "down",
    }  # fmt: skip

    @classmethod
    def describes(cls, config: Any) -> bool:
        return super().describes(config) and config.rope is not None

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> DecoderConfig:
        head_dim = settings.get("head_dim") or settings["hidden_size"] // settings["num_attention_heads"]
        return DecoderConfig(
            **read_shared_settings(settings, is_tied=False),
            emb_dim=settings["hidden_size"],
            num_heads=settings["num_attention_heads"],
            num_key_value_heads=settings.get("num_key_value_heads") or settings["num_attention_heads"],
            head_dim=head_dim,
            mlp_dim=settings["intermediate_size"],
            num_layers=settings["num_hidden_layers"],
            max_positions=settings.get("max_position_embeddings", 2048),
            activation=from_hugging_face(settings.get("hidden_act", "silu")),
            attention_bias=settings.get("attention_bias", False),
            mlp_bias=settings.get("mlp_bias", False),
            norm_epsilon=settings.get("rms_norm_eps", 1e-6),
            rope=_rope(settings),
        )

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        rope = config.rope
        assert rope
        scaling = {"rope_type": "linear", "factor": rope.factor} if rope.factor != 1 else None
        if rope.original_max_positions:
            scaling = {"rope_type": "llama3", **dict(zip(_LLAMA_3_KEYS, dataclasses.astuple(rope)[1:], strict=True))}
        return {
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            **write_shared_settings(config),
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
