"""Models and rows that need no download."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from t0x.checkpoints.placement import Placement
from t0x.models.families.llama import Llama
from t0x.models.model import Model
from t0x.models.module import Params
from t0x.models.t5_config import T5Config
from t0x.models.weights import by_path, nested, path_of
from t0x.runtime.mesh import Layout
from t0x.tokens.vocabulary import Tokens
from t0x.training.pipeline.examples import Example

VOCAB_SIZE = 512


def random_weights(shapes: Params, head_dim: int) -> Params:
    """Each weight follows from its path and shape alone, so that stored expected values outlive any initializer."""

    def draw(path: Any, weight: Any) -> jax.Array:
        generator = np.random.default_rng(zlib.crc32((name := path_of(path)).encode()))
        variance = {"embedding": 1, "scale": 0}.get(path[-1].key, 1 / weight.shape[0])
        variance /= head_dim if "query" in name else 1
        # The added variance makes norm scales differ, so that mixing two of them up shows.
        values = generator.normal(path[-1].key == "scale", (variance + 0.01) ** 0.5, weight.shape)
        return jax.numpy.asarray(values.astype(np.float32))

    return dict(jax.tree.map_with_path(draw, shapes))


def random_tokens(
    generator: np.random.Generator, longest: int, shortest: int = 1, vocab_size: int = VOCAB_SIZE
) -> Tokens:
    return tuple(generator.integers(2, vocab_size, generator.integers(shortest, longest + 1)).tolist())


def small_t5() -> Model:
    """Heads of the real size, and weights small enough that rounding does not swing its attention."""
    sizes = {"emb_dim": 64, "num_heads": 2, "head_dim": 64, "mlp_dim": 64, "vocab_size": VOCAB_SIZE}
    model = _with_weights(T5Config(num_encoder_layers=1, num_decoder_layers=1, **sizes))  # type: ignore[arg-type]
    for stack in ("encoder", "decoder"):
        model.params[stack]["relpos_bias"]["rel_embedding"] *= 8
    return model


def small_decoder() -> Model:
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "head_dim": 64}
    given = {"num_hidden_layers": 1, "max_position_embeddings": 1024, "vocab_size": VOCAB_SIZE}
    return _with_weights(Llama.read_config(sizes | given))


def _with_weights(config: Any) -> Model:
    params = random_weights(Model("", config, {}).shapes, config.head_dim)
    return Model("small", config, jax.tree.map_with_path(lambda path, x: x / 4 if "query" in str(path) else x, params))


def placed(model: Model, layout: Layout) -> Model:
    """A copy on those devices, which training may consume."""
    model = dataclasses.replace(model, layout=layout)
    place = Placement(layout).of(model).place
    params = {path: place(path, np.asarray(weight)) for path, weight in by_path(model.params).items()}
    return dataclasses.replace(model, params=nested(params))


@dataclasses.dataclass(frozen=True)
class RandomExamples:
    """An endless stream, whose inputs and targets have these lengths in turn."""

    lengths: Sequence[tuple[int, int]]
    vocab_size: int = VOCAB_SIZE

    def __iter__(self) -> Iterator[Example]:
        generator = np.random.default_rng(0)
        for inputs, targets in itertools.cycle(self.lengths):
            yield Example(
                random_tokens(generator, inputs, inputs, self.vocab_size),
                random_tokens(generator, targets, targets, self.vocab_size),
            )

    def get_state(self) -> None:
        """It is never saved."""

    def set_state(self, state: Any) -> None:
        raise NotImplementedError
