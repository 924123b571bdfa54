"""Pallas kernels for attention and its gradient.

A program has one block of one row and head, and visits the blocks of the other side that its positions reach. No two
programs add to one place, so results repeat exactly. Scores are in base 2, whose exponential is one instruction.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jaxtyping import Float

from t0x.ops.attention import MASKED

LOG2_E = math.log2(math.e)

Tile = Float[Array, "block block"]


class Side(NamedTuple):
    """The queries or the keys. Outside a kernel the fields are arrays; inside, references to one row and head."""

    vectors: Any  # [length, dim]
    # [length, 1]: the span of the other side that each one sees. Floats, since TPUs take minima only of those.
    starts: Any
    ends: Any
    # [offsets, block, block], or None: the bias by the other block's offset. Beyond either end it no longer changes.
    tiles: Any


class _Block:
    """This program's block of a side."""

    def __init__(self, side: Side, size: int) -> None:
        self.number, self.size, self.tiles = pl.program_id(0), size, side.tiles
        self.vectors, self.starts, self.ends = map(self.read, side[:3])

    def at(self, number: Any) -> Any:
        return pl.ds(pl.multiple_of(number * self.size, self.size), self.size)

    def read(self, reference: Any) -> Float[Array, "block width"]:
        return reference[self.at(self.number), :]

    def reach(self) -> tuple[Array, Array]:
        first, end = jnp.min(self.starts), jnp.max(self.ends) + (self.size - 1)
        return (first / self.size).astype(jnp.int32), (end / self.size).astype(jnp.int32)

    def tile(self, other: Array) -> Array:
        offsets = self.tiles.shape[0]
        return jnp.clip(other - self.number + offsets // 2, 0, offsets - 1)

    def scores(self, vectors: Float[Array, "block dim"], other: Array) -> Tile:
        scores = _dot(self.vectors, vectors, transposed=True) * LOG2_E
        if self.tiles is not None:
            scores += self.tiles[self.tile(other)]
        place = (other * self.size + jax.lax.broadcasted_iota(jnp.int32, (1, self.size), 1)).astype(jnp.float32)
        return jnp.where((self.starts <= place) & (place < self.ends), scores, MASKED)


def _dot(left: Array, right: Array, transposed: bool = False) -> Array:
    precision = jax.lax.Precision.HIGHEST if right.dtype == jnp.float32 else None
    axes = ((1,), (int(transposed),)), ((), ())
    return jax.lax.dot_general(left.astype(right.dtype), right, axes, precision, preferred_element_type=jnp.float32)


def forward(size: int, queries: Side, keys: Any, values: Any, attended_out: Any, log_total_out: Any) -> None:
    own = _Block(queries, size)

    def visit(other: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        highest, total, attended = running
        scores = own.scores(keys[own.at(other), :], other)
        new_highest = jnp.maximum(highest, scores.max(axis=1, keepdims=True))
        weights, rescale = jnp.exp2(scores - new_highest), jnp.exp2(highest - new_highest)
        attended = attended * rescale + _dot(weights, values[own.at(other), :])
        return new_highest, total * rescale + weights.sum(axis=1, keepdims=True), attended

    # As if one score lay between the masked and the real ones: padding then gives all its weight to nothing.
    start = jnp.full((size, 1), MASKED / 2), jnp.ones((size, 1)), jnp.zeros(attended_out.shape)
    highest, total, attended = jax.lax.fori_loop(*own.reach(), visit, start)
    attended_out[...] = (attended * (1 / total)).astype(attended_out.dtype)
    log_total_out[...] = highest + jnp.log(total) * LOG2_E


def query_gradient(
    size: int, queries: Side, keys: Any, values: Any, cotangent: Any, log_total: Any, attended: Any, *outs: Any
) -> None:
    """Also gives each cotangent times its result, and if there are tiles, this block's part of their gradient."""
    own, (out, expected_out, *tiles_out) = _Block(queries, size), outs
    cotangent, log_total, attended = map(own.read, (cotangent, log_total, attended))
    expected_out[...] = expected = jnp.sum(cotangent.astype(jnp.float32) * attended, axis=1, keepdims=True)
    (first, end), zeros = own.reach(), jnp.zeros((size, size))

    def put(tile: Any, gradient: Tile) -> None:
        tiles_out[0][own.at(tile), :] = gradient.astype(tiles_out[0].dtype)

    def visit(other: Array, sums: tuple[Array, Tile]) -> tuple[Array, Tile]:
        vectors, (total, of_tile) = keys[own.at(other), :], sums
        weights = jnp.exp2(own.scores(vectors, other) - log_total)
        of_scores = weights * (_dot(cotangent, values[own.at(other), :], transposed=True) - expected)
        if tiles_out:  # Far blocks share a tile, and come one after another.
            of_tile = of_scores + of_tile * (own.tile(other) == own.tile(other - 1)).astype(jnp.float32)
            put(own.tile(other), of_tile)
        return total + _dot(of_scores, vectors), of_tile

    for tile in range(queries.tiles.shape[0] if tiles_out else 0):
        is_unvisited = (first >= end) | (tile < own.tile(first)) | (tile > own.tile(end - 1))
        pl.when(is_unvisited)(functools.partial(put, jnp.int32(tile), zeros))
    out[...] = jax.lax.fori_loop(first, end, visit, (jnp.zeros(out.shape), zeros))[0].astype(out.dtype)


def key_and_value_gradients(
    size: int, keys: Side, queries: Any, values: Any, cotangent: Any, log_total: Any, expected: Any, *outs: Any
) -> None:
    """Keys are the rows of its scores, so that nothing is transposed. `log_total` and `expected` are [1, length]."""
    own = _Block(keys, size)
    values = own.read(values)

    def visit(other: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        at = own.at(other)
        vectors, of_results = queries[at, :], cotangent[at, :]
        weights = jnp.exp2(own.scores(vectors, other) - log_total[:, at])
        of_scores = weights * (_dot(values, of_results, transposed=True) - expected[:, at])
        return sums[0] + _dot(of_scores, vectors), sums[1] + _dot(weights, of_results)

    sums = jax.lax.fori_loop(*own.reach(), visit, tuple(jnp.zeros(out.shape) for out in outs))
    for out, gradient in zip(outs, sums, strict=True):
        out[...] = gradient.astype(out.dtype)
