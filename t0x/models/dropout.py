"""Dropout whose masks depend on a row's key alone: not on the rows beside it, its padding, or the devices."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.random import threefry2x32_p
from jaxtyping import Float, Int, Key

Draw = tuple[int, Int[Any, "..."]]  # One of a row's endless streams of random numbers, and which of them to take.


class Dropout(struct.PyTreeNode):
    """What a layer is given in training, to drop values by the seed, the step and the row. It is None otherwise."""

    rate: float = struct.field(pytree_node=False)
    keys: Key[Array, " rows"]
    layer: Int[Any, ""] = 0  # Its number in the stack.

    @classmethod
    def for_step(cls, rate: float, seed: Any, step: Any, row_numbers: Int[Any, " rows"]) -> Self:
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step)
        return cls(rate, jax.vmap(jax.random.fold_in, (None, 0))(key, row_numbers))

    def in_layer(self, number: Any) -> Self:
        return self.replace(layer=jnp.int32(number))

    def __call__(self, x: Float[Array, "rows ..."], place: int) -> Float[Array, "rows ..."]:
        """Drops each value of `x` on its own. `place` numbers the calls within a layer, so that their masks differ."""

        def kept(key: Array) -> Array:
            own = jax.random.fold_in(jax.random.fold_in(key, self.layer), place)
            return jax.random.bernoulli(own, 1 - self.rate, x.shape[1:])

        return x * checkpoint_name(jax.vmap(kept)(self.keys), "dropout") / (1 - self.rate)

    def masks(self, *draws: Draw) -> Sequence[Float[Array, "rows ..."]]:
        """A mask for each draw, shaped like its indices and already scaled. One call compiles far faster than several.

        It holds what `jax.random.bernoulli` would give at those indices, with none of the others computed.
        """
        rows, sizes = len(self.keys), [indices.size for _, indices in draws]
        streams = self._streams(1 + max(number for number, _ in draws))
        keys = [jnp.broadcast_to(streams[number], (2, rows, indices.size)) for number, indices in draws]
        counters = jnp.concatenate([jnp.uint32(indices).ravel() for _, indices in draws])
        counters = jnp.broadcast_to(counters, (rows, sum(sizes)))
        high, low = threefry2x32_p.bind(*jnp.concatenate(keys, axis=-1), jnp.zeros_like(counters), counters)
        uniform = jnp.float32((high ^ low) >> 9) * 2.0**-23
        keep = np.float32(1 - self.rate)
        scaled = jax.lax.optimization_barrier((uniform < keep) / keep)
        parts = jnp.split(checkpoint_name(scaled, "dropout"), np.cumsum(sizes)[:-1], axis=1)
        return [part.reshape(rows, *indices.shape) for part, (_, indices) in zip(parts, draws, strict=True)]

    def _streams(self, count: int) -> Int[Array, "count 2 rows 1"]:
        of_rows = jax.vmap(jax.random.fold_in, (0, None))
        keys = jax.vmap(of_rows, (None, 0))(self.keys, np.arange(count, dtype=np.uint32))
        return jax.random.key_data(keys).swapaxes(1, 2)[..., None]


def drop(values: Array, mask: Array | None) -> Array:
    return values if mask is None else values * mask
