"""Qwen 2: Llama with biases on the queries, keys and values, and optionally a window in its last layers."""

from typing import Any, ClassVar

from t0x.models.decoder_config import DecoderConfig
from t0x.models.families.llama import Llama
from t0x.models.hub_config import read_windows, write_windows


class Qwen2(Llama):
    """Qwen 1.5, 2 and 2.5."""

    model_types, hub_class = ("qwen2",), "Qwen2ForCausalLM"
    defaults: ClassVar = {
        "num_key_value_heads": 32,
        "max_position_embeddings": 32_768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    }
    implemented = (*Llama.implemented, "sliding_window", "layer_types")

    @classmethod
    def config_fields(cls, settings: dict[str, Any]) -> dict[str, Any]:
        # Most published configs name a window, and turn it off.
        window = settings["sliding_window"] if settings.get("use_sliding_window") else None
        is_sliding = [layer >= settings["max_window_layers"] for layer in range(settings["num_hidden_layers"])]
        biases = {"attention_bias": True, "out_bias": False, "mlp_bias": False}
        return super().config_fields(settings) | biases | {"windows": read_windows(settings, window, is_sliding)}

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        older = {"use_sliding_window": bool(config.windows), "max_window_layers": config.layer_windows.count(None)}
        return super().write_config(config) | write_windows(config) | older
