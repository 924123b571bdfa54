"""Mistral: Llama with a sliding window."""

from typing import Any, ClassVar

from t0x.models.decoder_config import DecoderConfig
from t0x.models.families.llama import Llama
from t0x.models.hub_config import read_windows, write_windows


class Mistral(Llama):
    """Mistral, and Ministral, in which only some layers have the window."""

    model_types, hub_class = ("mistral", "ministral"), "MistralForCausalLM"
    defaults: ClassVar = {
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    implemented = (*Llama.implemented, "sliding_window", "layer_types")

    @classmethod
    def config_fields(cls, settings: dict[str, Any]) -> dict[str, Any]:
        windows = read_windows(settings, settings["sliding_window"], [True] * settings["num_hidden_layers"])
        return super().config_fields(settings) | {"attention_bias": False, "mlp_bias": False, "windows": windows}

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        settings = super().write_config(config) | write_windows(config)
        if None in config.windows:
            return settings | {"model_type": "ministral", "architectures": ["MinistralForCausalLM"]}
        del settings["layer_types"]  # With these, transformers would take it for a Ministral.
        return settings
