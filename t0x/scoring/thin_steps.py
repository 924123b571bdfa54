"""Weights for a CPU's steps of few positions, which run twice as fast from kernels that lie transposed in memory."""

import functools
import threading

import jax.numpy as jnp

from t0x.models.layers import TRANSPOSED
from t0x.models.module import Params
from t0x.models.network import Network
from t0x.models.weights import by_path, nested
from t0x.ops.matmul import THIN, is_kernel

_MOST_BYTES = 2 << 30  # For the transposed copies. The caches may take as much, and a thin step's do not.


class StepWeights:
    """Gives the weights for the stack, and those for the output layer. Copies are made when they are first needed."""

    def __init__(self, network: Network, params: Params, output_params: Params) -> None:
        self._usual, self._lock, compute = (params, output_params), threading.Lock(), network.compute
        self._kernels = {
            path: weight
            for path, weight in by_path(params).items()
            if is_kernel(path) and weight.ndim == 2 and not path.startswith("encoder/")
        }
        is_one_cpu = compute.precision == ("float32", True) and compute.layout.mesh is None
        self._can_transpose = is_one_cpu and sum(x.nbytes for x in self._kernels.values()) <= _MOST_BYTES

    def __call__(self, positions: int) -> tuple[Params, Params]:
        if not (self._can_transpose and 1 < positions < THIN):
            return self._usual
        with self._lock:
            return self._with_copies, self._with_copies

    @functools.cached_property
    def _with_copies(self) -> Params:
        copies = {path.removesuffix("kernel") + TRANSPOSED: jnp.transpose(x) for path, x in self._kernels.items()}
        return nested(by_path(self._usual[0]) | copies)
