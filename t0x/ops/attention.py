"""Attention with its scores in memory: over a row, and over cached keys and values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.ops.batch import Ids
from t0x.ops.compute import Compute

MASKED = -1e10  # Finite, so that a position with nothing to attend to gives no NaN.

Heads = Float[Array, "rows positions heads dim"]
Bias = Float[Array, "rows #heads queries keys"]


class Cache(NamedTuple):
    """One layer's keys and values along one path of each row's tree, by depth."""

    keys: Float[Array, "rows heads depth dim"]
    values: Float[Array, "rows heads depth dim"]


class Past(NamedTuple):
    """How a piece of a tree joins the cached path that leads to it. In generation, a piece is one step."""

    subtree_ends: Int[Ids, "rows cached"]  # For each cached depth, where its descendants in this piece end.
    slots: Int[Ids, "rows positions"]  # The depth at which to cache each position; out of range if it is not needed.
    # With beams, a cache holds a tree, in any order. Then each cached position also has these:
    subtree_starts: Int[Ids, "rows cached"] | None = None  # Where its descendants in this piece start.
    depths: Int[Ids, "rows cached"] | None = None


def empty_cache(compute: Compute, rows: int, heads: int, depth: int, dim: int) -> Cache:
    shape = rows, heads, depth, dim
    sharding = compute.layout.sharding(shape, ["batch", "heads"])
    return Cache(*(jnp.zeros(shape, compute.precision.stored, device=sharding) for _ in Cache._fields))


def masked(allowed: Bool[Array, "rows queries keys"], bias: Array | float = 0.0) -> Bias:
    return jnp.where(allowed[:, None], bias, MASKED)


def same_segment(queries: Int[Ids, "rows queries"], keys: Int[Ids, "rows keys"]) -> Bool[Array, "rows queries keys"]:
    return jnp.equal(queries[:, :, None], keys[:, None, :])


def ancestors(subtree_ends: Int[Ids, "rows positions"], past: Past | None) -> Bool[Array, "rows queries keys"]:
    """The keys are the cached depths, if there are any, and then the positions."""
    index = np.arange(subtree_ends.shape[1])
    own = jnp.less(index[:, None], subtree_ends[:, None, :]) & (index <= index[:, None])
    if past is None:
        return own
    cached = jnp.less(index[:, None], past.subtree_ends[:, None, :])
    if past.subtree_starts is not None:
        cached &= jnp.greater_equal(index[:, None], past.subtree_starts[:, None, :])
    return jnp.concatenate([cached, own], -1)


def distances(depths: Int[Ids, "rows positions"], past: Past | None) -> Int[Array, "rows queries keys"]:
    """How much deeper each query is than each key. The keys are those of `ancestors`."""
    cached = past.subtree_ends.shape[1] if past else 0
    cached_depths = np.arange(cached) if past is None or past.depths is None else past.depths
    key_depths = jnp.concatenate([jnp.broadcast_to(cached_depths, (len(depths), cached)), depths], axis=1)
    return jnp.subtract(depths[:, :, None], key_depths[:, None, :])


def soft_capped(x: Array, cap: float | None) -> Array:
    """Squeezed smoothly to between `-cap` and `cap`, as Gemma 2 does to attention scores and logits."""
    return x if cap is None else cap * jnp.tanh(x / cap)


def exponentials(scores: Float[Array, "... keys"]) -> tuple[Float[Array, "... keys"], Float[Array, "... 1"]]:
    """A softmax with the division left to the caller, who has fewer numbers to divide."""
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return weights, weights.sum(axis=-1, keepdims=True)


def attend(compute: Compute, queries: Heads, keys: Heads, values: Heads, bias: Bias, cap: float | None = None) -> Heads:
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], axis=2) for x in (keys, values))
    if compute.precision.on_cpu and compute.layout.mesh is None:  # With one batch axis, bfloat16 has a kernel.
        rows, count, heads, dim = queries.shape
        queries, keys, values = (x.swapaxes(1, 2).reshape(rows * heads, -1, dim) for x in (queries, keys, values))
        bias = jnp.broadcast_to(bias, (rows, heads, *bias.shape[2:])).reshape(rows * heads, count, -1)
        weights, total = exponentials(soft_capped(compute.matmul("bqd,bkd->bqk", queries, keys), cap) + bias)
        return (compute.matmul("bqk,bkd->bqd", weights, values) / total).reshape(rows, heads, -1, dim).swapaxes(1, 2)
    weights, total = exponentials(soft_capped(compute.matmul("bqhd,bkhd->bhqk", queries, keys), cap) + bias)
    return (compute.matmul("bhqk,bkhd->bhqd", weights, values) / total).swapaxes(1, 2)


def attend_with_past(
    compute: Compute,
    queries: Heads,
    keys: Heads,
    values: Heads,
    bias: Bias,
    past: Past,
    cache: Cache,
    cap: float | None = None,
) -> tuple[Heads, Cache]:
    """The cache is read where it lies. Joining it to the new keys would copy it at every step."""
    (rows, count, heads, dim), groups, cached = queries.shape, keys.shape[2], past.subtree_ends.shape[1]
    parts = Cache(*(x[:, :, :cached] for x in cache)), Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2))
    grouped = queries.swapaxes(1, 2).reshape(rows, groups, -1, dim)
    scores = jnp.concatenate([compute.matmul("bgqd,bgkd->bgqk", grouped, part.keys) for part in parts], axis=-1)
    weights, total = exponentials(soft_capped(scores, cap).reshape(rows, heads, count, -1) + bias)
    by_part = jnp.split(weights.reshape(scores.shape), [cached], axis=-1)
    old, new = (compute.matmul("bgqk,bgkd->bgqd", own, part.values) for own, part in zip(by_part, parts, strict=True))
    store = jax.vmap(lambda row, slots, x: row.at[:, slots].set(x.astype(row.dtype), mode="drop", unique_indices=True))
    after_reading = 0 * old[:, :, :count]  # XLA copies the whole cache unless the write must wait for the reads.
    stored = (store(kept, past.slots, x + after_reading) for kept, x in zip(cache, parts[1], strict=True))
    updated = Cache(*(compute.layout.constrain(x, "batch", "heads") for x in stored))
    return ((old + new).reshape(rows, heads, count, dim) / total).swapaxes(1, 2), updated
