"""Qwen 3: Qwen 2 with norms on the queries and keys in place of the biases."""

from typing import Any, ClassVar

from t0x.models.families.qwen2 import Qwen2


class Qwen3(Qwen2):
    """The dense models of Qwen 3."""

    model_types, hub_class = ("qwen3",), "Qwen3ForCausalLM"
    defaults: ClassVar = Qwen2.defaults | {"head_dim": 128}
    layer_modules: ClassVar = Qwen2.layer_modules | {"self_attn.q_norm": "query_norm", "self_attn.k_norm": "key_norm"}

    @classmethod
    def config_fields(cls, settings: dict[str, Any]) -> dict[str, Any]:
        biases = {"attention_bias": settings.get("attention_bias", False), "out_bias": True}
        return super().config_fields(settings) | biases | {"head_norms": True}
