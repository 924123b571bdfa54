"""A network is a short sequence of Flax stages.

Training traces the whole sequence into one program. Scoring compiles each stage alone, so that all the layers of a
stack share one program and compile time does not grow with depth. A network's `run` argument is that choice.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from t0x.ops.attention import Cache
from t0x.ops.compute import Compute

Params = dict[str, Any]  # Nested dicts of arrays; for T5, as in a T5X checkpoint.
Run = Callable[..., Any]  # (stage, its weights, *its arguments, x=, cache=) -> its result
Hidden = Float[jax.Array, "rows length emb"]


class Stage(nn.Module):
    """A part of a network, which knows the network's shape and how it computes."""

    config: Any
    compute: Compute


@functools.partial(jax.jit, static_argnums=0, donate_argnames=("x", "cache"))
def run_stage(
    stage: Stage, weights: Params, *arguments: Any, x: Hidden | None = None, cache: Cache | None = None
) -> Any:
    """A layer's `x` and cache are its first and last arguments. They are updated in place, so those passed are gone."""
    first, last = ([] if given is None else [given] for given in (x, cache))
    return stage.apply({"params": weights}, *first, *arguments, *last)


def run_layers(
    run: Run,
    layer: Stage,
    weights: Sequence[Params],
    x: Hidden,
    shared: Sequence[Any],
    dropout: Sequence[Any],
    caches: Sequence[Cache] = (),
) -> tuple[Hidden, list[Cache]]:
    """Through a stack. Every layer gets `shared`, and its own weights, dropout and cache."""
    compute = layer.compute

    def apply(x: Hidden, own: tuple[Params, Any, Cache | None]) -> tuple[Hidden, Cache]:
        weights, dropout, cache = own
        return run(layer, keep_split(weights), *shared, dropout, x=x, cache=cache)

    def keep_split(weights: Params) -> Params:
        """Or the compiler may keep a whole stack's gradient whole on every device."""
        return compute.layout.constrain_weights(weights) if compute.scan_layers else weights

    step: Any = jax.checkpoint(apply, prevent_cse=not compute.scan_layers) if compute.rematerialize else apply
    layers = list(itertools.zip_longest(weights, dropout, caches))
    if compute.scan_layers:
        stacked, *rest = jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)
        return jax.lax.scan(step, x, (keep_split(stacked), *rest))[0], []
    updated = []
    for own in layers:
        x, cache = step(x, own)
        updated.append(cache)
    return x, updated


@functools.partial(jax.jit, static_argnums=0)
def init_stage(stage: Stage, key: jax.Array, *arguments: Any) -> Params:
    return stage.compute.layout.constrain_weights(dict(stage.init(key, *arguments)["params"]))


def layer_names(count: int) -> list[str]:
    return [f"layers_{number}" for number in range(count)]
