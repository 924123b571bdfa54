"""A training step's memory on each of some simulated devices."""

import dataclasses
import functools
import math
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
import optax

from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.models.weights import by_path, joined, weight_shardings
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.hardware import Chip
from t0x.runtime.mesh import make_layout
from t0x.runtime.programs import compiled
from t0x.training.pipeline.batches import empty_microbatch
from t0x.training.pipeline.loader import row_shape
from t0x.training.recipes import make_recipes
from t0x.training.settings import TrainSettings
from t0x.training.step import TrainState, add_gradient, update
from t0x.training.strategy import choose_strategy, step_bytes
from t0x.training.trainable import for_step, split_trainable


class Memory(NamedTuple):
    """Sizes are in bytes on one device."""

    mesh: dict[str, int]
    microbatch_size: int
    weights: int
    gradients: int
    optimizer: int
    peak: int
    largest_unsplit: tuple[str, int]  # The largest weight that every device has whole.
    compile_seconds: float


def measure_memory(model: Model, settings: TrainSettings, chip: Chip, devices: int) -> Memory:
    """In another process, since the number of simulated devices is fixed when JAX starts."""
    modules = {"PYTHONPATH": os.pathsep.join([*sys.path, os.getcwd()])}  # The settings may hold a user's objects.
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=cloudpickle.dumps((dataclasses.replace(model, vocabulary=None), settings, chip)),  # Lambdas too.
        capture_output=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": ""} | modules,
    )
    if done.returncode:
        raise T0xError(f"The step could not be compiled: {done.stderr.decode().strip().splitlines()[-1:]}")
    if isinstance(answer := pickle.loads(done.stdout), T0xError):
        raise answer
    return Memory(*answer)


def _compile(model: Model, settings: TrainSettings, chip: Chip) -> Memory:
    enable_compilation_cache()
    layout = make_layout(settings.mesh, settings.logical_axis_rules, target=chip.platform)
    layout = dataclasses.replace(layout, target_bytes=chip.usable_bytes)
    assert layout.mesh
    model = dataclasses.replace(model, layout=layout)
    compute, rows, _ = choose_strategy(model, settings)
    network = model.network(compute)
    gradient_recipe, update_recipe = make_recipes(network, settings)

    def placed(tree: Any, shardings: Any) -> Any:
        return jax.tree.map(lambda x, split: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split), tree, shardings)

    def weights_from(function: Callable[[Any], Any], tree: Any) -> Any:
        return placed(shapes := jax.eval_shape(function, tree), weight_shardings(network, shapes))

    trainable, frozen = split_trainable(weights_from(dict, model.shapes), settings)
    state = TrainState(trainable, weights_from(update_recipe.optimizer.value.init, trainable))
    read, read_frozen = (weights_from(functools.partial(for_step, network), own) for own in (trainable, frozen))
    total = weights_from(lambda tree: optax.tree.cast(tree, np.float32), read)
    batch = empty_microbatch(rows, row_shape(model, settings), settings, settings.task_feature_lengths.targets)
    batch = placed(batch, jax.tree.map(lambda x: layout.sharding(x.shape, ["batch"]), batch))
    is_copied = compute.dtype == "bfloat16" or compute.scan_layers  # Whether a step reads a copy of the weights.
    exact_frozen = _bytes(frozen) * (is_copied and not model.adapter)
    started, zero = time.perf_counter(), np.uint32(0)
    if chip.platform == "gpu":  # The CPU compiler would count a float32 copy of every kernel, which a GPU never makes.
        peak = step_bytes(model, compute, settings, rows)
    else:
        gradient = compiled(add_gradient.lower(gradient_recipe, total, read, read_frozen, batch, zero, zero))
        updating = compiled(update.lower(update_recipe, state, total, np.float32(0)))
        unread = _bytes(state if is_copied else state.optimizer)
        peak = exact_frozen + max(_peak(gradient) + unread, _peak(updating) + _bytes(read_frozen))
    all_weights = joined(trainable, frozen)
    whole = [(path, _bytes(x)) for path, x in by_path(all_weights).items() if x.sharding.is_fully_replicated]
    return Memory(
        mesh=dict(layout.mesh.shape),
        microbatch_size=rows,
        weights=_bytes(trainable) + _bytes(read_frozen) + exact_frozen,
        gradients=_bytes(total),
        optimizer=_bytes(state.optimizer),
        peak=peak,
        largest_unsplit=max(whole, key=lambda weight: weight[1]),
        compile_seconds=time.perf_counter() - started,
    )


def _bytes(tree: Any) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _peak(program: Any) -> int:
    used = program.memory_analysis()
    return int(
        used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes + used.temp_size_in_bytes
    )


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(pickle.dumps(tuple(_compile(*pickle.load(sys.stdin.buffer)))))
    except T0xError as error:
        sys.stdout.buffer.write(pickle.dumps(error))
