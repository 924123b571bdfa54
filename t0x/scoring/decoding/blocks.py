"""The vocabulary in blocks, so that a choice among all tokens is one plain reduction and two small choices."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

BLOCK = 128


def in_blocks(logits: Float[Array, "branches vocab"]) -> Float[Array, "branches blocks block"]:
    padded = jnp.pad(logits, [(0, 0), (0, -logits.shape[1] % BLOCK)], constant_values=-jnp.inf)
    return padded.reshape(len(logits), -1, BLOCK)


def top_k(
    blocks: Float[Array, "branches blocks block"], k: int
) -> tuple[Float[Array, "branches k"], Int[Array, "branches k"]]:
    """The k highest logits, and their tokens. They lie in the k blocks with the highest maxima."""
    best = jnp.sort(_top_k(blocks.max(axis=-1), min(k, blocks.shape[1]))[1])
    values, places = _top_k(jnp.take_along_axis(blocks, best[..., None], axis=1).reshape(len(blocks), -1), k)
    return values, jnp.take_along_axis(best, places // BLOCK, axis=1) * BLOCK + places % BLOCK


def _top_k(values: Float[Array, "branches size"], k: int) -> tuple[Array, Array]:
    """XLA sorts everything unless it sees both results used whole. On a mesh, it crashes unless they are swapped."""
    places, highest = jax.lax.optimization_barrier(tuple(jax.lax.top_k(values, k))[::-1])
    return highest, places
