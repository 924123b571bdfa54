"""Optimizers: Adafactor as T5X runs it, and any of Optax's."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from t0x.errors import T0xError, first_line
from t0x.models.adapters import ADAPTER_WEIGHTS
from t0x.models.adapting import is_adapters
from t0x.models.module import Params
from t0x.models.weights import path_of


@runtime_checkable
class Optimizer(Protocol):
    """Its state is any tree of arrays. A part of that is sharded like a weight if its path ends in the weight's."""

    def init(self, params: Params) -> Any: ...

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]: ...


_ABOVE_ZERO = ("clipping_threshold", "global_norm_clip_threshold", "max_parameter_scale")
_FROM_ZERO = ("min_dim_size_to_factor", "epsilon1", "epsilon2")


@dataclass(frozen=True)
class Adafactor:
    """The default optimizer, with T5X's options and defaults: no momentum, and updates scaled by each weight's size.

    The second moments decay by `1 - (count + 1 - step_offset) ** -decay_rate`, where the count goes on from a
    checkpoint's. `epsilon1` is added to squared gradients, and `epsilon2` is the least size that a weight counts as.
    `beta1` adds momentum. `weight_decay_rate` is the share of a weight that each step takes off, whatever the
    learning rate, unless `weight_decay_rate_lr_exponent` multiplies it by that power of the rate.
    """

    decay_rate: float = 0.8
    multiply_by_parameter_scale: bool = True
    clipping_threshold: float | None = 1.0
    global_norm_clip_threshold: float | None = None
    step_offset: int = 0
    factored: bool = True
    min_dim_size_to_factor: int = 128
    epsilon1: float = 1e-30
    epsilon2: float = 1e-3
    max_parameter_scale: float | None = None
    beta1: float | None = None
    weight_decay_rate: float | None = None
    weight_decay_rate_lr_exponent: float | None = None

    def __post_init__(self) -> None:
        def require(name: str, what: str, holds: Callable[[float], bool], may_be_none: bool = False) -> None:
            value = getattr(self, name)
            if not (holds(value) if isinstance(value, int | float) else may_be_none and value is None):
                raise T0xError(f"Adafactor's {name} must be {what}, not {value!r}.")

        require("decay_rate", "above 0 and at most 1", lambda value: 0 < value <= 1)
        require("step_offset", "a number", math.isfinite)
        require("weight_decay_rate_lr_exponent", "a number", math.isfinite, may_be_none=True)
        for name in _ABOVE_ZERO:
            require(name, "above 0", lambda value: value > 0, may_be_none=True)
        for name in _FROM_ZERO:
            require(name, "at least 0", lambda value: value >= 0)
        for name in ("beta1", "weight_decay_rate"):
            require(name, "from 0 to 1", lambda value: 0 <= value <= 1, may_be_none=True)
        for name in ("factored", "multiply_by_parameter_scale"):
            require(name, "True or False", lambda value: value in (0, 1))

    def init(self, params: Params) -> dict[str, Any]:
        """`count`, the second moments `v_row`, `v_col` and `v`, and any momentum `m`, as a T5X checkpoint has them."""
        momentum = {} if self.beta1 is None else {"m": optax.tree.zeros_like(params)}
        return dict(self._factored_rms().init(params)._asdict()) | momentum

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]:
        if self.global_norm_clip_threshold:
            clip = optax.clip_by_global_norm(self.global_norm_clip_threshold)
            gradients, _ = clip.update(gradients, optax.EmptyState())
        moments = optax.FactoredState(*(state[name] for name in optax.FactoredState._fields))
        updates, moments = self._factored_rms().update(gradients, moments, params)
        if self.clipping_threshold:
            updates, _ = optax.clip_by_block_rms(self.clipping_threshold).update(updates, optax.EmptyState())
        if self.multiply_by_parameter_scale:
            updates = jax.tree.map_with_path(lambda keys, x, own: x * self._scale(keys, own), updates, params)
        if self.weight_decay_rate_lr_exponent:
            decay = (self.weight_decay_rate or 1.0) * learning_rate**self.weight_decay_rate_lr_exponent
            params = optax.tree.scale(1 - decay, params)
        elif self.weight_decay_rate:
            params = optax.tree.scale(1 - self.weight_decay_rate, params)
        if self.beta1 is None:
            return optax.tree.add_scale(params, learning_rate, optax.tree.scale(-1, updates)), moments._asdict()
        momentum = optax.tree.update_moment(optax.tree.scale(learning_rate, updates), state["m"], self.beta1, 1)
        return optax.tree.sub(params, momentum), moments._asdict() | {"m": momentum}

    def _scale(self, keys: Any, weight: Array) -> Array:
        # An adapter's weights may start at zero, and steps in proportion to that would never leave it.
        scale = jnp.maximum(jnp.sqrt(jnp.mean(weight**2)), 1.0 if is_adapters(path_of(keys)) else self.epsilon2)
        return scale if self.max_parameter_scale is None else jnp.minimum(scale, self.max_parameter_scale)

    def _factored_rms(self) -> Any:
        return optax.scale_by_factored_rms(
            self.factored, self.decay_rate, self.step_offset, self.min_dim_size_to_factor, self.epsilon1
        )


def is_by_weight(optimizer: Optimizer) -> bool:
    """Whether it is known to update each weight without regard to the others."""
    return type(optimizer) is Adafactor and not optimizer.global_norm_clip_threshold


def by_weight(params: Params, state: Any, gradients: Params) -> Iterator[tuple[Params, Any, Params]]:
    """Adafactor's arguments for each weight alone, with no name, so that weights of one shape look alike to JAX."""
    moments = {name: jax.tree.leaves(own) for name, own in state.items() if name != "count"}
    count = np.array(state["count"])  # Each call consumes its state, so they cannot share an array on the device.
    for number, ((keys, weight), gradient) in enumerate(
        zip(jax.tree.leaves_with_path(params), jax.tree.leaves(gradients), strict=True)
    ):
        own = {name: _alone(keys, leaves[number]) for name, leaves in moments.items()}
        yield _alone(keys, weight), own | {"count": count}, _alone(keys, gradient)


def _alone(keys: Any, array: Array) -> Params:
    """Under a path that only tells whether it is an adapter's."""
    return {"layer": {ADAPTER_WEIGHTS: {"weight": array}}} if is_adapters(path_of(keys)) else {"weight": array}


def from_weights(params: Params, updated: Sequence[tuple[Params, Any]]) -> tuple[Params, Any]:
    """The results for each weight, as trees like `params`."""
    weights, states = zip(*updated, strict=True)

    def tree(parts: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(params), jax.tree.leaves(parts))

    moments = {name: tree([state[name] for state in states]) for name in states[0] if name != "count"}
    return tree(weights), moments | {"count": states[0]["count"]}


@dataclass(frozen=True)
class OptaxChain:
    """Optax's transformations in turn. Each is ready, or is a factory that is given the step's `learning_rate`."""

    parts: tuple[optax.GradientTransformation | Callable[..., optax.GradientTransformation], ...]

    @property
    def takes_learning_rate(self) -> bool:
        return any(map(_takes_learning_rate, self.parts))

    def init(self, params: Params) -> Any:
        return self.chained(1.0).init(params)

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]:
        updates, state = self.chained(learning_rate).update(gradients, state, params)
        return optax.apply_updates(params, updates), state  # type: ignore[return-value]

    def chained(self, learning_rate: Any) -> optax.GradientTransformation:
        made = [
            part(learning_rate=learning_rate) if _takes_learning_rate(part) else part() if callable(part) else part
            for part in self.parts
        ]
        for part in (part for part in made if not isinstance(part, optax.GradientTransformation)):
            raise TypeError(f"{type(part).__name__} is not an Optax transformation")
        return optax.chain(*made)


def _takes_learning_rate(part: Any) -> bool:
    return callable(part) and "learning_rate" in inspect.signature(part).parameters


def as_optimizer(given: Any) -> Optimizer:
    """From what OPTIMIZER holds."""
    given = given() if inspect.isclass(given) and issubclass(given, Optimizer) else given
    if isinstance(given, Optimizer) and not isinstance(given, optax.GradientTransformation):
        return given
    chain = OptaxChain(tuple(given) if type(given) in (list, tuple) else (given,))
    for part in chain.parts:
        if "learning_rate" in getattr(part, "keywords", {}):
            raise T0xError("t0x gives the optimizer its learning_rate. Set LEARNING_RATE, and remove that binding.")
    try:
        chain.chained(1.0)
    except (TypeError, ValueError) as error:
        raise T0xError(
            f"OPTIMIZER cannot be made: {first_line(error)}. It takes an Optax factory such as @optax.adamw, a list "
            "to chain, or @t0x.Adafactor()."
        ) from error
    return chain
