"""The fields of `config.json` that families share, and the refusal of those that a family does not implement."""

import dataclasses
import fnmatch
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from t0x.errors import T0xError
from t0x.models.decoder_config import DecoderConfig, Rope

Fields = Mapping[str, Any]

FULL, SLIDING = "full_attention", "sliding_attention"  # The `layer_types` that t0x has.
_ORIGINAL = "original_max_position_embeddings"
_LLAMA_3_KEYS = ("factor", _ORIGINAL, "low_freq_factor", "high_freq_factor")
_ROPE_KEYS = {"default": (), "linear": ("factor",), "llama3": _LLAMA_3_KEYS}  # In the order of `Rope`'s fields.
_OFF: tuple[Any, ...] = (None, False, {}, [])

# Fields that change what a model computes, in transformers or in the code that trained it, and the values at which
# they change nothing. If a family does not read any other field, then transformers does not compute with it either.
_ARITHMETIC: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        """
        quantization* compression_config *softcap* layer_types per_layer_config sliding_window attention_chunk_size
        dual_chunk_attention_config use_bidirectional_attention add_cross_attention pruned_heads alibi use_alibi
        rope_scaling rope_parameters rope_interleave* rope_traditional no_rope_layer* use_mrope use_qk_norm qk_layernorm
        clip_qkv scale_attn_by_inverse_layer_idx moe_* kv_lora_rank q_lora_rank num_kv_shared_layers attention_k_eq_v
        attention_sink* interleaved_sliding_window llama_4_scaling scale_emb scale_depth
        """.split(),
        _OFF,
    ),
    **dict.fromkeys(
        ["*experts*", "*_multiplier", "logit_scale", "logits_scaling", "partial_rotary_factor", "rotary_pct"],
        (*_OFF, 1),
    ),
    **dict.fromkeys(["is_causal", "scale_attn_weights"], (None, True)),
}


def refuse(name: str, value: Any, hint: str = "") -> NoReturn:
    shown = json.dumps(value)
    shown = shown if len(shown) <= 80 else f"{shown[:77]}..."
    raise T0xError(f"its config.json sets {name} to {shown}, which t0x does not implement{hint}")


def require_implemented(settings: Fields, implemented: Collection[str] = ()) -> None:
    """Refuses a field that changes the arithmetic, unless it is off or the family has `implemented` it."""
    for pattern, harmless in _ARITHMETIC.items():
        for name in fnmatch.filter(settings, pattern):
            if name not in implemented and settings[name] not in harmless:
                refuse(name, settings[name])
    if any(name.startswith("AutoModel") for name in settings.get("auto_map") or ()):
        hint = ": the model comes with code of its own. If that computes as its model_type does, delete the field"
        refuse("auto_map", settings["auto_map"], hint)


def read_shared_settings(settings: Fields, is_tied: bool) -> dict[str, Any]:
    """The fields of the config that every decoder's `config.json` names alike. `is_tied` is the family's default."""
    return {
        "vocab_size": settings["vocab_size"],
        "eos_token": int(np.ravel(settings.get("eos_token_id") or 0)[0]),
        "bos_token": settings.get("bos_token_id"),
        "logits_via_embedding": settings.get("tie_word_embeddings", is_tied),
    }


def write_shared_settings(config: DecoderConfig) -> dict[str, Any]:
    return {
        "vocab_size": config.vocab_size,
        "eos_token_id": config.eos_token,
        "bos_token_id": config.bos_token,
        "tie_word_embeddings": config.logits_via_embedding,
    }


def read_rope(settings: Fields, theta: float = 10_000, fraction: float | None = None) -> Rope:
    """From `rope_scaling` and `rope_theta`, or from the `rope_parameters` that transformers 5 writes in their place.

    `theta` and `fraction` are defaults. A family that gives no `fraction` always turns whole heads.
    """
    name = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    given = settings.get(name) or {}
    kind = given.get("rope_type", given.get("type", "default")) if isinstance(given, dict) else None
    if kind not in _ROPE_KEYS:
        refuse(name, given, f": it has linear and llama3 rotary scaling{f', and not {kind}' * bool(kind)}")
    own_fraction = given.get("partial_rotary_factor", fraction or 1.0)
    known = {"rope_type", "type", "rope_theta", "partial_rotary_factor", *_ROPE_KEYS[kind]}
    unknown = [key for key, value in given.items() if key not in known and value not in (None, 1)]
    for key in unknown + ["partial_rotary_factor"] * (fraction is None and own_fraction != 1):
        refuse(f"{name}.{key}", given[key])
    if kind == "llama3" and settings.get(_ORIGINAL) not in (None, given.get(_ORIGINAL)):
        refuse(_ORIGINAL, settings[_ORIGINAL], f": it differs from the one in {name}")
    theta = float(given.get("rope_theta") or settings.get("rope_theta") or theta)
    return dataclasses.replace(Rope(theta, *(given[key] for key in _ROPE_KEYS[kind])), fraction=own_fraction)


def write_rope(rope: Rope | None) -> dict[str, Any]:
    """In the older form, which every version reads."""
    assert rope
    kind = "llama3" if rope.original_max_positions else "linear" if rope.factor != 1 else None
    scaling = kind and {"rope_type": kind, **dict(zip(_ROPE_KEYS[kind], dataclasses.astuple(rope)[1:], strict=False))}
    return {"rope_theta": rope.theta, "rope_scaling": scaling}


def read_windows(settings: Fields, window: int | None, is_sliding: Sequence[bool]) -> tuple[int | None, ...]:
    """`is_sliding` is the family's rule, for a config that was written before there were `layer_types`."""
    kinds = settings.get("layer_types") or [SLIDING if own else FULL for own in is_sliding]
    if others := [kind for kind in kinds if kind not in (FULL, SLIDING)]:
        refuse("layer_types", others[0])
    if len(kinds) != len(is_sliding):
        raise T0xError(f"its config.json has {len(kinds)} layer_types for {len(is_sliding)} layers")
    return tuple(window if kind == SLIDING else None for kind in kinds)


def write_windows(config: DecoderConfig) -> dict[str, Any]:
    return {
        "sliding_window": next(filter(None, config.windows), None),
        "layer_types": [SLIDING if window else FULL for window in config.layer_windows],
    }
