"""Copies into a pool's slots. Left to index across replicas, XLA would give every device the whole of each array."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from t0x.runtime.mesh import Layout

T = TypeVar("T")


@functools.partial(jax.jit, static_argnums=0)
def take_slots(
    target: tuple[Layout, int], x: Float[Array, "slots ... length dim"], kept: Int[Array, " new_slots"]
) -> Array:
    """The slots that are `kept`, cut or padded to the target's length."""
    layout, length = target

    def take(x: Array, kept: Array) -> Array:
        taken = _fetch(layout, x, kept, lambda x, kept: x[kept, ..., :length, :])
        return jnp.pad(taken, [(0, 0)] * (x.ndim - 2) + [(0, length - taken.shape[-2]), (0, 0)])

    return on_each_replica(layout, take, x, kept)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def copy_to_slots(
    layout: Layout,
    x: Float[Array, "slots ... depth dim"],
    values: Float[Array, "rows ... length dim"],
    sources: Int[Array, "rows length"],
    slots: Int[Array, "rows length"],
    places: Int[Array, "rows length"],
) -> Array:
    """A replica's rows of the last three list what it receives, and count only its own slots."""

    def copy(x: Array, values: Array, sources: Array, slots: Array, places: Array) -> Array:
        rows, positions = jnp.divmod(sources, values.shape[-2])
        taken = _fetch(layout, values, rows, lambda values, rows: values.at[rows, ..., positions, :].get(mode="clip"))
        return x.at[slots, ..., places, :].set(taken.astype(x.dtype), mode="drop", unique_indices=True)

    return on_each_replica(layout, copy, x, values, sources, slots, places)


def on_each_replica(layout: Layout, function: Callable[..., T], *arrays: Array) -> T:
    """`function` sees one replica's rows. Its results are split as the first array is."""
    if layout.mesh is None:
        return function(*arrays)
    specs = tuple(layout.spec(x.shape, ["batch", "heads"] if x.ndim == 4 else ["batch"]) for x in arrays)
    return jax.shard_map(function, mesh=layout.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)(*arrays)


def _fetch(layout: Layout, own: Array, rows: Array, pick: Callable[[Array, Array], Array]) -> Array:
    """`pick(whole, rows)`, of which this replica has its `own` part. The parts go round a ring, one at a time."""
    count = layout.replicas
    if count == 1:
        return pick(own, rows)
    axes, (owners, rows) = dict(layout.rules)["batch"], jnp.divmod(rows, len(own))

    def turn(_: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        part, owner = jax.lax.ppermute(state[:2], axes, [(number, (number + 1) % count) for number in range(count)])
        is_here = jnp.expand_dims(owners == owner, range(rows.ndim, state[2].ndim))
        return part, owner, jnp.where(is_here, pick(part, rows), state[2])

    taken: Array = jax.lax.fori_loop(1, count, turn, (own, jax.lax.axis_index(axes), pick(own, rows)))[2]
    return taken
