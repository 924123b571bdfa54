"""A network's weights as a tree: their shapes and sharding, fresh ones, and taking the tree apart."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from t0x.errors import T0xError, unknown_name
from t0x.models.module import STACKED, Params, constrain_declared, is_declared
from t0x.models.network import Network
from t0x.ops.batch import empty_batch
from t0x.ops.matmul import is_kernel
from t0x.runtime.mesh import Axes, Layout
from t0x.runtime.programs import Programs
from t0x.runtime.stages import in_stages
from t0x.settings import DEFAULT_AXIS_RULES

_LARGE = 2**20  # Values in a weight that must say how it is sharded.
_LAYER = re.compile(rf"(^|/){STACKED}_(\d+)/")


def by_path(weights: Params) -> dict[str, Any]:
    return dict(traverse_util.flatten_dict(weights, sep="/"))


def nested(weights: Mapping[str, Any]) -> Params:
    return dict(traverse_util.unflatten_dict(dict(weights), sep="/"))


def split(weights: Params, is_first: Callable[[str], Any]) -> tuple[Params, Params]:
    """Those whose paths pass the test, and the rest."""
    flat = by_path(weights)
    first = {path: weight for path, weight in flat.items() if is_first(path)}
    return nested(first), nested({path: weight for path, weight in flat.items() if path not in first})


def joined(*parts: Params) -> Params:
    return nested({path: weight for part in parts for path, weight in by_path(part).items()})


def path_of(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator="/")


def _init(network: Network, key: Array) -> Params:
    variables = network.init(key, empty_batch(1, int(network.has_encoder), 1, 1))
    return dict(constrain_declared(network.compute.layout, variables["params"]))


_init_in_stages = in_stages(_init)


def fresh_weights(network: Network, seed: int = 0) -> Params:
    """Random weights, each made on the devices that hold it."""
    return dict(nn.unbox(_init_in_stages(Programs().call, network, jax.random.key(seed))))


@functools.cache
def _declared_by(plain: Network) -> dict[str, tuple[jax.ShapeDtypeStruct, Axes]]:
    declared = {}
    for path, leaf in by_path(jax.eval_shape(lambda: _init(plain, jax.random.key(0)))).items():
        weight, axes = (leaf.value, leaf.names) if is_declared(leaf) else (leaf, ())
        if weight.size >= _LARGE and not axes:
            raise T0xError(
                f"The weight {path} has {weight.size:,} values and no logical axes, so every device would hold all of "
                "it. Declare them with `self.weight(..., axes)` or `nn.with_partitioning`; None leaves an axis whole."
            )
        for axis in set(axes) - {None, *DEFAULT_AXIS_RULES}:
            raise unknown_name(f"logical axis of {path}:", str(axis), DEFAULT_AXIS_RULES)
        declared[path] = weight, axes
    return declared


def _declared(network: Network) -> dict[str, tuple[jax.ShapeDtypeStruct, Axes]]:
    """Each weight's shape and logical axes, by path."""
    return _declared_by(type(network)(network.config, parent=None))


def weight_shapes(network: Network) -> Params:
    """With a subtree for each layer, and without an adapter's."""
    return nested({path: weight for path, (weight, _) in _declared(network).items()})


def count_weights(weights: Params) -> int:
    return sum(weight.size for weight in jax.tree.leaves(weights))


def weight_sharding(network: Network, path: str, shape: tuple[int, ...]) -> Any:
    """Also for a stack of layers' weights, and for an optimizer's state, whose paths end alike. The rest is whole."""
    layout, parts = network.compute.layout, [f"{STACKED}_0" if part == STACKED else part for part in path.split("/")]
    if layout.mesh is None:
        return None
    declared = _declared(network)
    for start in range(len(parts)):
        weight, axes = declared.get("/".join(parts[start:]), (None, ()))
        if weight is not None and tuple(shape[-weight.ndim :]) == weight.shape:
            return layout.sharding(shape, [*[None] * (len(shape) - weight.ndim), *axes])
    return layout.sharding()


def weight_shardings(network: Network, tree: Any) -> Any:
    return jax.tree.map_with_path(lambda keys, x: weight_sharding(network, path_of(keys), x.shape), tree)


def constrain_weights(network: Network, tree: Any) -> Any:
    has_mesh = network.compute.layout.mesh is not None
    return jax.lax.with_sharding_constraint(tree, weight_shardings(network, tree)) if has_mesh else tree


def stacked_path(path: str) -> str:
    return _LAYER.sub(rf"\1{STACKED}/", path)


def stacked(weights: Params) -> Params:
    """As a network with `scan_layers` takes them."""
    stacks: dict[str, dict[int, Array]] = defaultdict(dict)
    for path, weight in by_path(weights).items():
        stacks[stacked_path(path)][int(match[2]) if (match := _LAYER.search(path)) else -1] = weight
    return nested(
        {path: own[-1] if -1 in own else jnp.stack([own[n] for n in sorted(own)]) for path, own in stacks.items()}
    )


def unstacked(weights: Params) -> Params:
    layers: dict[str, Array] = {}
    for path, weight in by_path(weights).items():
        before, found, after = f"/{path}".partition(f"/{STACKED}/")
        own = (
            {f"{before}/{STACKED}_{n}/{after}"[1:]: weight[n] for n in range(len(weight))} if found else {path: weight}
        )
        layers |= own
    return nested(layers)


def digest(weights: Params, layout: Layout, kernel_dtype: str = "float32") -> str:
    """A name for the weights' content, once their kernels are cast. It is the same on any devices."""
    listed = sorted(  # One at a time, or their scratch space would add up.
        (path, layout.to_host(_checksum(kernel_dtype if is_kernel(path) else "float32", weight)).tolist())
        for path, weight in by_path(weights).items()
    )
    return hashlib.sha256(repr(listed).encode()).hexdigest()


@functools.partial(jax.jit, static_argnums=0)
def _checksum(dtype: str, weight: Array) -> Array:
    """64 bits that depend on every bit of a weight and on its place, worked out on the devices that hold it."""
    unsigned = np.dtype(f"uint{8 * jnp.dtype(dtype).itemsize}")
    bits = jax.lax.bitcast_convert_type(weight.astype(dtype), unsigned).astype(jnp.uint32)
    place = jnp.arange(weight.size, dtype=jnp.uint32).reshape(weight.shape)
    sums = []
    for odd in (jnp.uint32(0x9E3779B1), jnp.uint32(0x85EBCA6B)):
        mixed = (bits ^ (bits >> 16) ^ (place * odd)) * odd
        sums.append(jnp.sum((mixed ^ (mixed >> 15)) * odd))
    return jnp.stack(sums)


def same_values(first: Array, second: Array) -> bool:
    """Arrays spread over several hosts have to be compared where they are. For the rest, that is slower."""
    return bool((np if first.is_fully_addressable else jnp).array_equal(first, second))


def is_transpose(first: Array, second: Array) -> bool:
    """Up to the rounding of `first`. One row settles most cases."""
    if not first.is_fully_addressable:
        return all(same_values(first[:, :rows].T, second[:rows].astype(first.dtype)) for rows in (1, None))
    turned, other = np.asarray(first).T, np.asarray(second)
    return all(np.array_equal(turned[:rows], other[:rows].astype(first.dtype)) for rows in (1, None))
