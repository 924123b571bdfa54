"""Adapters: a few new weights that train beside a frozen model.

They lie among the model's own, under `adapter` in each `Dense` layer that they change.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from t0x.errors import T0xError
from t0x.ops.compute import Compute

ADAPTER_WEIGHTS = "adapter"

Weights = Mapping[str, Array]


@dataclass(frozen=True)
class Adapter:
    """The base of adapters. A subclass is a frozen dataclass with the three methods below.

    `targets` are the `Dense` layers to change. Each is `query`, `key`, `value` or `mlp_out`, which mean the same in
    every family, or a pattern that matches a layer's whole path, such as `decoder/layers_.*/mlp/.*`.
    """

    targets: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets", (self.targets,) if isinstance(self.targets, str) else tuple(self.targets))

    def init(self, key: Array, shape: tuple[int, int], is_mlp_out: bool) -> Weights:
        """The new weights for a kernel of this shape. They must leave the layer's outputs as they are."""
        raise NotImplementedError

    def apply(self, weights: Weights, x: Array, project: Callable[[Array], Array], compute: Compute) -> Array:
        """The adapted layer's output, where `project(x)` is the frozen layer's."""
        raise NotImplementedError

    def merge(self, weights: Weights, layer: Weights) -> Weights:
        """The `kernel`, and `bias` if it has one, with which the layer would give that output alone."""
        raise NotImplementedError


@dataclass(frozen=True)
class LoRA(Adapter):
    """Low-rank adaptation (Hu et al. 2021): a kernel W acts as W + A B `alpha` / `rank`. The defaults are PEFT's."""

    targets: Sequence[str] = ("query", "value")
    rank: int = 8
    alpha: float = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.rank) is not int or self.rank < 1 or not isinstance(self.alpha, int | float) or self.alpha <= 0:
            raise T0xError(f"LoRA needs a whole rank and an alpha above 0, not {self.rank!r} and {self.alpha!r}.")

    def init(self, key: Array, shape: tuple[int, int], is_mlp_out: bool) -> Weights:
        a = jax.random.uniform(key, (shape[0], self.rank), minval=-(shape[0] ** -0.5), maxval=shape[0] ** -0.5)
        return {"a": a, "b": jnp.zeros((self.rank, shape[1]))}

    def apply(self, weights: Weights, x: Array, project: Callable[[Array], Array], compute: Compute) -> Array:
        y = project(x)
        low = compute.project(x, weights["a"])
        return y + compute.project(low, weights["b"] * (self.alpha / self.rank)).astype(y.dtype)

    def merge(self, weights: Weights, layer: Weights) -> Weights:
        change = jnp.matmul(weights["a"], weights["b"], precision="highest")
        return {**layer, "kernel": layer["kernel"] + change * (self.alpha / self.rank)}


@dataclass(frozen=True)
class IA3(Adapter):
    """(IA)³ (Liu et al. 2022): learned vectors scale the keys, the values, and the hidden units of the MLP."""

    targets: Sequence[str] = ("key", "value", "mlp_out")

    def init(self, key: Array, shape: tuple[int, int], is_mlp_out: bool) -> Weights:
        return {"input_scale": jnp.ones(shape[0])} if is_mlp_out else {"output_scale": jnp.ones(shape[1])}

    def apply(self, weights: Weights, x: Array, project: Callable[[Array], Array], compute: Compute) -> Array:
        return _scaled(project(_scaled(x, weights.get("input_scale"))), weights.get("output_scale"))

    def merge(self, weights: Weights, layer: Weights) -> Weights:
        if "input_scale" in weights:
            return {**layer, "kernel": layer["kernel"] * weights["input_scale"][:, None]}
        return {name: weight * weights["output_scale"] for name, weight in layer.items()}


def _scaled(x: Float[Array, "... features"], scale: Any) -> Float[Array, "... features"]:
    """On two axes, as in a norm, for the gradient's sake."""
    return x if scale is None else (x.reshape(-1, len(scale)) * scale).astype(x.dtype).reshape(x.shape)
