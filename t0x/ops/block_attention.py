"""Self-attention over packed rows that visits only the blocks in which a query and a key share a segment.

A packed row of 1,024 tokens has several short segments, so about half of its blocks are empty. The rest are worked
one at a time, in cache, and recomputed for the gradient: no length-by-length array is ever stored.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from t0x.ops.attention import MASKED, Heads
from t0x.ops.compute import Compute
from t0x.ops.matmul import Precision, matmul

BLOCK = 128

Blocks = Float[Array, "blocks heads BLOCK dim"]


class BlockBias(NamedTuple):
    # The position bias by the key block's offset from the query block. Beyond either end it no longer changes.
    tiles: Float[Array, "offsets heads BLOCK BLOCK"]
    segments: Int[Array, "blocks BLOCK"]
    pairs: Int[Array, "capacity 2"]  # Query block and key block, the first `used` of them in use.
    used: Int[Array, ""]


def block_bias(tiles: Float[Array, "offsets heads BLOCK BLOCK"], segments: Int[Array, "rows length"]) -> BlockBias:
    by_block = segments.reshape(len(segments), -1, BLOCK)
    per_row = by_block.shape[1]
    # Segments are contiguous, so two blocks meet only if the earlier one's last segment reaches the later one.
    reaches = by_block[:, :, None, -1] == by_block[:, None, :, 0]
    later = jnp.triu(reaches & (by_block[:, None, :, 0] > 0), 1)
    meets = later | later.swapaxes(1, 2) | jnp.eye(per_row, dtype=bool)
    row, query, key = jnp.nonzero(meets, size=meets.size)
    pairs = jnp.stack([query, key], axis=1) + row[:, None] * per_row
    return BlockBias(tiles, by_block.reshape(-1, BLOCK), pairs, meets.sum())


def attend_by_blocks(compute: Compute, queries: Heads, keys: Heads, values: Heads, bias: BlockBias) -> Heads:
    blocks = (x.reshape(-1, BLOCK, *x.shape[2:]).swapaxes(1, 2) for x in (queries, keys, values))
    return _attend(compute.precision, *blocks, bias).swapaxes(1, 2).reshape(queries.shape)


def _tile(bias: BlockBias, query: Array, key: Array) -> Array:
    return jnp.clip(key - query + len(bias.tiles) // 2, 0, len(bias.tiles) - 1)


def _scores(precision: Precision, queries: Blocks, keys: Blocks, bias: BlockBias, query: Array, key: Array) -> Array:
    scores = matmul("hqd,hkd->hqk", precision, queries[query], keys[key]) + bias.tiles[_tile(bias, query, key)]
    return jnp.where(bias.segments[query][:, None] == bias.segments[key], scores, MASKED)


def _put(blocks: Array, index: Array, block: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(blocks, block, index, 0)


def _add(blocks: Array, index: Array, block: Array) -> Array:
    return _put(blocks, index, blocks[index] + block)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(precision: Precision, queries: Blocks, keys: Blocks, values: Blocks, bias: BlockBias) -> Blocks:
    return _forward(precision, queries, keys, values, bias)[0]


def _forward(
    precision: Precision, queries: Blocks, keys: Blocks, values: Blocks, bias: BlockBias
) -> tuple[Blocks, Any]:
    def visit(number: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """One step of a running softmax."""
        highest, total, attended = running
        query, key = bias.pairs[number]
        scores = _scores(precision, queries, keys, bias, query, key)
        new_highest = jnp.maximum(highest[query], scores.max(axis=-1, keepdims=True))
        weights, rescale = jnp.exp(scores - new_highest), jnp.exp(highest[query] - new_highest)
        return (
            _put(highest, query, new_highest),
            _put(total, query, total[query] * rescale + weights.sum(axis=-1, keepdims=True)),
            _put(attended, query, attended[query] * rescale + matmul("hqk,hkd->hqd", precision, weights, values[key])),
        )

    zeros = jnp.zeros_like(queries[..., :1])
    highest, total, attended = jax.lax.fori_loop(0, bias.used, visit, (zeros + MASKED, zeros, jnp.zeros_like(values)))
    attended /= total
    return attended, (queries, keys, values, bias, attended, highest + jnp.log(total))


def _backward(precision: Precision, saved: Any, cotangent: Blocks) -> tuple[Blocks, Blocks, Blocks, Any]:
    queries, keys, values, bias, attended, log_total = saved
    expected = jnp.sum(cotangent * attended, axis=-1, keepdims=True)

    def visit(number: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        query, key = bias.pairs[number]
        weights = jnp.exp(_scores(precision, queries, keys, bias, query, key) - log_total[query])
        of_scores = weights * (matmul("hqd,hkd->hqk", precision, cotangent[query], values[key]) - expected[query])
        return (
            _add(sums[0], query, matmul("hqk,hkd->hqd", precision, of_scores, keys[key])),
            # Summed transposed, so that it is the small operand that has to be turned.
            _add(sums[1], key, matmul("hqd,hqk->hdk", precision, queries[query], of_scores)),
            _add(sums[2], key, matmul("hqd,hqk->hdk", precision, cotangent[query], weights)),
            _add(sums[3], _tile(bias, query, key), of_scores),
        )

    zeros = tuple(jnp.zeros_like(x) for x in (queries, keys.swapaxes(2, 3), values.swapaxes(2, 3), bias.tiles))
    of_queries, of_keys, of_values, of_tiles = jax.lax.fori_loop(0, bias.used, visit, zeros)
    return of_queries, of_keys.swapaxes(2, 3), of_values.swapaxes(2, 3), BlockBias(of_tiles, None, None, None)  # type: ignore[arg-type]


_attend.defvjp(_forward, _backward)
