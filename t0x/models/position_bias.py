"""T5's relative position bias, joined with the masks that keep packed examples apart."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from t0x.models.layers import AnyBias
from t0x.models.module import Module
from t0x.ops.attention import Bias, Past, ancestors, distances, masked, same_segment
from t0x.ops.batch import DecoderBatch, Ids
from t0x.ops.block_attention import BLOCK, block_bias, suits_blocks
from t0x.ops.fused_attention import block_size, within_segments


def distance_buckets(distances: Int[np.ndarray, " n"], buckets: int, max_distance: int) -> Int[np.ndarray, " n"]:
    """One bucket per distance for the first half of the buckets; logarithmic widths for the rest."""
    exact = buckets // 2
    fraction = np.log(np.maximum(distances, 1) / exact) / np.log(max_distance / exact)
    wide = exact + (fraction * (buckets - exact) + 1e-6).astype(int)  # The margin keeps exact powers in their bucket.
    return np.where(distances < exact, distances, np.minimum(wide, buckets - 1))


class PositionBias(Module):
    def setup(self) -> None:
        initial = nn.initializers.variance_scaling(1.0, "fan_avg", "uniform")
        self.table = self.weight("rel_embedding", initial, (self.config.num_heads, self.config.num_buckets))

    def encoder(self, segments: Int[Ids, "rows length"]) -> AnyBias:
        """A segment is contiguous, so an offset in the row is an offset in the input, and all rows share one bias."""
        length, kind = segments.shape[1], self.compute.attention
        if kind == "fused":
            tiles = self._tiles(block_size(self.compute.layout.platform))
            return within_segments(self.compute, segments, segments, tiles)
        if suits_blocks(self.compute, length):  # Padding attends only to itself, so that its blocks are passed over.
            allowed = same_segment(segments, segments) & (segments[..., None] > 0) | jnp.eye(length, dtype=bool)
            return block_bias(allowed, self._tiles(BLOCK))
        return self._split(masked(same_segment(segments, segments), self._square(length)))

    def _tiles(self, block: int) -> Float[Array, "offsets heads block block"]:
        reach = math.ceil(self.config.max_distance / block) + 1
        return jnp.stack([self._square(block, offset * block) for offset in range(-reach, reach + 1)])

    def _split(self, bias: Bias) -> Bias:
        return self.compute.layout.constrain(bias, "batch", "heads")

    def _square(self, length: int, first_key: int = 0) -> Float[Array, "heads length length"]:
        offsets, half = first_key + np.arange(-length, length), self.config.num_buckets // 2
        buckets = distance_buckets(np.abs(offsets), half, self.config.max_distance) + half * (offsets > 0)
        return _by_offset(self.table[:, buckets])

    def decoder(self, batch: DecoderBatch, past: Past | None) -> Bias:
        apart = jnp.maximum(distances(batch.depths, past), 0)
        buckets = distance_buckets(np.arange(apart.shape[2]), self.config.num_buckets, self.config.max_distance)
        if self.compute.layout.platform == "cpu":
            bias = self.table[:, buckets][:, apart].swapaxes(0, 1)
        else:  # Accelerators gather slowly, and scatter the gradient more slowly still.
            bucket = jnp.sum(apart[..., None] >= np.searchsorted(buckets, np.arange(1, self.config.num_buckets)), -1)
            one_hot = jax.nn.one_hot(bucket, self.config.num_buckets)
            bias = jnp.einsum("hn,bqkn->bhqk", self.table, one_hot, precision=jax.lax.Precision.HIGHEST)
        return self._split(masked(ancestors(batch.subtree_ends, past), bias))


def _by_offset(values: Float[Array, "heads 2*length"]) -> Float[Array, "heads length length"]:
    """`result[:, q, k] = values[:, length + k - q]`, by reshaping: a gather's gradient would be a slow scatter."""
    heads, length = values.shape[0], values.shape[1] // 2
    stream = jnp.tile(values, (1, length))[:, length : length + length * (2 * length - 1)]
    return stream.reshape(heads, length, 2 * length - 1)[:, :, :length]
