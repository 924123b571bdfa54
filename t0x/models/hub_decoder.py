"""Families whose names in transformers follow from tables."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from jax import Array

from t0x.models.decoder import LOGITS, TOKENS, Decoder
from t0x.models.decoder_config import DecoderConfig
from t0x.models.network import NamedTensors, Network, Place
from t0x.models.weights import is_transpose

Modules = dict[str, list[str]]  # By the name of a module in transformers, the paths of ours that it joins.

# Stored by old versions; not weights.
_CONSTANTS = (".attn.bias", ".attention.bias", ".masked_bias", ".rotary_emb.inv_freq")


class HubNames(Network):
    """Reads and writes weights by the table that `hub_modules` gives."""

    root: ClassVar[str]  # The prefix of all their names but the output layer's.
    lm_head: ClassVar[str] = "lm_head"  # Their output layer.
    decoder_path: ClassVar[str] = ""  # The prefix of our output layer, and of the embedding that may stand in for it.
    transposes_kernels: ClassVar[bool] = True  # As `torch.nn.Linear` does.

    @classmethod
    def hub_modules(cls, config: Any) -> Modules:
        """All but the output layer."""
        raise NotImplementedError

    @classmethod
    def read_weights(
        cls, config: Any, settings: dict[str, Any], tensors: NamedTensors, place: Place
    ) -> tuple[Any, dict[str, Array]]:
        modules, weights = cls.hub_modules(config), dict[str, Array]()
        logits, tokens = cls.decoder_path + LOGITS, cls.decoder_path + TOKENS
        for name, tensor in tensors:
            module, _, kind = name.rpartition(".")
            own = modules.get(module) or modules.get(f"{cls.root}.{module}")
            if name in (f"{cls.lm_head}.weight", "lm_head.weight"):
                weights[logits] = place(logits, tensor.T)
            elif own and kind in ("weight", "bias"):
                parts = cls.split_outputs(config, cls._turned(own[0], tensor), len(own))
                for path, part in zip((_weight_path(ours, kind) for ours in own), parts, strict=True):
                    weights[path] = place(path, part)
            elif not name.endswith(_CONSTANTS):
                weights[name] = place(name, tensor)
        says_tied = config.logits_via_embedding
        if says_tied and {logits, tokens} <= weights.keys() and is_transpose(weights[logits], weights[tokens]):
            del weights[logits]
        return dataclasses.replace(config, logits_via_embedding=says_tied and logits not in weights), weights

    @classmethod
    def write_weights(cls, config: Any, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        logits = cls.decoder_path + LOGITS
        tensors = {f"{cls.lm_head}.weight": weights[logits].T} if logits in weights else {}
        for (module, own), kind in itertools.product(cls.hub_modules(config).items(), ("weight", "bias")):
            if parts := [weights[path] for ours in own if (path := _weight_path(ours, kind)) in weights]:
                tensors[f"{module}.{kind}"] = cls._turned(own[0], cls.join_outputs(config, parts))
        return tensors

    @classmethod
    def dense_modules(cls, config: Any) -> Modules:
        return {
            name: own for name, own in cls.hub_modules(config).items() if "layers_" in own[0] and "norm" not in own[0]
        }

    @classmethod
    def _turned(cls, ours: str, tensor: np.ndarray) -> np.ndarray:
        return tensor.T if cls.transposes_kernels and "embeddings" not in ours else tensor


class HubDecoder(HubNames, Decoder):
    """A subclass gives `root`, the three tables and names below, and `read_config` and `write_config`."""

    layers: ClassVar[str]  # Their list of layers.
    outer_modules: ClassVar[Mapping[str, str]]  # Our name for each of their modules outside the layers.
    layer_modules: ClassVar[Mapping[str, str]]  # And inside. One of theirs may join several of ours.

    @classmethod
    def hub_modules(cls, config: DecoderConfig) -> Modules:
        return stack_modules(cls.root, "", cls.outer_modules, cls.layers, cls.layer_modules, config.num_layers)


def stack_modules(
    theirs: str, ours: str, outer: Mapping[str, str], layers: str, in_layer: Mapping[str, str], count: int
) -> Modules:
    """Those of one stack, whose names start with `theirs` there and whose paths start with `ours` here."""
    return {f"{theirs}.{module}": [ours + path] for module, path in outer.items()} | {
        f"{theirs}.{layers}.{layer}.{module}": [f"{ours}layers_{layer}/{path}" for path in paths.split()]
        for layer, (module, paths) in itertools.product(range(count), in_layer.items())
    }


def _weight_path(ours: str, kind: str) -> str:
    return ours + (
        "/bias" if kind == "bias" else "" if "embeddings" in ours else "/scale" if "norm" in ours else "/kernel"
    )
