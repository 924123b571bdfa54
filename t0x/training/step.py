"""One training step: the gradient summed over microbatches, and the update."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from t0x.checkpoints.optimizer_state import restored_state
from t0x.models.dropout import Dropout
from t0x.models.model import Model
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.models.weights import constrain_weights, joined, unstacked
from t0x.ops.matmul import cast_kernels
from t0x.runtime.programs import Programs
from t0x.training.microbatch import Microbatch
from t0x.training.objective import CrossEntropy, Figures, Objective
from t0x.training.optimizer import Optimizer, as_optimizer
from t0x.training.settings import TrainSettings
from t0x.training.strategy import choose_strategy
from t0x.training.trainable import for_step, split_trainable


class TrainState(NamedTuple):
    params: Params  # Those that train.
    optimizer: Any


class StepFigures(NamedTuple):
    means: dict[str, float]  # The objective's, with `loss` among them.
    gradient_norm: float
    has_finite_weights: bool  # After the update, for which the loss does not vouch.


class Static:
    """A user's object as a static argument of `jit`. Only a frozen dataclass is trusted to equal an earlier one."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, object()
        # A subclass that is not itself a dataclass would be compared without the attributes that it adds.
        is_record = "__dataclass_params__" in vars(type(value))
        if is_record and all(isinstance(part, Hashable) for part in (value, *vars(value).values())):
            self._key = value

    def __hash__(self) -> int:
        return hash(type(self._key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


class GradientRecipe(NamedTuple):
    network: Network
    objective: Static
    dropout_rate: float


class UpdateRecipe(NamedTuple):
    network: Network
    optimizer: Static


def make_recipes(network: Network, settings: TrainSettings) -> tuple[GradientRecipe, UpdateRecipe]:
    """All that a step's programs depend on, besides shapes."""
    return (
        GradientRecipe(network, Static(settings.objective_used), settings.dropout_rate),
        UpdateRecipe(network, Static(as_optimizer(settings.optimizer))),
    )


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def add_gradient(
    recipe: GradientRecipe,
    total: Params,
    trainable: Params,
    frozen: Params,
    batch: Microbatch,
    seed: Array,
    step: Array,
) -> tuple[Params, tuple[Array, Figures]]:
    network, rate = recipe.network, recipe.dropout_rate
    objective: Objective = recipe.objective.value

    def loss(trainable: Params) -> tuple[Array, Figures]:
        dropout = Dropout.for_step(rate, seed, step, batch.row_numbers) if rate else None
        found = objective(network, joined(trainable, frozen), batch, dropout)
        return found if isinstance(found, tuple) else (found, {})

    # Widened so that the gradient is in float32. The matmuls narrow them again, and XLA drops both conversions.
    figures, gradients = jax.value_and_grad(loss, has_aux=True)(optax.tree.cast(trainable, jnp.float32))
    return constrain_weights(network, optax.tree.add(total, gradients)), figures


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    recipe: UpdateRecipe, state: TrainState, sums: list[Params], learning_rate: Array
) -> tuple[TrainState, Array, Array]:
    """Also returns the gradient's norm, and whether the new weights are finite."""
    optimizer: Optimizer = recipe.optimizer.value
    # The optimizer sees each layer's weights apart, or scanning would change what it factors, scales and clips.
    gradients = unstacked(functools.reduce(optax.tree.add, sums))
    state = TrainState(*optimizer.update(state.params, state.optimizer, gradients, learning_rate))
    is_finite = jnp.isfinite(sum(jnp.sum(weight * 0) for weight in jax.tree.leaves(state.params)))
    return constrain_weights(recipe.network, state), optax.tree.norm(gradients), is_finite


_for_step = jax.jit(for_step, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _zeros(network: Network, params: Params) -> Params:
    """In new arrays. On a GPU, XLA gives wrong results where one value fills several donated ones."""
    return constrain_weights(network, optax.tree.zeros_like(params, jnp.float32))


@functools.partial(jax.jit, static_argnums=0)
def _start(recipe: UpdateRecipe, params: Params, state: Any) -> Any:
    state = recipe.optimizer.value.init(params) if state is None else state
    return constrain_weights(recipe.network, jax.tree.map(jnp.array, state))  # Copied, as it may hold the weights.


def _figures(objective: Objective, by_microbatch: list[Any], norm: Array, is_finite: Array) -> StepFigures:
    losses, figures = zip(*jax.device_get(by_microbatch), strict=True)
    sums = {name: [*map(math.fsum, zip(*(own[name] for own in figures), strict=True))] for name in figures[0]}
    means = {name: total / count for name, (total, count) in sums.items() if count}
    if type(objective) is not CrossEntropy:  # Its `loss` may leave out a term that it adds.
        means["objective"] = math.fsum(losses)
    return StepFigures({"loss": math.fsum(losses)} | means, float(norm), bool(is_finite))


class Trainer:
    """Holds the state of a run, and advances it. Each step consumes the arrays of the state before."""

    def __init__(self, model: Model, settings: TrainSettings) -> None:
        compute, _, self._threads = choose_strategy(model, settings)
        self._network, self._seed, self._programs = model.network(compute), np.uint32(settings.random_seed), Programs()
        self._gradient, self._update = make_recipes(self._network, settings)
        trainable, frozen = split_trainable(model.params, settings)
        self._frozen = _for_step(self._network, frozen) if compute.scan_layers else cast_kernels(frozen, compute.dtype)
        self._exact_frozen = None if model.adapter else frozen  # An adapter's base is never saved.
        state = restored_state(model.optimizer_state, jax.eval_shape(self._update.optimizer.value.init, trainable))
        self.has_restored_optimizer = state is not None
        self.state = TrainState(trainable, _start(self._update, trainable, state))
        self._shapes: set[tuple[Any, ...]] = set()

    @property
    def params(self) -> Params:
        """All the weights."""
        return joined(self.state.params, unstacked(self._frozen) if self._exact_frozen is None else self._exact_frozen)

    def compile(self, microbatches: Sequence[Microbatch]) -> None:
        """Prepares for any shape that is new."""
        by_shape = {tuple(x.shape for x in jax.tree.leaves(batch)): batch for batch in microbatches}
        new = [batch for shape, batch in by_shape.items() if shape not in self._shapes]
        if not new:
            return
        zeros = self._programs.call(_zeros, self._network, params := self._for_step())
        with self._programs.compiling() as pool:
            prepare = functools.partial(self._programs.prepare, pool)
            prepare(update, self._update, self.state, [zeros] * self._threads, np.float32(0))
            for batch in map(self._network.compute.layout.place_own_rows, new):
                prepare(add_gradient, self._gradient, zeros, params, self._frozen, batch, self._seed, np.uint32(0))
        self._shapes |= by_shape.keys()

    def step(self, microbatches: Sequence[Microbatch], number: int, learning_rate: float) -> StepFigures:
        return self.start(microbatches, number, learning_rate)()

    def start(self, microbatches: Sequence[Microbatch], number: int, learning_rate: float) -> Callable[[], StepFigures]:
        """Queues the step on the devices. The result waits for it, and gives its figures."""
        totals, by_thread = zip(*self._gradients(microbatches, np.uint32(number)), strict=True)
        self.state, norm, is_finite = self._programs.call(
            update, self._update, self.state, list(totals), np.float32(learning_rate)
        )
        by_microbatch = [one for own in by_thread for one in own]
        return functools.partial(_figures, self._gradient.objective.value, by_microbatch, norm, is_finite)

    def _gradients(self, microbatches: Sequence[Microbatch], step: np.uint32) -> list[tuple[Params, list[Any]]]:
        params, call = self._for_step(), self._programs.call

        def run_thread(first: int) -> tuple[Params, list[Any]]:
            total, figures = call(_zeros, self._network, params), []
            for batch in map(self._network.compute.layout.place_own_rows, microbatches[first :: self._threads]):
                total, own = call(add_gradient, self._gradient, total, params, self._frozen, batch, self._seed, step)
                figures.append(jax.block_until_ready(own) if self._threads > 1 else own)  # A GPU's queue is kept full.
            return total, figures

        with ThreadPoolExecutor() as pool:
            return list(pool.map(run_thread, range(self._threads)))

    def _for_step(self) -> Params:
        """Once for all the microbatches of a step."""
        compute, params = self._network.compute, self.state.params
        is_ready = compute.dtype == "float32" and not compute.scan_layers
        return params if is_ready else self._programs.call(_for_step, self._network, params)
