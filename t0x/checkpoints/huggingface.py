"""Models in the layout of `transformers`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from t0x.checkpoints.conventions import with_conventions
from t0x.checkpoints.hub_files import ModelFiles
from t0x.checkpoints.huggingface_causal import causal_weights, gpt2_config, llama_config
from t0x.checkpoints.huggingface_t5 import t5_config, t5_weights
from t0x.checkpoints.placement import Placement
from t0x.errors import T0xError
from t0x.models.model import Config, Model, check_weights
from t0x.models.t5_config import T5Config

_CONFIGS: dict[str, Callable[[dict[str, Any]], Config]] = {
    "t5": t5_config,
    "mt5": t5_config,
    "gpt2": gpt2_config,
    "llama": llama_config,
}


def load_huggingface(name: str, placement: Placement | None, vocabulary: str | None = None) -> Model:
    files = ModelFiles(name)
    settings = files.read_json("config.json")
    if settings is None:
        raise T0xError(
            f"{name} is not a model: it is no Hugging Face folder, T5X checkpoint or t0x model directory, and neither "
            "the Hub nor its local cache gave a config.json for it."
        )
    if (kind := settings.get("model_type", "t5")) not in _CONFIGS:
        raise T0xError(f"{name} is a {kind} model; t0x reads T5, GPT-2 and Llama.")
    try:
        config = _CONFIGS[kind](settings)
    except KeyError as error:
        raise T0xError(f"The config.json of {name} lacks {error}.") from error
    except T0xError as error:
        raise T0xError(f"{name} cannot be loaded: {error}.") from error
    model = with_conventions(Model(name, config, {}), files, vocabulary)
    if placement is None:
        return model
    weights, is_tied = (
        t5_weights(files, settings, placement)
        if isinstance(config, T5Config)
        else causal_weights(files, config, placement)
    )
    config = dataclasses.replace(config, logits_via_embedding=is_tied)
    return dataclasses.replace(model, config=config, params=check_weights(name, config, weights))
