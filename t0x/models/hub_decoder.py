"""A decoder-only family whose names in transformers follow from a table."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from jax import Array

from t0x.models.decoder import LOGITS, TOKENS, Decoder
from t0x.models.decoder_config import DecoderConfig
from t0x.models.network import NamedTensors, Place
from t0x.models.weights import is_transpose

_CONSTANTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")  # Stored by old versions; not weights.


class HubDecoder(Decoder):
    """A subclass gives the five tables and names below, and `read_config` and `write_config`."""

    root: ClassVar[str]  # The prefix of all their names but the output layer's.
    layers: ClassVar[str]  # Their list of layers.
    outer_modules: ClassVar[Mapping[str, str]]  # Our name for each of their modules outside the layers.
    layer_modules: ClassVar[Mapping[str, str]]  # And inside. One of theirs may join several of ours, side by side.
    transposes_kernels: ClassVar[bool] = True  # As `torch.nn.Linear` does.

    @classmethod
    def read_weights(
        cls, config: DecoderConfig, settings: dict[str, Any], tensors: NamedTensors, place: Place
    ) -> tuple[DecoderConfig, dict[str, Array]]:
        weights = {
            path: place(path, part)
            for name, tensor in tensors
            if not name.endswith(_CONSTANTS)
            for path, part in cls._renamed(name, tensor)
        }
        says_tied = config.logits_via_embedding
        if says_tied and {LOGITS, TOKENS} <= weights.keys() and is_transpose(weights[LOGITS], weights[TOKENS]):
            del weights[LOGITS]
        return dataclasses.replace(config, logits_via_embedding=says_tied and LOGITS not in weights), weights

    @classmethod
    def write_weights(cls, config: DecoderConfig, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {"lm_head.weight": weights[LOGITS].T} if LOGITS in weights else {}
        outer = {f"{cls.root}.{module}": [ours] for module, ours in cls.outer_modules.items()}
        for (module, own), kind in itertools.product((outer | cls._in_layers(config)).items(), ("weight", "bias")):
            if parts := [weights[path] for ours in own if (path := _weight_path(ours, kind)) in weights]:
                tensors[f"{module}.{kind}"] = cls._turned(own[0], np.concatenate(parts, -1) if own[1:] else parts[0])
        return tensors

    @classmethod
    def dense_modules(cls, config: DecoderConfig) -> dict[str, list[str]]:
        return {module: own for module, own in cls._in_layers(config).items() if "norm" not in own[0]}

    @classmethod
    def _in_layers(cls, config: DecoderConfig) -> dict[str, list[str]]:
        return {
            f"{cls.root}.{cls.layers}.{layer}.{module}": [f"layers_{layer}/{part}" for part in ours.split()]
            for layer, (module, ours) in itertools.product(range(config.num_layers), cls.layer_modules.items())
        }

    @classmethod
    def _renamed(cls, name: str, tensor: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        match = re.fullmatch(rf"(?:{cls.root}\.)?(?:{cls.layers}\.(\d+)\.)?(.+)\.(weight|bias)", name)
        layer, module, kind = match.groups() if match else (None, name, "")
        if name == "lm_head.weight":
            yield LOGITS, tensor.T
        elif ours := (cls.outer_modules if layer is None else cls.layer_modules).get(module):
            paths = [_weight_path(part if layer is None else f"layers_{layer}/{part}", kind) for part in ours.split()]
            yield from zip(paths, np.array_split(cls._turned(ours, tensor), len(paths), axis=-1), strict=True)
        else:
            yield name, tensor

    @classmethod
    def _turned(cls, ours: str, tensor: np.ndarray) -> np.ndarray:
        return tensor.T if cls.transposes_kernels and "embeddings" not in ours else tensor


def _weight_path(ours: str, kind: str) -> str:
    return ours + (
        "/bias" if kind == "bias" else "" if "embeddings" in ours else "/scale" if "norm" in ours else "/kernel"
    )


def read_shared_settings(settings: dict[str, Any], is_tied: bool) -> dict[str, Any]:
    """The fields of the config that every family's `config.json` names alike. `is_tied` is the family's default."""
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
