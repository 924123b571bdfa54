"""A loaded model: weights, with all that is known about them."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from t0x.errors import T0xError
from t0x.models.adapters import Adapter
from t0x.models.adapting import fresh_adapter
from t0x.models.families import Family, family_of
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.models.weights import joined, weight_shapes
from t0x.ops.compute import Attention, Compute, default_attention
from t0x.runtime.mesh import Layout
from t0x.settings import Settings
from t0x.tokens.conventions import Conventions, make_encoding
from t0x.tokens.encoding import Encoding
from t0x.tokens.tokenizer import AnyVocabulary


class Base(NamedTuple):
    """The frozen model under an adapter."""

    name: str
    digest: str | None  # Of its weights, with kernels cast to bfloat16. PEFT records none.


@dataclass(frozen=True, eq=False)
class Model:
    """What `load_model` gives. `params` are nested dicts of arrays, which `network()` reads."""

    name: str
    config: Any
    params: Params = field(repr=False)
    vocabulary: AnyVocabulary | None = field(default=None, repr=False)
    step: int = 0
    trained_on: tuple[str, ...] = ()  # The catalog datasets that it is known to have been trained on.
    optimizer_state: Params | None = field(default=None, repr=False)  # As stored. Read only to train on.
    conventions: Conventions = field(default=Conventions(), repr=False)
    layout: Layout = field(default=Layout(), repr=False)
    family: Family = None  # type: ignore[assignment]  # By default, the built-in one that has such a config.
    adapter: Adapter | None = None  # Its weights are among `params`.
    base: Base | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", self.family or family_of(self.config))

    def network(self, compute: Compute | None = None) -> Network:
        """The Flax module. By default it computes in float32, on the devices that hold the weights."""
        return self.family(self.config, compute or Compute(layout=self.layout), self.adapter)

    def attention(self, dtype: str, asked: Attention | None = None) -> Attention:
        """The kind of attention to compute with: the one asked for, or else the fastest that suits the model."""
        if self.family.can_fuse(self.config):
            return asked or default_attention(self.layout, dtype, self.config.head_dim)
        if asked == "fused":
            raise T0xError(
                f"Fused attention has no soft cap and no window in an encoder, so it cannot run {self.name}."
            )
        return asked or "plain"

    def encoding(self, settings: Settings) -> Encoding:
        """Turns prompts into this model's tokens, by its conventions, except where the settings say otherwise."""
        has_bos = self.decoder_bos is not None
        return make_encoding(self.name, self.vocabulary, self.conventions, settings, self.max_positions, has_bos)

    @property
    def max_positions(self) -> int | None:
        """The most tokens that a decoder-only model reads. None for an encoder-decoder."""
        return None if self.family.has_encoder else self.config.max_positions

    @property
    def decoder_bos(self) -> int | None:
        """What the decoder starts from, in an encoder-decoder with a decoder-only model's tokenizer. None otherwise."""
        return getattr(self.config, "bos_token", None) if self.family.has_encoder else None

    @property
    def shapes(self) -> Params:
        """Of the weights that the network needs, even while they are unread."""
        return _shapes(self.network(Compute()))


@functools.cache
def _shapes(network: Network) -> Params:
    adapter = jax.eval_shape(lambda: fresh_adapter(network, jax.random.key(0))) if network.adapter else {}
    return joined(weight_shapes(network), adapter)
