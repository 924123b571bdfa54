"""How a step is computed on the devices at hand, where the settings leave that open. Results differ by rounding."""

import os
from typing import Any, NamedTuple

import jax

from t0x.errors import T0xError
from t0x.models.model import Model
from t0x.models.weights import count_weights
from t0x.ops.compute import Compute
from t0x.ops.matmul import resolve_dtype
from t0x.training.optimizer import as_optimizer
from t0x.training.pipeline.batches import microbatch_size
from t0x.training.settings import TrainSettings
from t0x.training.trainable import can_scan, split_trainable

# Of a microbatch on one replica: the first that fits without rematerializing, or else with it from the middle on.
_TOKENS = {"cpu": [512], "gpu": [16_384, 8192, 4096], "tpu": [8192]}
_MOST_WEIGHTS_WITHOUT_REMATERIALIZING = 500_000_000  # Where the memory is not known.
_MOST_LAYERS_UNROLLED = 12
_SAFE_SHARE = 0.9  # Of a GPU's memory, since the estimate is rough.


class Strategy(NamedTuple):
    compute: Compute
    microbatch_size: int  # Rows over all replicas.
    threads: int  # Microbatches that run at once.


def choose_strategy(model: Model, settings: TrainSettings) -> Strategy:
    layout, dtype = model.layout, resolve_dtype(settings.dtype)
    attention = model.attention(dtype, settings.attention)
    if attention == "fused" and settings.objective_used.needs_choices and not model.family.has_encoder:
        if settings.attention:
            raise T0xError("Fused attention cannot give a decoder-only model several choices after one input.")
        attention = "plain"
    trainable, frozen = split_trainable(model.shapes, settings)
    held = _weight_bytes(model, dtype, settings) if layout.gpu_bytes else 0

    def fits(rows: int, rematerialize: bool = False) -> bool:
        if layout.gpu_bytes is None:
            return count_weights(model.shapes) <= _MOST_WEIGHTS_WITHOUT_REMATERIALIZING
        needed = held + _activation_bytes(model, Compute(dtype, layout, attention, rematerialize), settings, rows)
        return needed <= _SAFE_SHARE * layout.gpu_bytes

    sizes = [microbatch_size(settings, layout, tokens) for tokens in _TOKENS[layout.platform]]
    smaller = (rows for rows in sizes[len(sizes) // 2 :] if fits(rows, rematerialize=True))
    rows = next(filter(fits, sizes), None) or next(smaller, sizes[-1])
    rematerialize = not fits(rows) if settings.rematerialize is None else settings.rematerialize
    # XLA leaves a CPU's cores idle between small operations.
    threads = 2 if layout.platform == "cpu" and layout.mesh is None and settings.batch_size > rows else 1
    # Blockwise attention pays on long rows, if two threads leave no core idle.
    if not settings.attention and threads > 1 and (os.cpu_count() or 1) <= 4:
        lengths = settings.task_feature_lengths
        row_length = lengths.inputs + (not model.family.has_encoder) * lengths.targets
        attention = "blocks" if row_length >= 512 else "plain"
    scan_layers = settings.scan_layers
    if scan_layers is None:  # On CPUs and GPUs a loop runs much slower, and takes more memory.
        scan_layers = max(model.network().layer_counts) > _MOST_LAYERS_UNROLLED and layout.platform == "tpu"
    scan_layers = scan_layers and can_scan(trainable, frozen, bool(settings.scan_layers))
    return Strategy(Compute(dtype, layout, attention, rematerialize, scan_layers), rows, threads)


def runs_in_stages(compute: Compute) -> bool:
    """Whether each layer is a call of its own. On a CPU that compiles sooner, holds less, and costs no time."""
    return compute.layout.platform == "cpu" and compute.layout.mesh is None and not compute.scan_layers


def step_bytes(model: Model, compute: Compute, settings: TrainSettings, rows: int) -> int:
    """About what a GPU holds: the weights, the optimizer's state, and what the gradient needs of each row."""
    return _weight_bytes(model, compute.dtype, settings) + _activation_bytes(model, compute, settings, rows)


def _activation_bytes(model: Model, compute: Compute, settings: TrainSettings, rows: int) -> int:
    inputs, targets = settings.task_feature_lengths.inputs, settings.task_feature_lengths.targets
    config, (encoder_layers, decoder_layers) = model.config, model.network().layer_counts
    layout, size = compute.layout, 2 if compute.dtype == "bfloat16" else 4

    def attention(queries: int, keys: int, is_fused: bool = compute.attention == "fused", config: Any = config) -> int:
        scores = 0 if is_fused else queries * keys * (4 + size)
        return queries * config.emb_dim * (4 + size) + config.num_heads * (
            2 * (queries + keys) * config.head_dim * size + scores
        )

    def mlp(length: int, config: Any = config) -> int:
        return length * (config.emb_dim * (4 + size) + (2 + config.gated) * config.mlp_dim * size)

    if model.family.has_encoder:
        decoder = attention(targets, targets, is_fused=False) + attention(targets, inputs) + mlp(targets)
        own = model.network().encoder_config
        encoder = attention(inputs, inputs, config=own) + mlp(inputs, own)
        stacks = [(encoder_layers, inputs * own.emb_dim, encoder), (decoder_layers, targets * config.emb_dim, decoder)]
    else:
        length = inputs + targets
        stacks = [(decoder_layers, length * config.emb_dim, attention(length, length) + mlp(length))]
    if compute.rematerialize:  # Each layer's input is kept. One layer's activations, and their gradients, come and go.
        row = sum(count * states * 4 for count, states, _ in stacks)
        row += 2 * max(layer for _, _, layer in stacks)
    else:
        row = sum(count * layer for count, _, layer in stacks)
    row += targets * config.vocab_size * (4 + size)
    return row * rows // layout.replicas


def _weight_bytes(model: Model, dtype: str, settings: TrainSettings) -> int:
    layout, size = model.layout, 2 if dtype == "bfloat16" else 4
    shapes = split_trainable(model.shapes, settings)
    trainable, frozen = map(count_weights, shapes)
    state = jax.tree.leaves(jax.eval_shape(as_optimizer(settings.optimizer).init, shapes[0]))
    # The weights and their gradient are split, but each device gathers the cast weights and may keep them.
    held, parts = 8 * trainable + (0 if model.adapter and size < 4 else 4) * frozen, layout.parts("embed")
    held += sum(leaf.size * leaf.dtype.itemsize for leaf in state)
    return int(held / parts + (trainable + frozen) * size * (size < 4 or parts > 1))
