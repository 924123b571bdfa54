"""Attention of a few queries over an encoder's output, which is never projected to keys and values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from t0x.ops.attention import Bias, Heads, exponentials, soft_capped
from t0x.ops.batch import Ids
from t0x.ops.compute import Compute

PAGE = 32  # Tokens.

Memory = Float[Array, "rows keys emb"]


class PagedBias(NamedTuple):
    """A bias, with the pages of the encoder's output that it does not mask. Attention need read only those."""

    bias: Bias
    pages: Float[Array, "pages page emb"]
    places: Int[Array, " pages"]  # In order, counting through the rows' pages. Past the last for padding.


def paged(bias: Bias, memory: Memory, places: Int[Ids, " pages"]) -> PagedBias:
    pages = jnp.take(memory.reshape(-1, PAGE, memory.shape[-1]), places, axis=0, mode="clip")
    return PagedBias(bias, pages, jnp.asarray(places))


def attend_folded(
    compute: Compute,
    queries: Heads,
    memory: Memory,
    key_kernel: Float[Array, "emb groups*dim"],
    value_kernel: Float[Array, "emb groups*dim"],
    bias: Bias | PagedBias,
    cap: float | None = None,
    lie_transposed: bool = False,
) -> Heads:
    """The same attention as `attend`, with the key and value kernels applied on the queries' side."""
    (rows, count, heads, dim), emb = queries.shape, len(key_kernel)
    axes, groups = "hde" if lie_transposed else "hed", key_kernel.shape[1] // dim
    key_kernel, value_kernel = (
        x.T.reshape(groups, dim, emb) if lie_transposed else x.reshape(emb, groups, dim).swapaxes(0, 1)
        for x in (key_kernel, value_kernel)
    )
    reader = _Pages(compute, bias, rows) if isinstance(bias, PagedBias) else _Rows(compute, bias, memory)
    # Laid out so that each matmul is a plain batched one, and no transposition moves the last axis.
    by_group = queries.reshape(-1, heads, dim).swapaxes(0, 1).reshape(groups, -1, dim)
    folded = compute.stored_matmul(f"hpd,{axes}->hpe", by_group, key_kernel)
    by_row = folded.reshape(heads, rows, count, -1).swapaxes(0, 1).reshape(rows, heads * count, -1)
    scores = soft_capped(reader.scores(by_row), cap).reshape(rows, heads, count, -1)
    weights, total = exponentials(scores + reader.bias)
    mixed = reader.mix((weights / total).reshape(rows, heads * count, -1))
    by_group = mixed.reshape(rows, heads, count, -1).swapaxes(0, 1).reshape(groups, -1, mixed.shape[-1])
    attended = compute.matmul(f"hpe,{axes}->hpd", by_group, value_kernel)
    return attended.reshape(heads, -1, dim).swapaxes(0, 1).reshape(queries.shape)


class _Rows(NamedTuple):
    compute: Compute
    bias: Bias
    memory: Memory

    def scores(self, queries: Float[Array, "rows queries emb"]) -> Float[Array, "rows queries keys"]:
        return self.compute.matmul("bpe,bke->bpk", queries, self.memory)

    def mix(self, weights: Float[Array, "rows queries keys"]) -> Float[Array, "rows queries emb"]:
        return self.compute.stored_matmul("bpk,bke->bpe", weights, self.memory)


class _Pages:
    """As `_Rows`, with each page for a row."""

    def __init__(self, compute: Compute, bias: PagedBias, rows: int) -> None:
        self.bias, self._rows, self._per_row = bias.bias, rows, bias.bias.shape[-1] // PAGE
        self._pages, self._where = _Rows(compute, bias.bias, bias.pages), jnp.divmod(bias.places, self._per_row)

    def scores(self, queries: Float[Array, "rows queries emb"]) -> Float[Array, "rows queries keys"]:
        (owners, columns), count = self._where, queries.shape[1]
        own = self._pages.scores(jnp.take(queries, owners, axis=0, mode="clip"))
        scores = jnp.zeros((self._rows, count, self._per_row, PAGE)).at[owners, :, columns].set(own, mode="drop")
        return scores.reshape(self._rows, count, -1)

    def mix(self, weights: Float[Array, "rows queries keys"]) -> Float[Array, "rows queries emb"]:
        owners, columns = self._where
        own = weights.reshape(*weights.shape[:2], -1, PAGE).at[owners, :, columns].get(mode="clip")
        return jax.ops.segment_sum(self._pages.mix(own), owners, self._rows, indices_are_sorted=True)
