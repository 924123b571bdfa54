"""Where a scorer keeps its weights: split no more than memory needs, so that hosts and devices wait least on others."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import jax

from t0x.models.model import Model
from t0x.models.weights import by_path, weight_sharding
from t0x.ops.compute import Compute
from t0x.ops.matmul import is_kernel
from t0x.runtime import hosts
from t0x.runtime.mesh import Layout
from t0x.runtime.teams import Team, form_team, hosts_of

_LENGTH = 1024  # Of the rows for which memory is counted. The scorer is made before it sees any.
_HELD_ENCODER_CALLS = 16  # Eight feed a decoder call, and two of those are under way.
_TRAINING_STATE = 3  # In copies of the weights. Training may hold that much beside the scorer, as with Adam.
_GENERATING_SHARE = 1 / 8  # Of a device's memory, for the key-value caches.
_SAFE_SHARE = 0.9  # Since the count is rough.


class ScoringMemory(NamedTuple):
    """Bytes on one device."""

    weights: int
    activations: int  # A rough count.


def default_batch_tokens(layout: Layout) -> int:
    """On each replica. A CPU's simulated devices share its memory and cores, so they share its budget too."""
    if layout.platform != "cpu":
        return 8192
    return max(128, 1024 // (len(layout.mesh.local_devices) if layout.mesh else 1))


def choose_team(model: Model, compute: Compute, batch_tokens: int) -> Team:
    layout = compute.layout
    if layout.mesh is None:
        return Team(layout, (jax.process_index(),))
    devices = list(layout.mesh.devices.flat)
    per_host, *others = set(Counter(device.process_index for device in devices).values())
    if others:
        return Team(layout, hosts_of(devices))
    memory = layout.device_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // per_host
    memory = min(hosts.gather(memory, hosts_of(devices)))  # So that all hosts choose alike.
    return form_team(layout, team_mesh(model, compute, batch_tokens, per_host, memory))


def team_mesh(model: Model, compute: Compute, batch_tokens: int, per_host: int, memory: int) -> dict[str, int]:
    """The mesh of one team of whole hosts, with the least `fsdp` that fits `memory`. Otherwise, the model's own."""
    layout = compute.layout
    assert layout.mesh
    given = dict(layout.mesh.shape)
    if set(dict(layout.rules)["batch"]) != {"data", "fsdp"}:
        return given
    tensor, held = given["tensor"], _TRAINING_STATE * weight_bytes(model, layout, "float32")
    for fsdp in (size for size in range(1, given["fsdp"] + 1) if given["fsdp"] % size == 0):
        sizes = {"data": math.lcm(per_host, fsdp * tensor) // (fsdp * tensor), "fsdp": fsdp, "tensor": tensor}
        if held + sum(scoring_memory(model, compute, batch_tokens, sizes, memory)) <= _SAFE_SHARE * memory:
            return sizes
    return given


def weight_bytes(model: Model, layout: Layout, kernel_dtype: str) -> int:
    """On one device."""
    network, kernel_size = model.network(Compute(layout=layout)), jax.numpy.dtype(kernel_dtype).itemsize
    return sum(
        math.prod(weight_sharding(network, path, x.shape).shard_shape(x.shape))
        * (kernel_size if is_kernel(path) else 4)
        for path, x in by_path(model.shapes).items()
    )


def scoring_memory(
    model: Model, compute: Compute, batch_tokens: int, sizes: Mapping[str, int], memory: int
) -> ScoringMemory:
    """On a mesh of these `sizes`, whose devices have `memory` bytes. It covers generation too."""
    config = max(model.config, model.network().encoder_config, key=lambda stack: stack.emb_dim)  # The wider one.
    layout, size = compute.layout.resized(sizes), jax.numpy.dtype(compute.dtype).itemsize
    weights = weight_bytes(model, layout, compute.dtype)
    inner = (2 + config.gated) * config.mlp_dim + 4 * config.num_heads * config.head_dim
    scores = 0 if compute.attention == "fused" else config.num_heads * _LENGTH * (4 + size)
    layer = batch_tokens * (config.emb_dim * (8 + size) + (inner * size + scores) // layout.parts("heads"))
    logits = batch_tokens // 4 * config.vocab_size * 8 // layout.parts("vocab")
    table = config.vocab_size * config.emb_dim * 4 // layout.parts("vocab")  # The most that a call gathers or casts.
    encoded = _HELD_ENCODER_CALLS * batch_tokens * config.emb_dim * (4 + size) * model.family.has_encoder
    return ScoringMemory(weights, table + max(layer, logits) + max(encoded, int(_GENERATING_SHARE * memory)))
