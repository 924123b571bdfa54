"""Where arrays live. Arrays have logical axes, and one table maps those to the axes of a mesh of devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from t0x.errors import T0xError, unknown_name
from t0x.runtime.hardware import Chip
from t0x.settings import DEFAULT_AXIS_RULES, DEFAULT_MESH, AxisRules

Axes = Sequence[str | None]

_ALIGNMENT = 64  # Bytes.


@dataclass(frozen=True)
class Layout:
    """With no mesh, everything is on the default device."""

    mesh: Mesh | None = None
    rules: tuple[tuple[str, tuple[str, ...]], ...] = ()
    target: str | None = None  # The platform that the mesh stands in for, if it is simulated.
    target_bytes: int | None = None  # And the memory that JAX would have on each of its devices.

    @property
    def platform(self) -> str:
        return self.target or (self.mesh.devices.flat[0].platform if self.mesh else jax.default_backend())

    @property
    def device_bytes(self) -> int | None:
        """What JAX may use of each accelerator."""
        if self.platform == "cpu":
            return None
        return self.target_bytes if self.target else (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")

    @property
    def gpu_bytes(self) -> int | None:
        return self.device_bytes if self.platform == "gpu" else None

    @property
    def replicas(self) -> int:
        """The number of parts into which the rows of a batch are split."""
        return self.parts("batch")

    def resized(self, sizes: Mapping[str, int]) -> "Layout":
        """With a mesh of other sizes and no devices, to work out how arrays would be split."""
        mesh: Any = AbstractMesh(tuple(sizes.values()), tuple(sizes))
        return dataclasses.replace(self, mesh=mesh, target=self.platform, target_bytes=self.device_bytes)

    def parts(self, logical_axis: str) -> int:
        return math.prod(self.mesh.shape[axis] for axis in dict(self.rules)[logical_axis]) if self.mesh else 1

    def spec(self, shape: Sequence[int], axes: Axes) -> PartitionSpec:
        """A mesh axis is passed over where it is taken already, or does not divide the array's axis."""
        assert self.mesh
        rules, free = dict(self.rules), dict(self.mesh.shape)
        split = []
        for size, axis in zip(shape, axes, strict=False):
            used = []
            for name in rules[axis] if axis else ():
                if name in free and size % free[name] == 0:
                    size //= free.pop(name)
                    used.append(name)
            split.append(tuple(used) or None)
        return PartitionSpec(*split)

    def sharding(self, shape: Sequence[int] = (), axes: Axes = ()) -> Any:
        return NamedSharding(self.mesh, self.spec(shape, axes)) if self.mesh else None

    def constrain(self, x: jax.Array, *axes: str | None) -> jax.Array:
        return jax.lax.with_sharding_constraint(x, self.sharding(x.shape, axes)) if self.mesh else x

    def place_rows(self, batch: Any) -> Any:
        """For a batch that every host has whole."""

        def place(x: np.ndarray) -> jax.Array:
            return jax.make_array_from_callback(x.shape, self.sharding(x.shape, ["batch"]), x.__getitem__)

        return jax.tree.map(place, batch) if self.mesh else batch

    def place_own_rows(self, batch: Any) -> Any:
        """For a batch of which each host has the rows of its own replicas. Scalars are the same on all."""

        def place(x: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(self.sharding([self.replicas] * bool(x.ndim), ["batch"]), x)

        return jax.tree.map(place, batch) if self.mesh else batch

    def replicated(self, x: jax.Array) -> jax.Array:
        return x if x.is_fully_replicated and x.committed else _gather(x, self.sharding())

    def to_host(self, x: jax.Array) -> np.ndarray:
        return np.asarray(x if x.is_fully_addressable else self.replicated(x))

    def host_groups(self) -> list[list[int]]:
        """The hosts that need the same rows, because they share replicas. Each group has as many replicas."""
        if self.mesh is None:
            return [[jax.process_index()]]
        hosts: dict[int, set[int]] = {}
        for device, (rows,) in self.sharding([self.replicas], ["batch"]).devices_indices_map((self.replicas,)).items():
            hosts.setdefault(rows.start, set()).add(device.process_index)
        groups = sorted(map(list, {tuple(sorted(group)) for group in hosts.values()}))
        if sum(map(len, groups)) != len(set().union(*hosts.values())) or self.replicas % len(groups):
            raise T0xError(f"The mesh {dict(self.mesh.shape)} splits the hosts unevenly. Try another MESH.")
        return groups


def from_slices(shape: Sequence[int], sharding: NamedSharding, read: Callable[[Any], np.ndarray]) -> jax.Array:
    """`read` is asked once for each slice that this host holds. A CPU's simulated devices share the one copy."""
    is_cpu, parts = sharding.mesh.devices.flat[0].platform == "cpu", {}

    def part(index: Any) -> np.ndarray:
        if (key := str(index)) not in parts:
            parts[key] = _aligned(read(index)) if is_cpu else read(index)
        return parts[key]

    return jax.make_array_from_callback(tuple(shape), sharding, part)


def _aligned(x: np.ndarray) -> np.ndarray:
    """A copy that XLA can read where it lies."""
    room = np.empty(x.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(x.shape, x.dtype, room, -room.ctypes.data % _ALIGNMENT)
    copy[...] = x
    return copy


@functools.partial(jax.jit, static_argnums=1)
def _gather(x: jax.Array, everywhere: NamedSharding) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, everywhere)


def make_layout(
    mesh: Mapping[str, int] | None = None,
    logical_axis_rules: AxisRules | None = None,
    devices: Sequence[Any] | None = None,
    target: str | None = None,
) -> Layout:
    """Over all the devices of all the hosts, by default. One size in `mesh` may be -1, for the rest of them."""
    devices = devices or jax.devices()
    sizes, rules = _mesh_sizes(mesh or {}, len(devices), _tpu_slices(devices)), _rules(logical_axis_rules)
    if len(devices) == 1 and target is None and devices[0] == jax.devices()[0]:
        return Layout()
    return Layout(Mesh(_arrange(list(sizes.values()), devices), tuple(sizes)), rules, target)


def planned_layout(mesh: Mapping[str, int], logical_axis_rules: AxisRules, chip: Chip, devices: int) -> Layout:
    """For devices that are not at hand. Nothing can run on it."""
    return Layout(None, _rules(logical_axis_rules), chip.platform, chip.usable_bytes).resized(
        _mesh_sizes(mesh, devices)
    )


def _rules(given: AxisRules | None) -> tuple[tuple[str, tuple[str, ...]], ...]:
    rules = {}
    for axis, names in (DEFAULT_AXIS_RULES | dict(given or {})).items():
        if axis not in DEFAULT_AXIS_RULES:
            raise unknown_name("logical axis", axis, DEFAULT_AXIS_RULES)
        rules[axis] = (names,) if isinstance(names, str) else tuple(names or ())
        for name in set(rules[axis]) - DEFAULT_MESH.keys():
            raise unknown_name("mesh axis", name, DEFAULT_MESH)
    return tuple(rules.items())


def _mesh_sizes(given: Mapping[str, int], count: int, slices: int = 1) -> dict[str, int]:
    if DEFAULT_MESH | dict(given) == DEFAULT_MESH:
        # Slices are far apart, so each keeps all of the weights. Most models' widths have no factor but 2.
        given = DEFAULT_MESH | {"data": count // math.gcd(count // slices, 2**30)}
    for name in given.keys() - DEFAULT_MESH.keys():
        raise unknown_name("mesh axis", name, DEFAULT_MESH)
    sizes = {name: given.get(name, 1) for name in DEFAULT_MESH}
    fixed = math.prod(size for size in sizes.values() if size > 0)
    sizes = {name: count // fixed if size == -1 else size for name, size in sizes.items()}
    if math.prod(sizes.values()) != count or min(sizes.values()) < 1 or list(given.values()).count(-1) > 1:
        raise T0xError(
            f"MESH = {dict(given)} does not fit {count} device{'s' * (count > 1)}: its sizes must multiply to that. "
            "One of them may be -1, for the rest."
        )
    return sizes


def _tpu_slices(devices: Sequence[Any]) -> int:
    return len({getattr(device, "slice_index", 0) for device in devices if device.platform == "tpu"}) or 1


def _arrange(sizes: Sequence[int], devices: Sequence[Any]) -> np.ndarray:
    """The last axis, which talks most, gets the nearest devices."""
    if devices[0].platform == "tpu":
        if (slices := _tpu_slices(devices)) == 1:
            return mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
        across = []  # Of each axis. The first, which talks least, spans as many slices as it can.
        for size in sizes:
            across.append(math.gcd(size, slices))
            slices //= across[-1]
        within = [size // parts for size, parts in zip(sizes, across, strict=True)]
        return mesh_utils.create_hybrid_device_mesh(within, across, devices, allow_split_physical_axes=True)
    return np.reshape(sorted(devices, key=lambda device: (device.process_index, device.id)), sizes)
