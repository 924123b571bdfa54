"""A tiny model of each family, and what transformers computes with it. This module needs only NumPy.

The configs are in the form in which the published models have them. Windows are shorter than the texts, caps are low
enough to bite, and biases and norms are random, so that leaving any of them out shows.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

VALUES_FILE = Path(__file__).with_name("values.json")
VOCAB, NEW_TOKENS, BEAMS = 384, 12, 3

_SIZES = {
    "vocab_size": VOCAB, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "max_position_embeddings": 256, "bos_token_id": 2, "eos_token_id": 1,
}  # fmt: skip
_LLAMA = _SIZES | {"num_key_value_heads": 2, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 500.0}
_GEMMA = _SIZES | {
    "num_key_value_heads": 2, "head_dim": 16, "query_pre_attn_scalar": 6, "sliding_window": 5, "pad_token_id": 0,
    "hidden_activation": "gelu_pytorch_tanh",
}  # fmt: skip
_GEMMA_2 = _GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0, "rope_theta": 500.0}
_LAST_SLIDES = ["full_attention", "sliding_attention"]
_LINEAR = {"rope_type": "linear", "factor": 8.0}
_NEOX = _SIZES | {"model_type": "gpt_neox", "rotary_emb_base": 500, "rotary_pct": 0.5, "tie_word_embeddings": False}
_T5 = {
    "vocab_size": VOCAB, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 1,
    "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "decoder_start_token_id": 0, "eos_token_id": 1,
}  # fmt: skip
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4}

FAMILIES = {
    "qwen2": _LLAMA | {
        "model_type": "qwen2", "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1,
        "tie_word_embeddings": True, "use_mrope": False,
    },
    "qwen3": _LLAMA | {
        "model_type": "qwen3", "head_dim": 16, "use_sliding_window": False, "sliding_window": 5, "max_window_layers": 0,
        "rope_scaling": None,
    },
    "mistral": _LLAMA | {"model_type": "mistral", "sliding_window": 5},
    "gemma2": _GEMMA_2 | {
        "model_type": "gemma2", "hidden_act": "gelu_pytorch_tanh", "sliding_window_size": 5,
        "cache_implementation": "hybrid",
    },
    "gemma3": _GEMMA | {
        "model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 3, "rope_theta": 500,
        "rope_local_base_freq": 20, "rope_scaling": _LINEAR, "attn_logit_softcapping": None,
    },
    "gpt_neox": _NEOX,
    "t5gemma": {
        "model_type": "t5gemma", "is_encoder_decoder": True, "vocab_size": VOCAB, "eos_token_id": [1, 107],
        "encoder": _GEMMA_2 | {"hidden_size": 48, "num_attention_heads": 6, "head_dim": 8, "sliding_window": 4},
        "decoder": _GEMMA_2 | {"cross_attention_hidden_size": 48, "layer_types": _LAST_SLIDES},
    },
    "mt5": _T5 | {"model_type": "mt5"},
}  # fmt: skip
VARIANTS = {
    "ministral": FAMILIES["mistral"] | {"head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma3_with_vision": {
        "model_type": "gemma3", "eos_token_id": [1, 106], "mm_tokens_per_image": 1,
        "text_config": _GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_scaling": _LINEAR},
        "vision_config": _VISION | {"model_type": "siglip_vision_model", "patch_size": 2, "vision_use_head": False},
    },
    "gpt_neox_in_sequence": _NEOX | {
        "use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast",
    },
    "byt5": _T5 | {"model_type": "t5", "tokenizer_class": "ByT5Tokenizer"},
}  # fmt: skip
CONFIGS = FAMILIES | VARIANTS


def _tokens(seed, count):
    return tuple(np.random.default_rng(seed).integers(3, VOCAB, count).tolist())


# Contexts share their starts, and so do choices, so a position's window is not the stretch of the row before it.
CONTEXTS = [_tokens(0, 9) + _tokens(1, 8), _tokens(0, 9) + _tokens(2, 3), _tokens(3, 2)]
CHOICES = [_tokens(4, 9), _tokens(4, 3) + _tokens(5, 5), _tokens(6, 1)]
EXAMPLES = list(zip(CONTEXTS, CHOICES, strict=True))  # For the loss.


def drawn(name, shape, deviation=1.0):
    return np.random.default_rng(zlib.crc32(name.encode())).normal(0, deviation, shape).astype(np.float32)


def write_model(kind, folder, shapes=None, **changes):
    """`shapes` has, for each name with `{}` for a layer's number, the count of layers and then the shape."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[kind] | changes))
    tensors = {}
    for pattern, (layers, *shape) in (shapes or expected(kind)["shapes"]).items():
        for name in map(pattern.format, range(layers)):
            is_scale = "norm" in name and name.endswith("weight") and "gemma" not in kind
            tensors[name] = drawn(name, shape, 0.25) + is_scale
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def projections(gradients):
    """A number for each tensor, in the order of their names: its gradient along a random direction."""
    return [float(np.sum(x * drawn(f"{name} direction", x.shape))) for name, x in sorted(gradients.items())]


def expected(kind):
    return json.loads(VALUES_FILE.read_text())[kind]
