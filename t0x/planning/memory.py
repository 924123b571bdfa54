"""A training step's memory on each device, from compiling it for simulated ones."""

import dataclasses
import math
import os
import pickle
import subprocess
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from t0x.errors import T0xError
from t0x.models.model import Config, weight_shapes
from t0x.ops.matmul import round_kernels
from t0x.runtime.hardware import Chip
from t0x.runtime.mesh import make_layout
from t0x.runtime.programs import compiled
from t0x.training.pipeline.batches import empty_microbatch
from t0x.training.pipeline.loader import row_shape
from t0x.training.settings import TrainSettings
from t0x.training.step import TrainState, add_gradient, make_recipe, update
from t0x.training.strategy import choose_strategy


class Memory(NamedTuple):
    """Sizes are in bytes on one device."""

    mesh: dict[str, int]
    microbatch_size: int
    weights: int  # The sum of gradients takes as much again.
    optimizer: int
    peak: int
    to_evaluate: int  # The weights as `t0x eval` holds them.
    largest_unsplit: tuple[str, int]  # The largest weight that every device has whole.
    compile_seconds: float


def measure_memory(config: Config, settings: TrainSettings, chip: Chip, devices: int) -> Memory:
    """In another process, since the number of simulated devices is fixed when JAX starts."""
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((config, settings, chip)),
        capture_output=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": ""},
    )
    if done.returncode:
        raise T0xError(f"The step could not be compiled: {done.stderr.decode().strip().splitlines()[-1:]}")
    if isinstance(answer := pickle.loads(done.stdout), T0xError):
        raise answer
    return Memory(*answer)


def _compile(config: Config, settings: TrainSettings, chip: Chip) -> Memory:
    layout = make_layout(settings.mesh, settings.logical_axis_rules, target=chip.platform)
    layout = dataclasses.replace(layout, target_bytes=chip.usable_bytes)
    assert layout.mesh
    compute, rows, _ = choose_strategy(config, layout, settings)
    recipe = make_recipe(config, compute, settings)

    def abstract(tree: Any, shardings: Any) -> Any:
        return jax.tree.map(lambda x, split: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split), tree, shardings)

    state = TrainState(weight_shapes(config), jax.eval_shape(settings.optimizer.init, weight_shapes(config)))
    state = abstract(state, layout.weight_shardings(state))
    batch = empty_microbatch(rows, row_shape(config, settings), settings.task_feature_lengths.targets)
    batch = abstract(batch, jax.tree.map(lambda x: layout.sharding(x.shape, ["batch"]), batch))
    started = time.perf_counter()
    rounded = jax.eval_shape(lambda params: round_kernels(params, compute.dtype), state.params)
    rounded = abstract(rounded, layout.weight_shardings(rounded))
    gradient = compiled(add_gradient.lower(recipe, state.params, rounded, batch, np.uint32(0), np.uint32(0)))
    updating = compiled(update.lower(recipe, state, [state.params], np.float32(0)))
    weights = traverse_util.flatten_dict(state.params, sep="/")
    unread = _bytes(state if compute.dtype == "bfloat16" else state.optimizer)  # By the gradient's program.
    whole = [(path, _bytes(x)) for path, x in weights.items() if x.sharding.is_fully_replicated]
    return Memory(
        mesh=dict(layout.mesh.shape),
        microbatch_size=rows,
        weights=_bytes(state.params),
        optimizer=_bytes(state.optimizer),
        peak=max(_peak(gradient) + unread, _peak(updating)),
        to_evaluate=_bytes(rounded),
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
