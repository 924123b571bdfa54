"""What a step minimises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.dropout import Dropout
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.training.microbatch import Microbatch

UNLIKELIHOOD_EPSILON = 0.01  # The Flipped authors'. It bounds the loss and its gradient where the model is certain.

Figures = Mapping[str, tuple[Any, Any]]  # By name, a sum and a count. The log has their ratio over the whole batch.


class Objective:
    """The base of objectives. A subclass defines `loss`, or `__call__` if it needs more than the logits.

    A step adds up the losses of its microbatches. So a loss is a sum over its rows, divided by nothing or by one of
    `batch.totals`, and then the size of a microbatch cannot change the gradient.
    """

    needs_choices: ClassVar[bool] = False  # Whether the batch is to hold each question's wrong choices too.
    takes_negatives: ClassVar[bool] = False  # Whether it heeds `batch.is_negative`, which flipped tasks set.

    def __call__(
        self, network: Network, params: Params, batch: Microbatch, dropout: Dropout | None
    ) -> Array | tuple[Array, Figures]:
        return self.loss(network.run("__call__", params, batch, dropout), batch)

    def loss(self, logits: Float[Array, "rows labels vocab"], batch: Microbatch) -> Array | tuple[Array, Figures]:
        """The microbatch's part of the loss, and optionally figures for `metrics.jsonl`."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Objective):
    """The default: cross-entropy with z-loss and label smoothing as in T5X, and unlikelihood on negative rows."""

    z_loss: float = 1e-4
    label_smoothing: float = 0.0

    takes_negatives: ClassVar[bool] = True

    def loss(self, logits: Float[Array, "rows labels vocab"], batch: Microbatch) -> tuple[Array, Figures]:
        losses = token_losses(logits, batch.labels, batch.is_negative, self.z_loss, self.label_smoothing)
        is_negative = batch.is_negative[:, None]
        counted = {"loss": batch.is_label & ~is_negative, "unlikelihood": batch.is_label & is_negative}
        figures = {name: (jnp.sum(losses, where=own), jnp.sum(own)) for name, own in counted.items()}
        return jnp.sum(losses * batch.weights), figures


def label_log_probabilities(
    logits: Float[Array, "rows labels vocab"], labels: Int[Any, "rows labels"]
) -> Float[Array, "rows labels"]:
    """The log-probability of each label."""
    return _label_logits(logits, labels) - jax.nn.logsumexp(logits, axis=-1)


def _label_logits(logits: Float[Array, "rows labels vocab"], labels: Int[Any, "rows labels"]) -> Array:
    """Not a gather, whose gradient would take passes of its own over the logits."""
    return jnp.sum(logits, axis=-1, where=labels[..., None] == jnp.arange(logits.shape[-1]))


def unlikelihood(log_probabilities: Array) -> Array:
    """-log(1 - p + 0.01), as in Flipped Learning and T-Few."""
    return -jnp.log(UNLIKELIHOOD_EPSILON - jnp.expm1(log_probabilities))


def token_losses(
    logits: Float[Array, "rows labels vocab"],
    labels: Int[Any, "rows labels"],
    is_negative: Bool[Any, " rows"],
    z_loss: float,
    label_smoothing: float = 0.0,
) -> Float[Array, "rows labels"]:
    log_total = jax.nn.logsumexp(logits, axis=-1)
    log_probability = _label_logits(logits, labels) - log_total
    cross_entropy = -log_probability
    if label_smoothing:  # The other tokens share it equally, and the least loss that is possible counts as 0.
        vocab, kept = logits.shape[-1], 1 - label_smoothing
        each, of_others = label_smoothing / (vocab - 1), logits.sum(axis=-1) - vocab * log_total - log_probability
        entropy = -kept * math.log(kept) - label_smoothing * math.log(each)
        cross_entropy = -kept * log_probability - each * of_others - entropy
    return jnp.where(is_negative[:, None], unlikelihood(log_probability), z_loss * log_total**2 + cross_entropy)
