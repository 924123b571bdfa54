"""The base of every part of a network, and the running of a stack of layers."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import flax.linen as nn
import jax
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float

from t0x.models.adapters import Adapter
from t0x.models.dropout import Dropout
from t0x.ops.attention import Cache
from t0x.ops.compute import Compute
from t0x.runtime.mesh import Axes, Layout
from t0x.runtime.stages import stage

Params = dict[str, Any]  # Nested dicts of arrays; for T5, as in a T5X checkpoint.
Hidden = Float[Array, "rows length emb"]
M = TypeVar("M", bound="Module")

STACKED = "layers"  # The name of a scanned stack, whose weights have a leading axis for the layer.


class ByLayer(struct.PyTreeNode):
    """An argument of which a stack's layers get different `variants`, such as a mask with a window or without.

    The variants have the same shapes, so the layers still share one program.
    """

    variants: Sequence[Any]
    picks: tuple[int, ...] = struct.field(pytree_node=False)  # For each layer.

    @classmethod
    def of(cls, make: Callable[[Any], Any], kinds: Sequence[Hashable]) -> Self:
        """`kinds` has an item for each layer, and `make` is called once for each distinct one."""
        distinct = list(dict.fromkeys(kinds))
        return cls([make(kind) for kind in distinct], tuple(map(distinct.index, kinds)))

    def at(self, layer: int | Array) -> Any:
        if isinstance(layer, int):
            return self.variants[self.picks[layer]]
        pick = jax.numpy.asarray(self.picks)[layer]
        return jax.tree.map(functools.partial(jax.lax.select_n, pick), *self.variants)


class Module(nn.Module):
    """A Flax module that knows its network's `config`, how that computes, and its adapter if it has one."""

    config: Any
    compute: Compute = Compute()
    adapter: Adapter | None = None

    @nn.nowrap
    def child(self, kind: type[M], name: str, **fields: Any) -> M:
        """A submodule of the class `kind`, which shares those three."""
        return kind(self.config, self.compute, self.adapter, name=name, **fields)

    @nn.nowrap
    def weight(self, name: str, initializer: Callable[..., Any], shape: Sequence[int], axes: Axes = ()) -> Array:
        """Declares a weight, with the logical axes by which it is sharded: `embed`, `heads`, `mlp`, `vocab` or None."""
        initializer = nn.with_partitioning(initializer, tuple(axes)) if axes else initializer
        weight: Any = self.param(name, initializer, tuple(shape))
        # Or the compiler may keep a scanned stack's whole gradient on every device.
        return self.compute.layout.constrain(weight, *axes) if self.compute.scan_layers else weight

    @nn.nowrap
    def run_layers(
        self,
        kind: type["Module"],
        count: int,
        x: Hidden,
        shared: Sequence[Any],
        dropout: Dropout | None,
        caches: Sequence[Cache] = (),
    ) -> tuple[Hidden, list[Cache]]:
        """Calls `count` layers as `layer(x, *shared, dropout, cache)`. Each returns the new `x` and its new cache."""

        def arguments(shared: Sequence[Any], dropout: Dropout | None, number: Any) -> list[Any]:
            own = [argument.at(number) if isinstance(argument, ByLayer) else argument for argument in shared]
            return [*own, dropout and dropout.in_layer(number)]

        def step(layer: Module, x: Hidden, shared: Sequence[Any], dropout: Dropout | None, number: Any) -> Any:
            return layer(x, *arguments(shared, dropout, number), None)

        if self.compute.scan_layers:
            scanned = nn.scan(
                nn.remat(step, prevent_cse=False) if self.compute.rematerialize else step,
                variable_axes={"params": 0, "intermediates": 0},
                split_rngs={"params": True},
                in_axes=(nn.broadcast, nn.broadcast, 0),
                length=count,
                metadata_params={nn.PARTITION_NAME: None},
            )
            return scanned(self.child(kind, STACKED), x, shared, dropout, np.arange(count))[0], []
        updated = []
        for number, cache in itertools.zip_longest(range(count), caches):
            x, cache = self._run_layer(kind, f"layers_{number}", x, *arguments(shared, dropout, number), cache)
            updated.append(cache)
        return x, updated

    @nn.nowrap
    def _run_layer(self, kind: type["Module"], name: str, *arguments: Any) -> Any:
        """As a function of the layer's weights, so that a stack is traced and compiled once and not for each layer."""
        assert self.scope
        if self.is_mutable_collection("intermediates") or (self.scope.mutable and not self.is_initializing()):
            return self.child(kind, name)(*arguments)  # What it sows must reach the caller.
        layer = kind(self.config, self.compute, self.adapter, parent=None)
        if self.is_initializing():
            for collection, fresh in _stage(_init, kind.__name__)(layer, self.make_rng("params"), *arguments).items():
                self.put_variable(collection, name, fresh)
        variables = {collection: own[name] for collection, own in self.variables.items() if name in own}
        apply = functools.partial(_stage(_apply, kind.__name__), layer)
        with jax.named_scope(name):
            return (jax.checkpoint(apply) if self.compute.rematerialize else apply)(variables, *arguments)


def constrain_declared(layout: Layout, variables: Any) -> Any:
    """Shards what `init` gave by the axes that each weight declares."""

    def constrain(leaf: Any) -> Any:
        return leaf.replace_boxed(layout.constrain(leaf.value, *leaf.names)) if is_declared(leaf) else leaf

    return jax.tree.map(constrain, variables, is_leaf=is_declared)


def is_declared(leaf: Any) -> bool:
    return isinstance(leaf, nn.Partitioned)


def _init(layer: Module, key: Array, *arguments: Any) -> Any:
    return constrain_declared(layer.compute.layout, layer.init(key, *arguments))


def _apply(layer: Module, variables: Any, *arguments: Any) -> Any:
    return layer.apply(variables, *arguments)


_stage = functools.cache(stage)
