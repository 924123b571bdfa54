"""Puts an adapter's weights among a model's, and merges them into it."""

import functools
import re
import zlib
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from t0x.errors import T0xError
from t0x.models.adapters import ADAPTER_WEIGHTS, Adapter, Weights
from t0x.models.module import STACKED, Params
from t0x.models.network import Network
from t0x.models.weights import by_path, constrain_weights, nested, weight_shapes


def is_adapters(path: str) -> bool:
    """Whether the weight with this path belongs to an adapter."""
    return f"/{ADAPTER_WEIGHTS}/" in path


def matching(patterns: Iterable[str], paths: Iterable[str], setting: str) -> list[str]:
    """The paths that a pattern matches whole. A pattern that matches none is refused."""
    paths, found = list(paths), set()
    for pattern in patterns:
        try:
            own = list(filter(re.compile(pattern).fullmatch, paths))
        except re.error as error:
            raise T0xError(f"{pattern!r} in {setting} is not a regular expression: {error}.") from error
        if not own:
            examples = ", ".join(paths[:: max(1, len(paths) // 3)])
            raise T0xError(f"{pattern!r} in {setting} matches no whole path. Some paths are {examples}.")
        found.update(own)
    return [path for path in paths if path in found]


@functools.partial(jax.jit, static_argnums=0)
def fresh_adapter(network: Network, key: jax.Array) -> Params:
    """New weights for the network's adapter alone."""
    assert network.adapter
    shapes = {
        path.removesuffix("/kernel"): weight.shape
        for path, weight in by_path(weight_shapes(network)).items()
        if path.endswith("/kernel") and f"{STACKED}_" in path
    }
    patterns = [network.roles.get(target, target) for target in network.adapter.targets]
    paths = matching(patterns, shapes, "the adapter's targets")
    by_kind: dict[tuple[tuple[int, int], bool], list[str]] = {}
    for path in paths:
        by_kind.setdefault((shapes[path], bool(re.fullmatch(network.roles["mlp_out"], path))), []).append(path)
    weights: dict[str, jax.Array] = {}
    for kind, own in by_kind.items():  # One draw for all that are alike compiles far faster than one for each.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.uint32([zlib.crc32(path.encode()) for path in own]))
        init = functools.partial(network.adapter.init, shape=kind[0], is_mlp_out=kind[1])
        for name, fresh in jax.vmap(init)(keys).items():
            weights |= {f"{path}/{ADAPTER_WEIGHTS}/{name}": weight for path, weight in zip(own, fresh, strict=True)}
    return constrain_weights(network, nested(weights))


def merged(adapter: Adapter | None, params: Params) -> Params:
    """The weights of a model with no adapter that computes the same. Each keeps its dtype and its sharding."""
    if adapter is None:
        return params
    if ADAPTER_WEIGHTS not in params:
        return {name: merged(adapter, own) if isinstance(own, dict) else own for name, own in params.items()}
    layer = {name: weight for name, weight in params.items() if name != ADAPTER_WEIGHTS}
    changed = _merge(adapter, params[ADAPTER_WEIGHTS], layer)
    return {name: jax.device_put(changed[name], weight.sharding) for name, weight in layer.items()}


@functools.partial(jax.jit, static_argnums=0)
def _merge(adapter: Adapter, weights: Weights, layer: Weights) -> Weights:
    changed = adapter.merge(weights, {name: weight.astype(jnp.float32) for name, weight in layer.items()})
    return {name: changed[name].astype(weight.dtype) for name, weight in layer.items()}
