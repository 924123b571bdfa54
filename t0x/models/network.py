"""What t0x needs of a network. A subclass is a model family."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.models.dropout import Dropout
from t0x.models.module import Hidden, Module, Params
from t0x.ops.attention import Bias, Cache, Past, empty_cache, masked, same_segment
from t0x.ops.batch import Batch, DecoderBatch, EncoderBatch, Ids
from t0x.ops.cross_attention import PagedBias, paged

NamedTensors = Iterable[tuple[str, np.ndarray]]  # Named and laid out as in PyTorch.
Place = Callable[[str, np.ndarray], Array]  # Puts the weight with this path on the devices.


class Encoded(NamedTuple):
    states: Hidden
    segments: Int[Ids, "rows length"]
    pages: Int[Ids, " pages"] | None = None  # Those that hold tokens, where many do not. See `PagedBias`.

    def bias_for(self, targets: DecoderBatch) -> Bias | PagedBias:
        """Lets each position attend to its own input."""
        bias = masked(same_segment(targets.segments, self.segments))
        return bias if self.pages is None else paged(bias, self.states, self.pages)


class Network(Module):
    """The one network that trains, scores and generates, with all that is particular to its family.

    `network.apply({"params": params}, batch)` gives the logits of a batch's labels. Its `config` is a frozen dataclass
    with at least `emb_dim`, `num_heads`, `num_key_value_heads`, `head_dim`, `mlp_dim`, `gated` and `vocab_size`.
    """

    model_types: ClassVar[tuple[str, ...]]  # As in the `config.json` of transformers.
    config_class: ClassVar[Any]
    has_encoder: ClassVar[bool]
    # Patterns for the paths of the `Dense` layers that adapters take by default: query, key, value and mlp_out.
    roles: ClassVar[Mapping[str, str]] = {name: f".*/{name}" for name in ("query", "key", "value")}

    def __call__(self, batch: Batch, dropout: Dropout | None = None) -> Float[Array, "rows labels vocab"]:
        states = self.states(batch, dropout)
        return self.logits(states.reshape(-1, states.shape[-1])).reshape(*batch.labels.shape, -1)

    def states(self, batch: Batch, dropout: Dropout | None = None) -> Float[Array, "rows labels emb"]:
        """The last hidden state at which each label is predicted."""
        encoded = self.encode(batch.inputs, dropout) if self.has_encoder else None
        hidden, _ = self.decode(batch.targets, encoded, dropout=dropout)
        positions = batch.label_positions
        return hidden if positions is None else jnp.take_along_axis(hidden, positions[..., None], axis=1)

    def encode(self, inputs: EncoderBatch, dropout: Dropout | None = None) -> Encoded:
        raise NotImplementedError

    def decode(
        self,
        targets: DecoderBatch,
        encoded: Encoded | None = None,
        past: Past | None = None,
        caches: Sequence[Cache] = (),
        dropout: Dropout | None = None,
    ) -> tuple[Hidden, list[Cache]]:
        """The last hidden states. With a `past`, each layer also reads its cache, and gives a new one."""
        raise NotImplementedError

    def logits(self, hidden: Float[Array, "positions emb"]) -> Float[Array, "positions vocab"]:
        raise NotImplementedError

    @property
    def output_weight(self) -> str:
        """The path of the weight that gives the logits."""
        raise NotImplementedError

    @property
    def layer_counts(self) -> tuple[int, int]:
        """Of the encoder and of the decoder."""
        raise NotImplementedError

    @property
    def encoder_config(self) -> Any:
        """The encoder's sizes, which may differ from the decoder's. `Encoded.states` have its `emb_dim`."""
        return self.config

    @nn.nowrap
    def run(self, method: str, params: Params, *arguments: Any) -> Any:
        """Short for `apply({"params": params}, *arguments, method=method)`."""
        return self.apply({"params": params}, *arguments, method=method)

    @nn.nowrap
    def empty_caches(self, rows: int, depth: int) -> list[Cache]:
        shape = rows, self.config.num_key_value_heads, depth, self.config.head_dim
        return [empty_cache(self.compute, *shape) for _ in range(self.layer_counts[1])]

    @nn.nowrap
    def forward_flops(self, inputs: int, targets: int) -> int:
        """Of the matmuls for one example, with no padding. A causal mask is counted as halving its attention."""

        def attention(own: Any, queries: int, keys: int, key_width: int, pairs: int) -> int:
            heads, shared_heads = own.num_heads * own.head_dim, own.num_key_value_heads * own.head_dim
            return 2 * queries * own.emb_dim * heads + 2 * keys * key_width * shared_heads + pairs * heads

        def layer(own: Any, length: int, pairs: int) -> int:
            return (
                attention(own, length, length, own.emb_dim, pairs)
                + length * (2 + own.gated) * own.emb_dim * own.mlp_dim
            )

        config, (encoder_layers, decoder_layers) = self.config, self.layer_counts
        length = targets if self.has_encoder else inputs + targets - 1
        cross = self.has_encoder * attention(config, targets, inputs, self.encoder_config.emb_dim, 2 * inputs * targets)
        encoder, decoder = layer(self.encoder_config, inputs, 2 * inputs**2), layer(config, length, length**2) + cross
        return 2 * (encoder_layers * encoder + decoder_layers * decoder + targets * config.emb_dim * config.vocab_size)

    @classmethod
    def can_fuse(cls, config: Any) -> bool:
        """Whether the fused attention kernel can compute this network."""
        return True

    @classmethod
    def describes(cls, config: Any) -> bool:
        """Whether this can be the family of a config that names none."""
        return isinstance(config, cls.config_class)

    @classmethod
    def lost_in_export(cls, config: Any) -> list[str]:
        """The fields of the config that this family's `config.json` cannot state."""
        read = cls.read_config(cls.write_config(config))
        return [name for name, value in vars(config).items() if getattr(read, name, None) != value]

    @classmethod
    def read_config(cls, settings: dict[str, Any]) -> Any:
        """The config, from the content of a `config.json`."""
        raise NotImplementedError

    @classmethod
    def write_config(cls, config: Any) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def read_weights(
        cls, config: Any, settings: dict[str, Any], tensors: NamedTensors, place: Place
    ) -> tuple[Any, dict[str, Array]]:
        """The weights by path, and the config as they show it to be. An unknown name is kept, to be reported."""
        raise NotImplementedError

    @classmethod
    def used_tensors(cls, tensors: NamedTensors) -> NamedTensors:
        """Those of an adapter's that belong to this network, under the names that `dense_modules` gives."""
        return tensors

    @classmethod
    def write_weights(cls, config: Any, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The tensors under their names in transformers."""
        raise NotImplementedError

    @classmethod
    def dense_modules(cls, config: Any) -> dict[str, list[str]]:
        """For each linear module of a layer in transformers, the paths of the `Dense` layers whose outputs it joins."""
        raise NotImplementedError

    @classmethod
    def split_outputs(cls, config: Any, joined: Float[np.ndarray, "... outputs"], count: int) -> list[np.ndarray]:
        """The part of each of those layers. By default they lie side by side."""
        return np.array_split(joined, count, axis=-1) if count > 1 else [joined]

    @classmethod
    def join_outputs(cls, config: Any, parts: Sequence[np.ndarray]) -> Float[np.ndarray, "... outputs"]:
        return np.concatenate(parts, axis=-1) if parts[1:] else parts[0]
