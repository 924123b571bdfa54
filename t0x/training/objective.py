"""The loss: cross-entropy on examples, and unlikelihood on their wrong-label twins."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.causal import Causal, Dropout
from t0x.models.dropout import draw_dropout
from t0x.models.model import Network
from t0x.models.stages import Params
from t0x.training.pipeline.batches import Microbatch

UNLIKELIHOOD_EPSILON = 0.01  # The Flipped authors'. It bounds the loss and its gradient where the model is certain.


class LossSums(NamedTuple):
    """Over tokens, unweighted."""

    likelihood: Array | float  # Cross-entropy plus z-loss.
    unlikelihood: Array | float


def token_losses(
    logits: Float[Array, "rows positions vocab"],
    labels: Int[Array, "rows positions"],
    is_negative: Bool[Array, " rows"],
    z_loss: float,
) -> Float[Array, "rows positions"]:
    log_total = jax.nn.logsumexp(logits, axis=-1)
    # Not a gather, whose gradient would take passes of its own over the logits.
    log_probability = jnp.sum(logits, axis=-1, where=labels[..., None] == jnp.arange(logits.shape[-1])) - log_total
    unlikelihood = -jnp.log(UNLIKELIHOOD_EPSILON - jnp.expm1(log_probability))
    return jnp.where(is_negative[:, None], unlikelihood, z_loss * log_total**2 - log_probability)


def objective(
    params: Params, network: Network, batch: Microbatch, key: Array, dropout_rate: float, z_loss: float
) -> tuple[Array, LossSums]:
    """The microbatch's part of the whole batch's loss."""
    hidden = _states_at_labels(params, network, batch, key, dropout_rate)
    logits = network.logits(network.output_weights(params), hidden.reshape(-1, hidden.shape[-1]))
    logits = logits.reshape(*batch.labels.shape, -1)
    losses = token_losses(logits, jnp.asarray(batch.labels), jnp.asarray(batch.is_negative), z_loss)
    by_row = jnp.sum(losses, axis=1, where=batch.weights > 0)
    sums = LossSums(jnp.sum(by_row, where=~batch.is_negative), jnp.sum(by_row, where=batch.is_negative))
    return jnp.sum(losses * batch.weights), sums


def _states_at_labels(
    params: Params, network: Network, batch: Microbatch, key: Array, rate: float
) -> Float[Array, "rows positions emb"]:
    keys = jax.vmap(functools.partial(jax.random.fold_in, key))(batch.row_numbers)
    if isinstance(network, Causal):
        hidden, _ = network.decode(params, batch.targets, dropout=Dropout(rate, keys) if rate else None)
        return jnp.take_along_axis(hidden, batch.label_positions[..., None], axis=1)
    lengths = batch.inputs.tokens.shape[1], batch.labels.shape[1]
    dropout = draw_dropout(network.config, rate, keys, *lengths) if rate else None
    encoded = network.encode(params, batch.inputs, dropout)
    return network.decode(params, batch.targets, encoded, batch.inputs.segments, dropout=dropout)[0]
