"""How weights that are being read are put on devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from t0x.runtime.mesh import Layout


@dataclass(frozen=True)
class Placement:
    layout: Layout = Layout()
    kernel_dtype: str = "float32"  # Kernels only ever enter products, so for scoring they can be rounded as they come.

    def dtype(self, path: str) -> Any:
        return jax.numpy.dtype(self.kernel_dtype if path.endswith("kernel") else "float32")

    def read(self, path: str, shape: Sequence[int], read: Callable[[Any], Any]) -> jax.Array:
        """`read` is asked only for the slices that this host's devices hold."""

        def part(index: Any) -> np.ndarray:
            return np.asarray(read(index), self.dtype(path))  # If it is transposed, XLA turns it faster than NumPy.

        if self.layout.mesh is None:
            return jax.device_put(part(...))
        return jax.make_array_from_callback(tuple(shape), self.layout.weight_sharding(path, shape), part)

    def place(self, path: str, weight: np.ndarray) -> jax.Array:
        return self.read(path, weight.shape, weight.__getitem__)
