"""GPT-2: learned positions, layer norms, biases and an ungated MLP."""

from typing import Any, ClassVar

from t0x.models.decoder import TOKENS
from t0x.models.decoder_config import DecoderConfig
from t0x.models.hub_config import read_shared_settings, require_implemented, write_shared_settings
from t0x.models.hub_decoder import HubDecoder
from t0x.ops.activations import from_hugging_face, to_hugging_face


class Gpt2(HubDecoder):
    """GPT-2 and the models that share its `model_type`."""

    model_types, root, layers, transposes_kernels = ("gpt2",), "transformer", "h", False
    outer_modules: ClassVar = {"wte": TOKENS, "wpe": "embeddings/positions", "ln_f": "final_norm"}
    layer_modules: ClassVar = {
        "ln_1": "attention_norm", "attn.c_attn": "query key value", "attn.c_proj": "out",
        "ln_2": "mlp_norm", "mlp.c_fc": "up", "mlp.c_proj": "down",
    }  # fmt: skip

    @classmethod
    def describes(cls, config: Any) -> bool:
        return super().describes(config) and config.rope is None

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> DecoderConfig:
        require_implemented(settings)
        return DecoderConfig(
            **read_shared_settings(settings, is_tied=True),
            emb_dim=settings["n_embd"],
            num_heads=settings["n_head"],
            num_key_value_heads=settings["n_head"],
            head_dim=settings["n_embd"] // settings["n_head"],
            mlp_dim=settings.get("n_inner") or 4 * settings["n_embd"],
            num_layers=settings["n_layer"],
            max_positions=settings["n_positions"],
            rope=None,
            gated=False,
            activation=from_hugging_face(settings.get("activation_function", "gelu_new")),
            centered_norm=True,
            attention_bias=True,
            mlp_bias=True,
            norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
        )

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            **write_shared_settings(config),
            "n_embd": config.emb_dim,
            "n_head": config.num_heads,
            "n_inner": config.mlp_dim,
            "n_layer": config.num_layers,
            "n_positions": config.max_positions,
            "activation_function": to_hugging_face(config.activation),
            "layer_norm_epsilon": config.norm_epsilon,
        }
