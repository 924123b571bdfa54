"""Scoring as a pure function of the weights, which `jax.jit` and `jax.grad` can transform."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from t0x.evaluation.choices import choice_pairs
from t0x.models.model import Model
from t0x.models.module import Params
from t0x.ops.batch import Batch, Ids
from t0x.ops.compute import Compute
from t0x.ops.matmul import dtype_for
from t0x.scoring.log_probabilities import score_labels
from t0x.scoring.planner import round_up
from t0x.scoring.prefix_tree import trees_of
from t0x.scoring.rows import lay_out_examples

_SIZES = (8, 12)  # Times any power of two, so that `jit` meets few shapes.


class ChoiceBatch(Batch):
    """A row for each text, which is read once for all its choices."""

    is_choice: Bool[Ids, "texts choices"]  # False past a text's last choice.


def make_batch(
    model: Model, texts: str | Iterable[str], choices: Iterable[str] | Iterable[Iterable[str]], **settings: Any
) -> ChoiceBatch:
    """The arrays that `score_batch` reads. The arguments are those of `score_choices`, for a loaded model."""
    examples = [[pair[:2] for pair in own] for own in choice_pairs(model, texts, choices, **settings)]
    has_encoder = model.family.has_encoder
    trees = [trees_of(example, has_encoder) for example in examples]
    length = max(sum(len(tree.context) for tree in own) for own in trees)
    positions = max(sum(map(len, own)) for own in trees)
    labels = max(sum(len(continuation) for _, continuation in example) for example in examples)
    sizes = (size and round_up(size, _SIZES) for size in (length, positions, labels))
    counts = np.array(list(map(len, examples)))
    batch = lay_out_examples([[example] for example in examples], has_encoder, *sizes)
    return ChoiceBatch(**vars(batch), is_choice=np.arange(counts.max()) < counts[:, None])


def score_batch(
    model: Model, params: Params, batch: ChoiceBatch, dtype: str | None = None
) -> Float[Array, "texts choices"]:
    """Each choice's summed log-likelihood under `params`, and -inf where a text has fewer choices than another.

    Under `jax.jit`, close over `model` or make it static. `dtype` is that of the matmuls, as in `evaluate`.
    """
    network = model.network(Compute(dtype_for(model.params, dtype), model.layout))
    return jnp.where(batch.is_choice, score_labels(network, params, batch)[:, 0, : batch.is_choice.shape[1]], -jnp.inf)
