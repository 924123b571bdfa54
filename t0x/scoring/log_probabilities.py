"""From a network's states to log-probabilities, as pure functions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.module import Params
from t0x.models.network import Network
from t0x.ops.batch import Batch, Ids


def score_tokens(
    network: Network,
    params: Params,
    states: Float[Array, "rows positions emb"],
    positions: Int[Ids, "rows queries"],
    tokens: Int[Ids, "rows queries"],
) -> tuple[Float[Array, "rows queries"], Bool[Array, "rows queries"]]:
    """The log-probability of each token at its position, and whether none is higher."""
    logits = network.run("logits", params, states.reshape(-1, states.shape[-1]))  # Over the vocabulary.
    highest = jax.lax.stop_gradient(logits.max(axis=-1))
    log_total = jnp.log(jnp.exp(logits - highest[:, None]).sum(axis=-1))

    def look_up(
        logits: Array, highest: Array, log_total: Array, positions: Array, tokens: Array
    ) -> tuple[Array, Array]:
        below_highest = logits[positions, tokens] - highest[positions]
        return below_highest - log_total[positions], below_highest == 0

    by_row: list[Any] = [x.reshape(*states.shape[:2], *x.shape[1:]) for x in (logits, highest, log_total)]
    by_row += positions, tokens
    return jax.vmap(look_up)(*by_row)


def score_labels(network: Network, params: Params, batch: Batch) -> Float[Array, "rows examples choices"]:
    """Each choice's summed log-likelihood. The scorer takes these same steps, in calls of sizes that suit each."""
    states = network.run("states", params, batch)
    positions = jnp.broadcast_to(jnp.arange(batch.labels.shape[1]), batch.labels.shape)
    return batch.sum_by_choice(score_tokens(network, params, states, positions, batch.labels)[0])
