"""One training step: the gradient summed over microbatches, and the update."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from t0x.checkpoints.optimizer_state import restored_state
from t0x.errors import T0xError
from t0x.models.dropout import Dropout
from t0x.models.model import Model
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.models.weights import constrain_weights, joined, unstacked
from t0x.ops.matmul import cast_kernels
from t0x.runtime.allocator import release_freed_memory
from t0x.runtime.programs import Programs
from t0x.runtime.staged_gradient import gradient_in_stages
from t0x.training.microbatch import Microbatch
from t0x.training.objective import CrossEntropy, Figures, Objective
from t0x.training.optimizer import Optimizer, by_weight, from_weights, is_by_weight
from t0x.training.recipes import GradientRecipe, UpdateRecipe, make_recipes
from t0x.training.settings import TrainSettings
from t0x.training.strategy import choose_strategy, runs_in_stages
from t0x.training.trainable import for_step, split_trainable


class TrainState(NamedTuple):
    params: Params  # Those that train.
    optimizer: Any


class StepFigures(NamedTuple):
    means: dict[str, float]  # The objective's, with `loss` among them.
    gradient_norm: float
    has_finite_weights: bool  # After the update, for which the loss does not vouch.


def microbatch_loss(
    recipe: GradientRecipe, trainable: Params, frozen: Params, batch: Microbatch, seed: Array, step: Array
) -> tuple[Array, Figures]:
    rate = recipe.dropout_rate
    dropout = Dropout.for_step(rate, seed, step, batch.row_numbers) if rate else None
    found = recipe.objective.value(recipe.network, joined(trainable, frozen), batch, dropout)
    loss, figures = found if isinstance(found, tuple) else (found, {})
    if jnp.ndim(loss):
        raise T0xError(f"OBJECTIVE must give one number, not an array of shape {jnp.shape(loss)}. Sum it.")
    return jnp.asarray(loss, jnp.float32), figures


def _is_worth_keeping(primitive: Any, *_: Any, **__: Any) -> bool:
    """Matmuls, sums, and what is marked with `checkpoint_name`. The rest is soon computed again from those."""
    return primitive.name in ("dot_general", "reduce_max", "reduce_sum", "name")


_IN_STAGES = {  # By whether to rematerialize.
    False: gradient_in_stages(microbatch_loss, _is_worth_keeping),
    True: gradient_in_stages(microbatch_loss, jax.checkpoint_policies.nothing_saveable),
}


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
    """In one program, for accelerators."""
    differentiate = jax.value_and_grad(microbatch_loss, argnums=1, has_aux=True)
    # Widened so that the gradient is in float32. The matmuls narrow them again, and XLA drops both conversions.
    figures, gradients = differentiate(recipe, optax.tree.cast(trainable, jnp.float32), frozen, batch, seed, step)
    return constrain_weights(recipe.network, optax.tree.add(total, gradients)), figures


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    recipe: UpdateRecipe, state: TrainState, total: Params, learning_rate: Array
) -> tuple[TrainState, Array, Array]:
    """Also returns the gradient's norm, and whether the new weights are finite."""
    optimizer: Optimizer = recipe.optimizer.value
    # The optimizer sees each layer's weights apart, or scanning would change what it factors, scales and clips.
    gradients = unstacked(total)
    state = TrainState(*optimizer.update(state.params, state.optimizer, gradients, learning_rate))
    is_finite = jnp.isfinite(sum(jnp.sum(weight * 0) for weight in jax.tree.leaves(state.params)))
    # With the signs, XLA cannot share these squares with the optimizer's, for which it would store them all.
    norm = jnp.sqrt(0 - sum(jnp.sum(x * -x) for x in jax.tree.leaves(gradients)))
    return constrain_weights(recipe.network, state), norm, is_finite


_for_step = jax.jit(for_step, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _zeros(network: Network, params: Params) -> Params:
    """In new arrays. On a GPU, XLA gives wrong results where one value fills several donated ones."""
    return constrain_weights(network, optax.tree.zeros_like(params, jnp.float32))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1, keep_unused=True)
def _cleared(_: None, array: Array) -> Array:
    return jnp.zeros_like(array)


@functools.partial(jax.jit, static_argnums=0)
def _start(recipe: UpdateRecipe, params: Params, state: Any) -> Any:
    state = recipe.optimizer.value.init(params) if state is None else state
    return constrain_weights(recipe.network, jax.tree.map(jnp.array, state))  # Copied, as it may hold the weights.


def _figures(
    objective: Objective, by_microbatch: list[Any], norms: Sequence[Array], are_finite: Sequence[Array]
) -> StepFigures:
    losses, figures = zip(*jax.device_get(by_microbatch), strict=True)
    sums = {name: [*map(math.fsum, zip(*(own[name] for own in figures), strict=True))] for name in figures[0]}
    means = {name: total / count for name, (total, count) in sums.items() if count}
    if type(objective) is not CrossEntropy:  # Its `loss` may leave out a term that it adds.
        means["objective"] = math.fsum(losses)
    return StepFigures({"loss": math.fsum(losses)} | means, math.hypot(*map(float, norms)), all(are_finite))


class Trainer:
    """Holds the state of a run, and advances it. Each step consumes the arrays of the state before."""

    def __init__(self, model: Model, settings: TrainSettings) -> None:
        compute, _, self._threads = choose_strategy(model, settings)
        self._in_stages = _IN_STAGES[compute.rematerialize] if runs_in_stages(compute) else None
        if self._in_stages:  # It rematerializes by itself, and has to see the layers.
            compute = dataclasses.replace(compute, rematerialize=False)
        self._network, self._seed, self._programs = model.network(compute), np.uint32(settings.random_seed), Programs()
        self._gradient, self._update = make_recipes(self._network, settings)
        trainable, frozen = split_trainable(model.params, settings)
        self._frozen = _for_step(self._network, frozen) if compute.scan_layers else cast_kernels(frozen, compute.dtype)
        self._exact_frozen = None if model.adapter else frozen  # An adapter's base is never saved.
        state = restored_state(model.optimizer_state, jax.eval_shape(self._update.optimizer.value.init, trainable))
        self.has_restored_optimizer = state is not None
        self.state = TrainState(trainable, _start(self._update, trainable, state))
        self._by_weight = runs_in_stages(compute) and is_by_weight(self._update.optimizer.value)
        self._spent: Params | None = None  # The last step's gradient. Freeing it every step would fragment the heap.
        self._shapes: set[tuple[Any, ...]] = set()

    @property
    def params(self) -> Params:
        """All the weights."""
        return joined(self.state.params, unstacked(self._frozen) if self._exact_frozen is None else self._exact_frozen)

    def make_room(self) -> None:
        """Frees what is only kept to speed up the next step, for saving or evaluating."""
        self._spent = None

    def compile(self, microbatches: Sequence[Microbatch]) -> None:
        """Prepares for any shape that is new."""
        by_shape = {tuple(x.shape for x in jax.tree.leaves(batch)): batch for batch in microbatches}
        new = [batch for shape, batch in by_shape.items() if shape not in self._shapes]
        if not new:
            return
        params = self._for_step()
        with self._programs.compiling() as pool:
            prepare = functools.partial(self._programs.prepare, pool)
            # On a mesh, a program is compiled for its arguments' sharding, which shapes alone do not give.
            zeros = (prepare if self._in_stages else self._programs.call)(_zeros, self._network, params)
            for state, total in self._parts(zeros):
                prepare(update, self._update, state, total, np.float32(0))
            for batch in map(self._network.compute.layout.place_own_rows, new):
                arguments = params, self._frozen, batch, self._seed, np.uint32(0)
                if self._in_stages:
                    self._in_stages(prepare, self._gradient, *arguments, zeros)
                else:
                    prepare(add_gradient, self._gradient, zeros, *arguments)
        self._shapes |= by_shape.keys()
        release_freed_memory()

    def step(self, microbatches: Sequence[Microbatch], number: int, learning_rate: float) -> StepFigures:
        return self.start(microbatches, number, learning_rate)()

    def start(self, microbatches: Sequence[Microbatch], number: int, learning_rate: float) -> Callable[[], StepFigures]:
        """Queues the step on the devices. The result waits for it, and gives its figures."""
        total, by_microbatch = self._gradients(microbatches, np.uint32(number))
        parts = [(*part, np.float32(learning_rate)) for part in self._parts(total)]
        run = functools.partial(self._programs.call, update, self._update)
        if self._by_weight:  # One weight's update is too small to keep two cores busy.
            with ThreadPoolExecutor(2) as pool:
                results = list(pool.map(lambda part: jax.block_until_ready(run(*part)), parts))
        else:
            results = [run(*parts[0])]
        self._spent = total if self._in_stages else None
        states, norms, are_finite = zip(*results, strict=True)
        self.state = TrainState(*from_weights(self.state.params, states)) if self._by_weight else states[0]
        return functools.partial(_figures, self._gradient.objective.value, by_microbatch, norms, are_finite)

    def _parts(self, total: Params) -> list[tuple[TrainState, Params]]:
        """What each call of `update` is given. Weights of one shape share a program if they are updated apart."""
        if not self._by_weight:
            return [(self.state, total)]
        return [(TrainState(weight, state), own) for weight, state, own in by_weight(*self.state, total)]

    def _gradients(self, microbatches: Sequence[Microbatch], step: np.uint32) -> tuple[Params, list[Any]]:
        params, call = self._for_step(), self._programs.call
        spent, self._spent, figures = self._spent, None, []
        total = jax.tree.map(functools.partial(call, _cleared, None), spent) or call(_zeros, self._network, params)
        batches = map(self._network.compute.layout.place_own_rows, microbatches)
        each = ((params, self._frozen, batch, self._seed, step) for batch in batches)
        if self._in_stages:
            return self._in_stages.over(call, self._gradient, list(each), total, self._threads)
        for arguments in each:
            total, own = call(add_gradient, self._gradient, total, *arguments)
            figures.append(own)
        return total, figures

    def _for_step(self) -> Params:
        """Once for all the microbatches of a step."""
        compute, params = self._network.compute, self.state.params
        is_ready = compute.dtype == "float32" and not compute.scan_layers
        return params if is_ready else self._programs.call(_for_step, self._network, params)
