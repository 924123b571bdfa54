"""One training step: the gradient summed over microbatches, and the update."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from t0x.models.model import Config, Model, Network, network_for
from t0x.models.stages import Params
from t0x.ops.compute import Compute
from t0x.ops.matmul import round_kernels
from t0x.runtime.programs import Programs
from t0x.training.objective import LossSums, objective
from t0x.training.optimizer import Adafactor, OptimizerState
from t0x.training.pipeline.batches import Microbatch
from t0x.training.settings import TrainSettings
from t0x.training.strategy import choose_strategy


class TrainState(NamedTuple):
    params: Params
    optimizer: OptimizerState


class StepFigures(NamedTuple):
    loss: float  # Summed over target tokens, as is the next.
    unlikelihood: float
    gradient_norm: float
    has_finite_weights: bool  # After the update, for which the loss does not vouch.


class Recipe(NamedTuple):
    """All that a step's programs depend on, besides shapes."""

    network: Network
    optimizer: Adafactor
    dropout_rate: float
    z_loss: float


def make_recipe(config: Config, compute: Compute, settings: TrainSettings) -> Recipe:
    return Recipe(network_for(config, compute), settings.optimizer, settings.dropout_rate, settings.z_loss)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def add_gradient(
    recipe: Recipe, total: Params, params: Params, batch: Microbatch, seed: Array, step: Array
) -> tuple[Params, LossSums]:
    key = jax.random.fold_in(jax.random.key(seed), step)
    # Widened so that the gradient is in float32. The products narrow them again, and XLA drops both conversions.
    gradients, sums = jax.grad(objective, has_aux=True)(
        optax.tree.cast(params, jnp.float32), recipe.network, batch, key, recipe.dropout_rate, recipe.z_loss
    )
    return recipe.network.compute.layout.constrain_weights(optax.tree.add(total, gradients)), sums


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    recipe: Recipe, state: TrainState, sums: list[Params], learning_rate: Array
) -> tuple[TrainState, Array, Array]:
    """Also returns the gradient's norm, and whether the new weights are finite."""
    gradients = functools.reduce(optax.tree.add, sums)
    state = TrainState(*recipe.optimizer.update(state.params, state.optimizer, gradients, learning_rate))
    is_finite = jnp.isfinite(sum(jnp.sum(weight * 0) for weight in jax.tree.leaves(state.params)))
    return recipe.network.compute.layout.constrain_weights(state), optax.tree.norm(gradients), is_finite


@functools.partial(jax.jit, static_argnums=0)
def _rounded(recipe: Recipe, params: Params) -> Params:
    compute = recipe.network.compute
    return compute.layout.constrain_weights(round_kernels(params, compute.dtype))


@functools.partial(jax.jit, static_argnums=0)
def _zeros(recipe: Recipe, params: Params) -> Params:
    """In new arrays. On a GPU, XLA gives wrong results where one value fills several donated ones."""
    return recipe.network.compute.layout.constrain_weights(optax.tree.zeros_like(params))


@functools.partial(jax.jit, static_argnums=0)
def _start(recipe: Recipe, params: Params, optimizer: OptimizerState | None) -> OptimizerState:
    return recipe.network.compute.layout.constrain_weights(optimizer or recipe.optimizer.init(params))


class Trainer:
    """Holds the state of a run, and advances it. Each step consumes the arrays of the state before."""

    def __init__(self, model: Model, settings: TrainSettings) -> None:
        self._layout, self._seed = model.layout, np.uint32(settings.random_seed)
        compute, _, self._lanes = choose_strategy(model.config, model.layout, settings)
        self._recipe, self._programs = make_recipe(model.config, compute, settings), Programs()
        self.state = TrainState(model.params, _start(self._recipe, model.params, model.optimizer_state))
        self._shapes: set[tuple[Any, ...]] = set()

    def compile(self, microbatches: Sequence[Microbatch]) -> None:
        """Prepares for any shape that is new."""
        by_shape = {tuple(x.shape for x in jax.tree.leaves(batch)): batch for batch in microbatches}
        new = [batch for shape, batch in by_shape.items() if shape not in self._shapes]
        if not new:
            return
        params, zeros = self._rounded(), self._programs.call(_zeros, self._recipe, self.state.params)
        with self._programs.compiling() as pool:
            self._programs.prepare(pool, update, self._recipe, self.state, [zeros] * self._lanes, np.float32(0))
            for batch in map(self._layout.place_own_rows, new):
                self._programs.prepare(pool, add_gradient, self._recipe, zeros, params, batch, self._seed, np.uint32(0))
        self._shapes |= by_shape.keys()

    def step(self, microbatches: Sequence[Microbatch], number: int, learning_rate: float) -> StepFigures:
        totals, losses = zip(*self._gradients(microbatches, np.uint32(number)), strict=True)
        self.state, norm, is_finite = self._programs.call(
            update, self._recipe, self.state, list(totals), np.float32(learning_rate)
        )
        sums = jax.device_get([own for lane in losses for own in lane])
        loss, unlikelihood = (math.fsum(column) for column in zip(*sums, strict=True))
        return StepFigures(loss, unlikelihood, float(norm), bool(is_finite))

    def _gradients(self, microbatches: Sequence[Microbatch], step: np.uint32) -> list[tuple[Params, list[LossSums]]]:
        params = self._rounded()

        def run_lane(lane: int) -> tuple[Params, list[LossSums]]:
            total, sums = self._programs.call(_zeros, self._recipe, self.state.params), []
            for batch in map(self._layout.place_own_rows, microbatches[lane :: self._lanes]):
                total, own = self._programs.call(add_gradient, self._recipe, total, params, batch, self._seed, step)
                sums.append(jax.block_until_ready(own) if self._lanes > 1 else own)  # A GPU's queue is kept full.
            return total, sums

        with ThreadPoolExecutor() as pool:
            return list(pool.map(run_lane, range(self._lanes)))

    def _rounded(self) -> Params:
        """Once for all the microbatches of a step."""
        is_exact = self._recipe.network.compute.dtype == "float32"
        return self.state.params if is_exact else self._programs.call(_rounded, self._recipe, self.state.params)
