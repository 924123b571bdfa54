"""Llama: rotary positions, RMS norms, grouped queries and a gated MLP."""

from typing import Any, ClassVar

from t0x.models import hub_config
from t0x.models.decoder import TOKENS
from t0x.models.decoder_config import DecoderConfig
from t0x.models.hub_decoder import HubDecoder
from t0x.ops.activations import from_hugging_face, to_hugging_face


class Llama(HubDecoder):
    """Llama and the models that share its `model_type`, such as SmolLM2. Families that vary it are subclasses."""

    model_types: ClassVar[tuple[str, ...]] = ("llama",)
    hub_class: ClassVar[str] = "LlamaForCausalLM"  # Its class in transformers.
    # What transformers takes for a field that `config.json` lacks.
    defaults: ClassVar[dict[str, Any]] = {"max_position_embeddings": 2048}
    # The fields that it reads, of those that `hub_config` would otherwise refuse.
    implemented: ClassVar[tuple[str, ...]] = ("rope_scaling", "rope_parameters")

    root, layers = "model", "layers"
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
        hub_config.require_implemented(settings, cls.implemented)
        return DecoderConfig(**cls.config_fields(cls.defaults | settings))

    @classmethod
    def config_fields(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `DecoderConfig`, for a subclass to change. `settings` include the `defaults`."""
        heads = settings["num_attention_heads"]
        return {
            **hub_config.read_shared_settings(settings, is_tied=False),
            "emb_dim": settings["hidden_size"],
            "num_heads": heads,
            "num_key_value_heads": settings.get("num_key_value_heads") or heads,
            "head_dim": settings.get("head_dim") or settings["hidden_size"] // heads,
            "mlp_dim": settings["intermediate_size"],
            "num_layers": settings["num_hidden_layers"],
            "max_positions": settings["max_position_embeddings"],
            "activation": from_hugging_face(settings.get("hidden_act", "silu")),
            "attention_bias": settings.get("attention_bias", False),
            "mlp_bias": settings.get("mlp_bias", False),
            "norm_epsilon": settings.get("rms_norm_eps", 1e-6),
            "rope": hub_config.read_rope(settings),
        }

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        return {
            "model_type": cls.model_types[0],
            "architectures": [cls.hub_class],
            **hub_config.write_shared_settings(config),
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
            **hub_config.write_rope(config.rope),
        }
