"""A loaded model: weights, with all that is known about them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
from etils import epath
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
from t0x.tokens.conventions import Conventions
from t0x.tokens.encoding import CausalEncoding, Encoding, T5Encoding
from t0x.tokens.tokenizer import Tokenizer
from t0x.tokens.vocabulary import Vocabulary

Config = T5Config | CausalConfig
Network = T5 | Causal


@dataclass(frozen=True)
class Model:
    name: str
    config: Config
    params: Params = field(repr=False)
    vocabulary: Vocabulary | Tokenizer | None = None
    step: int = 0
    trained_on: tuple[str, ...] = ()  # The catalog datasets that t0x trained it on.
    # Adafactor's `count`, and `v_row`, `v_col` and `v` nested like `params`. Read only to train on.
    optimizer_state: dict[str, Any] | None = field(default=None, repr=False)
    # The settings of an evaluation that would match t0x's training of it, where those are not the defaults.
    trained_as: Mapping[str, Any] = field(default_factory=dict, repr=False)
    conventions: Conventions = field(default=Conventions(), repr=False)
    layout: Layout = field(default=Layout(), repr=False)

    def encoding(self, settings: Settings) -> Encoding:
        lengths, input_eos = settings.task_feature_lengths, bool(settings.input_eos)
        if isinstance(self.vocabulary, Vocabulary):
            return T5Encoding(self.vocabulary, lengths, input_eos)
        if isinstance(self.config, T5Config):
            raise T0xError(
                f"{self.name} holds no vocabulary, and its embedding has {self.config.vocab_size:,} rows, so it is not "
                "T5's. Name a SentencePiece model with --vocabulary (VOCABULARY in gin)."
            )
        if self.vocabulary is None:
            raise T0xError(f"{self.name} has no {Tokenizer.FILE}. Name one with --vocabulary (VOCABULARY in gin).")
        if input_eos:
            raise T0xError("An EOS on the input is for T5; a decoder-only model would take it for the end of the text.")
        return CausalEncoding(self.vocabulary, lengths, self.config.max_positions)


def network_for(config: Config, compute: Compute = Compute()) -> Network:
    return T5(config, compute) if isinstance(config, T5Config) else Causal(config, compute)


def vocabulary_file(config: Config) -> str:
    return Vocabulary.FILE if isinstance(config, T5Config) else Tokenizer.FILE


def read_vocabulary(config: Config, path: epath.PathLike) -> Vocabulary | Tokenizer:
    return Vocabulary.from_file(path) if isinstance(config, T5Config) else Tokenizer.from_file(path, config.eos_token)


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
