"""How weights that are being read are put on devices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from t0x.models.model import Model
from t0x.models.network import Network
from t0x.models.weights import weight_sharding
from t0x.ops.compute import Compute
from t0x.ops.matmul import is_kernel
from t0x.runtime.mesh import Layout, from_slices


@dataclasses.dataclass(frozen=True)
class Placement:
    layout: Layout = Layout()
    kernel_dtype: str = "float32"  # Kernels that will not train can be cast as they come.
    network: Network | None = None  # Whose weights say how they are sharded. Until it is known, none is.

    def of(self, model: Model) -> "Placement":
        return dataclasses.replace(self, network=model.network(Compute(layout=self.layout)))

    def dtype(self, path: str) -> Any:
        return jax.numpy.dtype(self.kernel_dtype if is_kernel(path) else "float32")

    def sharding(self, path: str, shape: Sequence[int]) -> Any:
        return weight_sharding(self.network, path, tuple(shape)) if self.network else self.layout.sharding()

    def read(self, path: str, shape: Sequence[int], read: Callable[[Any], Any]) -> jax.Array:
        """`read` is asked only for the slices that this host's devices hold."""

        def part(index: Any) -> np.ndarray:
            return np.asarray(read(index), self.dtype(path))  # If it is transposed, XLA turns it faster than NumPy.

        if self.layout.mesh is None:
            return jax.device_put(part(...))
        return from_slices(shape, self.sharding(path, shape), part)

    def place(self, path: str, weight: np.ndarray) -> jax.Array:
        """Its slices are copied, or a CPU might go on reading them from a mapped file that can change."""
        return self.read(path, weight.shape, lambda index: weight[index].astype(self.dtype(path)))
