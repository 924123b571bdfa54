"""Gemma 2: Llama with norms after each sublayer too, soft caps, and a window in every other layer."""

from typing import Any, ClassVar

from t0x.models.decoder_config import DecoderConfig
from t0x.models.families.llama import Llama
from t0x.models.hub_config import read_windows, write_windows
from t0x.ops.activations import from_hugging_face


class Gemma2(Llama):
    """Gemma 2. Its attention has a soft cap, so it never takes the fused kernel."""

    model_types, hub_class = ("gemma2",), "Gemma2ForCausalLM"
    defaults: ClassVar = {
        "vocab_size": 256_000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192, "sliding_window": 4096,
        "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0, "tie_word_embeddings": True,
        "bos_token_id": 2, "eos_token_id": 1,
    }  # fmt: skip
    implemented = (
        *Llama.implemented,
        "sliding_window",
        "layer_types",
        "final_logit_softcapping",
        "attn_logit_softcapping",
    )
    layer_modules: ClassVar = Llama.layer_modules | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "mlp_norm",
        "post_feedforward_layernorm": "post_mlp_norm",
    }

    @classmethod
    def config_fields(cls, settings: dict[str, Any], period: int = 2) -> dict[str, Any]:
        """One layer in every `period` has no window."""
        is_sliding = [(layer + 1) % period > 0 for layer in range(settings["num_hidden_layers"])]
        scalar = settings["query_pre_attn_scalar"]
        return super().config_fields(settings) | {
            "activation": from_hugging_face(settings["hidden_activation"]),
            "mlp_bias": False,
            "post_norms": True,
            "norms_add_one": True,
            "scales_embeddings": True,
            "query_scalar": None if scalar == settings["head_dim"] else scalar,
            "attention_cap": settings["attn_logit_softcapping"],
            "logit_cap": settings["final_logit_softcapping"],
            "windows": read_windows(settings, settings["sliding_window"], is_sliding),
        }

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        settings = super().write_config(config) | write_windows(config)
        activation = settings.pop("hidden_act")
        return settings | {
            "hidden_activation": "gelu_pytorch_tanh" if activation == "gelu_new" else activation,
            "query_pre_attn_scalar": config.query_scalar or config.head_dim,
            "attn_logit_softcapping": config.attention_cap,
            "final_logit_softcapping": config.logit_cap,
            "sliding_window": settings["sliding_window"] or config.max_positions,  # It needs one, even if unused.
        }
