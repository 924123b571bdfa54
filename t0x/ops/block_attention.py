"""Self-attention over packed rows that visits only the blocks in which a query may attend to a key.

A packed row of 1,024 tokens has several short segments, so most of its blocks are empty. The rest are worked
one at a time, in cache, and recomputed for the gradient: no length-by-length array of scores is ever stored.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Bool, Float, Int

from t0x.ops.attention import MASKED, Heads
from t0x.ops.compute import Compute
from t0x.ops.matmul import Precision, matmul

BLOCK = 64

Blocks = Float[Array, "blocks heads BLOCK dim"]
# A position bias by the key block's offset from the query block. Beyond either end it no longer changes.
Tiles = Float[Array, "offsets heads BLOCK BLOCK"]


class BlockBias(NamedTuple):
    tiles: Tiles | None
    allowed: Bool[Array, "blocks per_row BLOCK BLOCK"]  # By query block, and by key block within its row.
    spans: Int[Array, "blocks 2"]  # For each query block, the first key block that it needs, and one past the last.


def suits_blocks(compute: Compute, length: int) -> bool:
    """A short row has too few empty blocks to pay for the loop."""
    return compute.attention == "blocks" and length > 2 * BLOCK and not length % BLOCK


def block_bias(allowed: Bool[Array, "rows length length"], tiles: Tiles | None = None) -> BlockBias:
    """Every position must be allowed at least one key."""
    per_row = allowed.shape[1] // BLOCK
    by_block = allowed.reshape(-1, BLOCK, per_row, BLOCK).swapaxes(1, 2)
    meets, row_start = by_block.any(axis=(2, 3)), jnp.arange(len(by_block))[:, None] // per_row * per_row
    spans = jnp.stack([meets.argmax(axis=1), per_row - meets[:, ::-1].argmax(axis=1)], axis=1)
    return BlockBias(tiles, by_block, row_start + spans)


def attend_by_blocks(compute: Compute, queries: Heads, keys: Heads, values: Heads, bias: BlockBias) -> Heads:
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], axis=2) for x in (keys, values))
    blocks = (x.reshape(-1, BLOCK, *x.shape[2:]).swapaxes(1, 2) for x in (queries, keys, values))
    return _attend(compute.precision, *blocks, bias).swapaxes(1, 2).reshape(queries.shape)


def _tile(tiles: Tiles, query: Array, key: Array) -> Array:
    return jnp.clip(key - query + len(tiles) // 2, 0, len(tiles) - 1)


def _scores(precision: Precision, queries: Array, keys: Array, bias: BlockBias, query: Array, key: Array) -> Array:
    """Of one block of queries and one of keys, whose numbers are `query` and `key`."""
    scores = matmul("hqd,hkd->hqk", precision, queries, keys)
    scores = scores if bias.tiles is None else scores + _at(bias.tiles, _tile(bias.tiles, query, key))
    return jnp.where(_at(_at(bias.allowed, query), jax.lax.rem(key, bias.allowed.shape[1])), scores, MASKED)


def _at(blocks: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(blocks, index, keepdims=False, allow_negative_indices=False)


def _add(blocks: Array, index: Array, block: Array) -> Array:
    added = _at(blocks, index) + block
    return jax.lax.dynamic_update_index_in_dim(blocks, added, index, 0, allow_negative_indices=False)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(precision: Precision, queries: Blocks, keys: Blocks, values: Blocks, bias: BlockBias) -> Blocks:
    return _forward(precision, queries, keys, values, bias)[0]


def _forward(
    precision: Precision, queries: Blocks, keys: Blocks, values: Blocks, bias: BlockBias
) -> tuple[Blocks, Any]:
    def of_query_block(given: tuple[Array, ...]) -> tuple[Array, Array]:
        query, own, (first, end) = given

        def visit(key: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """One step of a running softmax."""
            highest, total, attended = running
            scores = _scores(precision, own, _at(keys, key), bias, query, key)
            new_highest = jnp.maximum(highest, scores.max(axis=-1, keepdims=True))
            weights, rescale = jnp.exp(scores - new_highest), jnp.exp(highest - new_highest)
            mixed = matmul("hqk,hkd->hqd", precision, weights, _at(values, key))
            return new_highest, total * rescale + weights.sum(axis=-1, keepdims=True), attended * rescale + mixed

        zeros = jnp.zeros_like(own[..., :1])
        highest, total, attended = jax.lax.fori_loop(first, end, visit, (zeros + MASKED, zeros, jnp.zeros_like(own)))
        return attended / total, highest + jnp.log(total)

    results = jax.lax.map(of_query_block, (jnp.arange(len(queries)), queries, bias.spans))
    attended, log_total = (checkpoint_name(x, "attended") for x in results)
    return attended, (queries, keys, values, bias, attended, log_total)


def _backward(precision: Precision, saved: Any, cotangents: Blocks) -> tuple[Blocks, Blocks, Blocks, Any]:
    queries, keys, values, bias, attended, log_totals = saved

    def of_query_block(sums: Any, given: tuple[Array, ...]) -> tuple[Any, Array]:
        query, own, (first, end), cotangent, log_total, expected = given
        own_turned, cotangent_turned = own.swapaxes(1, 2), cotangent.swapaxes(1, 2)

        def visit(key: Array, running: Any) -> Any:
            (of_keys, of_values, of_tiles), of_own = running
            weights = jnp.exp(_scores(precision, own, _at(keys, key), bias, query, key) - log_total)
            of_scores = weights * (matmul("hqd,hkd->hqk", precision, cotangent, _at(values, key)) - expected)
            return (
                # Summed transposed, so that the operands that have to be turned are those outside this loop.
                _add(of_keys, key, matmul("hdq,hqk->hdk", precision, own_turned, of_scores)),
                _add(of_values, key, matmul("hdq,hqk->hdk", precision, cotangent_turned, weights)),
                None if of_tiles is None else _add(of_tiles, _tile(of_tiles, query, key), of_scores),
            ), of_own + matmul("hqk,hkd->hqd", precision, of_scores, _at(keys, key))

        return jax.lax.fori_loop(first, end, visit, (sums, jnp.zeros_like(own)))  # type: ignore[no-any-return]

    zeros = jax.tree.map(jnp.zeros_like, (keys.swapaxes(2, 3), values.swapaxes(2, 3), bias.tiles))
    expected = jnp.sum(cotangents * attended, axis=-1, keepdims=True)
    each = jnp.arange(len(queries)), queries, bias.spans, cotangents, log_totals, expected
    (of_keys, of_values, of_tiles), of_queries = jax.lax.scan(of_query_block, zeros, each)
    return of_queries, of_keys.swapaxes(2, 3), of_values.swapaxes(2, 3), BlockBias(of_tiles, None, None)  # type: ignore[arg-type]


_attend.defvjp(_forward, _backward)
