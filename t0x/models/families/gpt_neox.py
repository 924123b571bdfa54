"""GPT-NeoX: rotary positions on part of each head, layer norms, biases, and attention beside the MLP."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from t0x.models import hub_config
from t0x.models.decoder import TOKENS
from t0x.models.decoder_config import DecoderConfig
from t0x.models.hub_decoder import HubDecoder
from t0x.ops.activations import from_hugging_face, to_hugging_face

_IMPLEMENTED = ("rope_scaling", "rope_parameters", "rotary_pct", "partial_rotary_factor")


class GptNeoX(HubDecoder):
    """GPT-NeoX and Pythia."""

    model_types, root, layers, lm_head = ("gpt_neox",), "gpt_neox", "layers", "embed_out"
    outer_modules: ClassVar = {"embed_in": TOKENS, "final_layer_norm": "final_norm"}
    layer_modules: ClassVar = {
        "input_layernorm": "attention_norm", "attention.query_key_value": "query key value", "attention.dense": "out",
        "post_attention_layernorm": "mlp_norm", "mlp.dense_h_to_4h": "up", "mlp.dense_4h_to_h": "down",
    }  # fmt: skip

    @classmethod
    def describes(cls, config: Any) -> bool:
        return super().describes(config) and config.rope is not None and config.centered_norm

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> DecoderConfig:
        hub_config.require_implemented(settings, _IMPLEMENTED)
        fraction = settings.get("rotary_pct", settings.get("partial_rotary_factor", 0.25))
        theta = settings.get("rotary_emb_base", settings.get("rope_theta"))
        return DecoderConfig(
            **hub_config.read_shared_settings(settings, is_tied=False),
            emb_dim=settings["hidden_size"],
            num_heads=settings["num_attention_heads"],
            num_key_value_heads=settings["num_attention_heads"],
            head_dim=settings["hidden_size"] // settings["num_attention_heads"],
            mlp_dim=settings["intermediate_size"],
            num_layers=settings["num_hidden_layers"],
            max_positions=settings.get("max_position_embeddings", 2048),
            rope=hub_config.read_rope(settings | {"rope_theta": theta}, fraction=fraction),
            gated=False,
            activation=from_hugging_face(settings.get("hidden_act", "gelu")),
            centered_norm=True,
            attention_bias=settings.get("attention_bias", True),
            mlp_bias=True,
            norm_epsilon=settings.get("layer_norm_eps", 1e-5),
            parallel_residual=settings.get("use_parallel_residual", True),
        )

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        assert config.rope
        return {
            "model_type": "gpt_neox",
            "architectures": ["GPTNeoXForCausalLM"],
            **hub_config.write_shared_settings(config),
            "hidden_size": config.emb_dim,
            "num_attention_heads": config.num_heads,
            "intermediate_size": config.mlp_dim,
            "num_hidden_layers": config.num_layers,
            "max_position_embeddings": config.max_positions,
            "rotary_emb_base": config.rope.theta,
            "rotary_pct": config.rope.fraction,
            "rope_scaling": hub_config.write_rope(config.rope)["rope_scaling"],
            "hidden_act": to_hugging_face(config.activation),
            "attention_bias": config.attention_bias,
            "layer_norm_eps": config.norm_epsilon,
            "use_parallel_residual": config.parallel_residual,
        }

    @classmethod
    def split_outputs(cls, config: DecoderConfig, joined: np.ndarray, count: int) -> list[np.ndarray]:
        """Each head's query, key and value lie together."""
        if count == 1 or joined.shape[-1] % (count * config.num_heads):  # A wrong shape is reported later.
            return super().split_outputs(config, joined, count)
        by_head = joined.reshape(*joined.shape[:-1], config.num_heads, count, -1)
        return [by_head[..., part, :].reshape(*joined.shape[:-1], -1) for part in range(count)]

    @classmethod
    def join_outputs(cls, config: DecoderConfig, parts: Sequence[np.ndarray]) -> np.ndarray:
        if len(parts) == 1:
            return parts[0]
        *rest, _ = parts[0].shape
        return np.concatenate([part.reshape(*rest, config.num_heads, -1) for part in parts], -1).reshape(*rest, -1)
