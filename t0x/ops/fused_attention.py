"""Attention over packed rows that stores no scores, for GPUs and TPUs.

The kept kernels do not fit T5: they take no bias, or a whole one for each row and head. Here the bias is a few tiles,
by the offset between blocks, and a block visits only the blocks that its segments reach.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jaxtyping import Float, Int

from t0x.errors import T0xError
from t0x.ops import attention_kernels as kernels
from t0x.ops.attention import Heads
from t0x.ops.batch import DecoderBatch, Ids
from t0x.ops.compute import Compute

_FAR = 2**24  # Past any position.

Span = tuple[Float[Array, "rows length 1"], Float[Array, "rows length 1"]]  # Starts and ends.


class FusedBias(NamedTuple):
    tiles: Float[Array, "heads offsets block block"] | None  # By the key block's offset from the query block.
    of_queries: Span  # The keys that each query sees.
    of_keys: Span  # The queries that see each key.


def block_size(platform: str) -> int:
    """A GPU's shared memory would not hold the blocks that a TPU's matrix unit needs."""
    return 64 if platform == "gpu" else 128


def within_segments(
    compute: Compute,
    queries: Int[Ids, "rows queries"],
    keys: Int[Ids, "rows keys"],
    tiles: Float[Array, "offsets heads block block"] | None = None,
) -> FusedBias:
    """Segments ascend along a row, and padding comes last."""

    def span(own: Ids, other: Ids) -> Span:
        ascending = jnp.where(other > 0, other, jnp.iinfo(other.dtype).max)
        search = jax.vmap(functools.partial(jnp.searchsorted, method="scan_unrolled"))
        return _span(compute, search(ascending, own), search(ascending, own + 1))

    return FusedBias(
        None if tiles is None else tiles.swapaxes(0, 1) * kernels.LOG2_E, span(queries, keys), span(keys, queries)
    )


def along_branches(compute: Compute, batch: DecoderBatch, window: int | None = None) -> FusedBias:
    """For trees of one branch each, as in training, where a position's ancestors are contiguous."""
    index = jnp.broadcast_to(jnp.arange(batch.depths.shape[1]), batch.depths.shape)
    starts, ends = index - batch.depths, batch.subtree_ends
    if window:
        starts, ends = jnp.maximum(starts, index - window + 1), jnp.minimum(ends, index + window)
    return FusedBias(None, _span(compute, starts, index + 1), _span(compute, index, ends))


def _span(compute: Compute, starts: Int[Ids, "rows length"], ends: Int[Ids, "rows length"]) -> Span:
    """An empty one runs backwards, so that it takes its block no further."""
    starts, ends = (_in_blocks(jnp.float32(x)[..., None], block_size(compute.layout.platform)) for x in (starts, ends))
    return jnp.where(starts < ends, starts, _FAR), jnp.where(starts < ends, ends, 0)


def attend_fused(compute: Compute, queries: Heads, keys: Heads, values: Heads, bias: FusedBias) -> Heads:
    layout, dim = compute.layout, queries.shape[-1]
    if layout.platform == "gpu" and dim not in (16, 32, 64, 128):
        raise T0xError(f"On a GPU, fused attention needs heads of 16, 32, 64 or 128 features, and these have {dim}.")
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], axis=2) for x in (keys, values))
    padded = [_in_blocks(x.astype(compute.dtype), block_size(layout.platform)) for x in (queries, keys, values)]
    attend: Callable[..., Array] = functools.partial(_attend, layout.platform)
    if layout.mesh:  # The compiler cannot split a kernel, so each device runs it on its own rows and heads.
        rows, _, heads = split = layout.spec(queries.shape, ["batch", None, "heads"])
        specs = split, split, split, FusedBias._make([jax.P(heads), jax.P(rows), jax.P(rows)])
        attend = jax.shard_map(attend, mesh=layout.mesh, in_specs=specs, out_specs=split, check_vma=False)
    return attend(*padded, bias)[:, : queries.shape[1]]


def _in_blocks(x: Float[Array, "rows length ..."], size: int) -> Float[Array, "rows padded ..."]:
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % size), *[(0, 0)] * (x.ndim - 2)])


class _Operand(NamedTuple):
    """An array with a letter for each axis, which says what a program gets of it.

    r: its row; h: its head; b: its block of positions; n: its block's number; a dot: all.
    """

    array: Array
    axes: str

    def spec(self, size: int) -> pl.BlockSpec:
        shape = [{".": whole, "b": size}.get(axis) for axis, whole in zip(self.axes, self.array.shape, strict=True)]
        return pl.BlockSpec(shape, lambda b, h, r: tuple({"b": b, "n": b, "h": h, "r": r}.get(a, 0) for a in self.axes))


def _launch(platform: str, kernel: Any, inputs: Sequence[Any], outputs: Sequence[_Operand]) -> list[Array]:
    """A program for each row, head and block of the first output. Of the outputs, only shapes and dtypes are read."""
    from jax.experimental.pallas import triton

    def is_turned(x: _Operand) -> bool:
        """A TPU cannot take one head from between an array's last two axes."""
        return platform == "tpu" and x.axes.endswith("h.")

    def turned(x: _Operand) -> _Operand:
        return _Operand(x.array.swapaxes(1, 2), f"rh{x.axes[1]}.") if is_turned(x) else x

    def over(function: Callable[[_Operand], Any], tree: Any) -> Any:
        return jax.tree.map(lambda x: function(turned(x)), tree, is_leaf=lambda x: isinstance(x, _Operand))

    size, sizes = block_size(platform), dict(zip(outputs[0].axes, outputs[0].array.shape, strict=True))
    # Wider blocks, loaded ahead, would not fit in the shared memory of the smaller GPUs.
    stages = 3 if sizes["."] * outputs[0].array.dtype.itemsize <= 128 else 1
    call = functools.partial(
        pl.pallas_call,
        functools.partial(kernel, size),
        out_shape=over(lambda x: jax.ShapeDtypeStruct(x.array.shape, x.array.dtype), outputs),
        grid=(sizes["b"] // size, sizes["h"], sizes["r"]),
        in_specs=over(lambda x: x.spec(size), inputs),
        out_specs=over(lambda x: x.spec(size), outputs),
        name=kernel.__name__,
    )
    options = triton.CompilerParams(num_warps=4, num_stages=stages) if platform == "gpu" else None
    arrays = over(lambda x: x.array, inputs)
    results = jax.lax.platform_dependent(*arrays, cpu=call(interpret=True), default=call(compiler_params=options))
    return [x.swapaxes(1, 2) if is_turned(output) else x for x, output in zip(results, outputs, strict=True)]


def _heads(*arrays: Heads) -> list[_Operand]:
    return [_Operand(x, "r.h.") for x in arrays]


def _side(platform: str, vectors: Heads, span: Span, tiles: Array | None) -> kernels.Side:
    # Reading the tiles is a third of a GPU's time. float16 halves that, and rounds less than the vectors were rounded.
    dtype = jnp.float16 if platform == "gpu" and vectors.dtype == jnp.bfloat16 else jnp.float32
    bias = None if tiles is None else _Operand(tiles.astype(dtype), "h...")
    return kernels.Side._make([*_heads(vectors), *(_Operand(x, "r..") for x in span), bias])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(platform: str, queries: Heads, keys: Heads, values: Heads, bias: FusedBias) -> Heads:
    return _forward(platform, queries, keys, values, bias)[0]


def _forward(platform: str, queries: Heads, keys: Heads, values: Heads, bias: FusedBias) -> tuple[Heads, Any]:
    rows, length, heads, _ = queries.shape
    inputs = [_side(platform, queries, bias.of_queries, bias.tiles), *_heads(keys, values)]
    outputs = [_Operand(queries, "rbh."), _Operand(jnp.empty((rows, heads, length, 1)), "rhb.")]
    attended, log_total = _launch(platform, kernels.forward, inputs, outputs)
    return attended, (queries, keys, values, bias, attended, log_total)


def _backward(platform: str, kept: Any, cotangent: Heads) -> tuple[Heads, Heads, Heads, FusedBias]:
    queries, keys, values, (tiles, query_span, key_span), attended, log_total = kept
    inputs = [_side(platform, queries, query_span, tiles), *_heads(keys, values, cotangent)]
    inputs += [_Operand(log_total, "rh.."), *_heads(attended)]
    outputs = [_Operand(queries, "rbh."), _Operand(log_total, "rhb.")]
    if tiles is not None:
        (heads, offsets, size, _), (rows, length) = tiles.shape, queries.shape[:2]
        outputs.append(_Operand(jnp.empty((rows, length // size, heads, offsets * size, size), queries.dtype), "rnh.."))
    of_queries, expected, *by_block = _launch(platform, kernels.query_gradient, inputs, outputs)

    mirrored = None if tiles is None else tiles[:, ::-1].mT
    inputs = [_side(platform, keys, key_span, mirrored), *_heads(queries, values, cotangent)]
    inputs += [_Operand(x.mT, "rh..") for x in (log_total, expected)]
    of_keys, of_values = _launch(platform, kernels.key_and_value_gradients, inputs, [_Operand(keys, "rbh.")] * 2)
    of_tiles = by_block[0].sum((0, 1), jnp.float32).reshape(tiles.shape) / kernels.LOG2_E if by_block else None
    return of_queries, of_keys, of_values, FusedBias._make([of_tiles, (None, None), (None, None)])


_attend.defvjp(_forward, _backward)
