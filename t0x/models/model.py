"""A loaded model: weights, with all that is known about them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
from flax import traverse_util

from t0x.errors import T0xError
from t0x.models.causal import Causal
from t0x.models.causal_config import CausalConfig
from t0x.models.stages import Params
from t0x.models.t5 import T5
from t0x.models.t5_config import T5Config
from t0x.ops.compute import Compute
from t0x.runtime.mesh import Layout
from t0x.settings import Settings
from t0x.tokens.conventions import Conventions, make_encoding
from t0x.tokens.encoding import Encoding
from t0x.tokens.tokenizer import AnyVocabulary

Config = T5Config | CausalConfig
Network = T5 | Causal


@dataclass(frozen=True)
class Model:
    name: str
    config: Config
    params: Params = field(repr=False)
    vocabulary: AnyVocabulary | None = None
    step: int = 0
    trained_on: tuple[str, ...] = ()  # The catalog datasets that t0x trained it on.
    # Adafactor's `count`, and `v_row`, `v_col` and `v` nested like `params`. Read only to train on.
    optimizer_state: dict[str, Any] | None = field(default=None, repr=False)
    trained_as: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Unused.
    conventions: Conventions = field(default=Conventions(), repr=False)
    layout: Layout = field(default=Layout(), repr=False)

    @property
    def max_positions(self) -> int | None:
        """The most tokens that a decoder-only model reads. None for an encoder-decoder."""
        return None if isinstance(self.config, T5Config) else self.config.max_positions

    def encoding(self, settings: Settings) -> Encoding:
        """Turns prompts into this model's tokens, by its conventions, except where the settings say otherwise."""
        return make_encoding(self.name, self.vocabulary, self.conventions, settings, self.max_positions)


def network_for(config: Config, compute: Compute = Compute()) -> Network:
    return T5(config, compute) if isinstance(config, T5Config) else Causal(config, compute)


@functools.cache
def weight_shapes(config: Config) -> Params:
    return dict(jax.eval_shape(lambda: network_for(config).init(jax.random.key(0))))


def count_weights(config: Config) -> int:
    return sum(weight.size for weight in jax.tree.leaves(weight_shapes(config)))


def check_weights(name: str, config: Config, weights: Mapping[str, Any]) -> Params:
    """Nests `weights`, keyed by path, after checking that they are exactly what the network needs."""
    expected = traverse_util.flatten_dict(weight_shapes(config), sep="/")
    faults = [f"{path} is missing" for path in expected if path not in weights]
    faults += [f"{path} is not part of the network" for path in weights if path not in expected]
    faults += [
        f"{path} has shape {weights[path].shape}, not {wanted.shape}"
        for path, wanted in expected.items()
        if path in weights and weights[path].shape != wanted.shape
    ]
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise T0xError(f"{name} does not match its architecture: {'; '.join(faults[:5])}{more}.")
    return dict(traverse_util.unflatten_dict(dict(weights), sep="/"))
