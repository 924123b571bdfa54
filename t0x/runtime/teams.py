"""Teams of hosts. Each holds a copy of the weights on a mesh of its own, and so can work apart from the others."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from t0x.runtime import hosts
from t0x.runtime.mesh import Layout, from_slices

_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Team:
    """This host's, which is `number` among `count` of one size."""

    layout: Layout
    hosts: tuple[int, ...]
    number: int = 0
    count: int = 1

    def gather(self, value: Any) -> list[Any]:
        """Each team's `value`, which must be JSON, and the same on all its hosts. Every host calls this."""
        return hosts.gather(value if jax.process_index() == self.hosts[0] else None)[:: len(self.hosts)]

    def copy(self, array: jax.Array, layout: Layout, sharding: Any) -> jax.Array:
        """An array from `layout`, which spans all teams, with the team's `sharding`. Every host calls this.

        It passes whole through each device, which needs nothing of how the two meshes lie.
        """
        if sharding and layout.platform == "cpu":
            return from_slices(array.shape, sharding, _to_host_in_pieces(array, layout).__getitem__)
        whole = {shard.device: shard.data for shard in layout.replicated(array).addressable_shards}
        if sharding is None:
            return whole[jax.local_devices()[0]]
        parts = [whole[device][own] for device, own in sharding.addressable_devices_indices_map(array.shape).items()]
        # Waited for, or the whole of many arrays would be held at once.
        return jax.make_array_from_single_device_arrays(array.shape, sharding, jax.block_until_ready(parts))


def _to_host_in_pieces(array: jax.Array, layout: Layout) -> np.ndarray:
    """Every device gets a copy of what is gathered, and a CPU's devices all keep theirs in the one memory."""
    unsplit = np.flatnonzero(np.equal(array.shape, array.sharding.shard_shape(array.shape)))
    if array.nbytes <= _PIECE_BYTES or not unsplit.size:
        return layout.to_host(array)
    length = array.shape[axis := int(unsplit[0])]
    size = math.ceil(length * _PIECE_BYTES / array.nbytes)
    pieces = (jax.lax.dynamic_slice_in_dim(array, at, min(size, length - at), axis) for at in range(0, length, size))
    return np.concatenate([layout.to_host(piece) for piece in pieces], axis)


def hosts_of(devices: Sequence[Any]) -> tuple[int, ...]:
    return tuple(sorted({device.process_index for device in devices}))


def form_team(layout: Layout, sizes: Mapping[str, int]) -> Team:
    """Cuts the layout's devices, in the order of their hosts, into meshes of these `sizes`."""
    assert layout.mesh
    devices = sorted(layout.mesh.devices.flat, key=lambda device: (device.process_index, device.id))
    if sizes == dict(layout.mesh.shape):
        return Team(layout, hosts_of(devices))
    size = math.prod(sizes.values())
    number = [device.process_index for device in devices].index(jax.process_index()) // size
    own = devices[number * size :][:size]
    mesh = Mesh(np.reshape(own, list(sizes.values())), tuple(sizes))
    own_layout = dataclasses.replace(layout, mesh=mesh) if size > 1 else Layout()
    return Team(own_layout, hosts_of(own), number, len(devices) // size)
