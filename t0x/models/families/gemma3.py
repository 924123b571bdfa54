"""Gemma 3: Gemma 2 with norms on the queries and keys in place of soft caps, and faster rotation within windows."""

import re
from typing import Any, ClassVar

from jax import Array

from t0x.models.decoder_config import DecoderConfig
from t0x.models.families.gemma2 import Gemma2
from t0x.models.hub_config import FULL, SLIDING, read_rope, refuse, require_implemented
from t0x.models.hub_decoder import Modules
from t0x.models.network import NamedTensors, Place

_VISION = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")
_LANGUAGE = "model.language_model."


class Gemma3(Gemma2):
    """The Gemma 3 models that read only text."""

    model_types, hub_class = ("gemma3_text",), "Gemma3ForCausalLM"
    defaults: ClassVar = Gemma2.defaults | {
        "vocab_size": 262_208, "max_position_embeddings": 131_072, "sliding_window_pattern": 6,
        "attn_logit_softcapping": None, "final_logit_softcapping": None,
    }  # fmt: skip
    # Transformers accepts a cap on this family's attention, and then ignores it.
    implemented = tuple(name for name in Gemma2.implemented if name != "attn_logit_softcapping")
    layer_modules: ClassVar = Gemma2.layer_modules | {"self_attn.q_norm": "query_norm", "self_attn.k_norm": "key_norm"}

    @classmethod
    def config_fields(cls, settings: dict[str, Any], period: int = 0) -> dict[str, Any]:
        by_kind = settings.get("rope_parameters") or {}
        if by_kind.keys() - {FULL, SLIDING}:
            refuse("rope_parameters", by_kind)
        full = settings | {"rope_parameters": by_kind.get(FULL)}
        sliding = {"rope_parameters": by_kind.get(SLIDING), "rope_theta": settings.get("rope_local_base_freq")}
        fields = super().config_fields(full, settings["sliding_window_pattern"])
        window_rope = read_rope(sliding) if any(fields["windows"]) else None
        return fields | {"head_norms": True, "rope": read_rope(full, 1_000_000), "window_rope": window_rope}

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        rope, period = config.window_rope or config.rope, (*config.layer_windows, None).index(None) + 1
        own = {"rope_local_base_freq": rope and rope.theta, "sliding_window_pattern": period}
        return super().write_config(config) | own | {"attn_logit_softcapping": None}


class Gemma3WithVision(Gemma3):
    """The language model of a Gemma 3 that also reads images. The rest is left out, so it exports as a `Gemma3`."""

    model_types = ("gemma3",)

    @classmethod
    def describes(cls, config: Any) -> bool:
        return False

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> DecoderConfig:
        if "text_config" not in settings:  # An export.
            return super().read_config(settings)
        require_implemented(settings)
        if cap := settings["text_config"].get("final_logit_softcapping"):  # Transformers ignores it beside images.
            refuse("text_config.final_logit_softcapping", cap)
        outer = {name: settings[name] for name in ("eos_token_id", "tie_word_embeddings") if name in settings}
        return super().read_config(settings["text_config"] | outer)

    @classmethod
    def write_config(cls, config: DecoderConfig) -> dict[str, Any]:
        return Gemma3.write_config(config)

    @classmethod
    def read_weights(
        cls, config: DecoderConfig, settings: dict[str, Any], tensors: NamedTensors, place: Place
    ) -> tuple[DecoderConfig, dict[str, Array]]:
        text = ((name.replace(_LANGUAGE, "model."), tensor) for name, tensor in cls.used_tensors(tensors))
        return super().read_weights(config, settings, text, place)

    @classmethod
    def used_tensors(cls, tensors: NamedTensors) -> NamedTensors:
        """The language model's. Published files, and adapters from before transformers 4.52, name them otherwise."""
        for name, tensor in tensors:
            if not _VISION.match(name):
                yield name.replace("language_model.model.", _LANGUAGE).removeprefix("language_model."), tensor

    @classmethod
    def dense_modules(cls, config: DecoderConfig) -> Modules:
        """PEFT puts an adapter on the whole model."""
        modules = super().dense_modules(config)
        return {name.replace("model.", _LANGUAGE, 1): own for name, own in modules.items()}
