"""T5Gemma: an encoder and a decoder of Gemma 2's layers, which may differ in size."""

from typing import Any

from t0x.errors import T0xError
from t0x.models.decoder_config import DecoderConfig, EncoderDecoderConfig
from t0x.models.encoder_decoder import EncoderDecoder
from t0x.models.families.gemma2 import Gemma2
from t0x.models.hub_config import require_implemented, write_shared_settings
from t0x.models.hub_decoder import HubNames, Modules, stack_modules

_IN_ENCODER = {
    name: ours for name, ours in Gemma2.layer_modules.items() if "attention_norm" not in ours
} | {"pre_self_attn_layernorm": "attention_norm", "post_self_attn_layernorm": "post_attention_norm"}  # fmt: skip
_IN_DECODER = _IN_ENCODER | {
    "pre_cross_attn_layernorm": "cross_norm", "cross_attn.q_proj": "cross/query", "cross_attn.k_proj": "cross/key",
    "cross_attn.v_proj": "cross/value", "cross_attn.o_proj": "cross/out",
    "post_cross_attn_layernorm": "post_cross_norm",
}  # fmt: skip


class T5Gemma(HubNames, EncoderDecoder):
    """T5Gemma, with an encoder of the decoder's size or of another."""

    model_types, root, lm_head, decoder_path = ("t5gemma",), "model", "lm_head.out_proj", "decoder/"

    @classmethod
    def hub_modules(cls, config: EncoderDecoderConfig) -> Modules:
        def stack(name: str, in_layer: dict[str, str], count: int) -> Modules:
            return stack_modules(f"model.{name}", f"{name}/", Gemma2.outer_modules, "layers", in_layer, count)

        return stack("encoder", _IN_ENCODER, config.encoder.num_layers) | stack(
            "decoder", _IN_DECODER, config.num_layers
        )

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> EncoderDecoderConfig:
        # Some versions copy the decoder's fields to the top, where nothing reads them.
        require_implemented(
            settings, [name for name, value in settings["decoder"].items() if settings.get(name) == value]
        )
        tied = {"tie_word_embeddings": settings.get("tie_word_embeddings", True)}
        encoder, decoder = Gemma2.read_config(settings["encoder"]), Gemma2.read_config(settings["decoder"] | tied)
        if decoder.bos_token is None:
            raise T0xError("its config.json gives the decoder no bos_token_id to start from")
        return EncoderDecoderConfig(**vars(decoder), encoder=encoder)

    @classmethod
    def write_config(cls, config: EncoderDecoderConfig) -> dict[str, Any]:
        def stack(own: DecoderConfig) -> dict[str, Any]:
            return Gemma2.write_config(own) | {"model_type": "t5_gemma_module", "architectures": None}

        return {
            "model_type": "t5gemma",
            "architectures": ["T5GemmaForConditionalGeneration"],
            "is_encoder_decoder": True,
            **write_shared_settings(config),
            "encoder": stack(config.encoder),
            "decoder": stack(config),
        }
