"""Optimizers: Adafactor as T5X runs it, and any of Optax's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import optax

from t0x.errors import T0xError, first_line
from t0x.models.module import Params


@runtime_checkable
class Optimizer(Protocol):
    """Its state is any tree of arrays. A part of that is sharded like a weight if its path ends in the weight's."""

    def init(self, params: Params) -> Any: ...

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]: ...


@dataclass(frozen=True)
class Adafactor:
    """The default optimizer, with T5X's defaults: no momentum, and updates clipped and scaled by each weight's size."""

    decay_rate: float = 0.8
    multiply_by_parameter_scale: bool = True
    clipping_threshold: float | None = 1.0
    global_norm_clip_threshold: float | None = None

    def __post_init__(self) -> None:
        for name, most in {"decay_rate": 1, "clipping_threshold": None, "global_norm_clip_threshold": None}.items():
            value = getattr(self, name)
            if (most or value is not None) and not (isinstance(value, int | float) and 0 < value <= (most or value)):
                raise T0xError(f"Adafactor's {name} must be above 0{' and at most 1' * bool(most)}, not {value!r}.")

    def init(self, params: Params) -> dict[str, Any]:
        """`count`, and the second moments `v_row`, `v_col` and `v`, as a T5X checkpoint has them."""
        return dict(self._transformation().init(params)[0]._asdict())

    def update(self, params: Params, state: Any, gradients: Params, learning_rate: Any) -> tuple[Params, Any]:
        if self.global_norm_clip_threshold:
            clip = optax.clip_by_global_norm(self.global_norm_clip_threshold)
            gradients, _ = clip.update(gradients, optax.EmptyState())
        transformation = self._transformation()
        _, *stateless = transformation.init(params)
        updates, (factored, *_) = transformation.update(gradients, (optax.FactoredState(**state), *stateless), params)
        return optax.tree.add_scale(params, learning_rate, updates), factored._asdict()

    def _transformation(self) -> Any:
        return optax.adafactor(
            decay_rate=self.decay_rate,
            multiply_by_parameter_scale=self.multiply_by_parameter_scale,
            clipping_threshold=self.clipping_threshold,
        )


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
