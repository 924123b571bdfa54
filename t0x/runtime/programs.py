"""Compiles apart from running, so that the two can be timed apart, and several programs can compile at once."""

import contextlib
import os
import threading
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

_OPTIONS: dict[str, dict[str, Any]] = {
    # XLA would order operations for concurrency, and so keep several times the memory alive.
    "cpu": {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"},
    "gpu": {
        "xla_gpu_enable_triton_gemm": False,  # Trying them is most of the time to compile, and cuBLAS is as fast.
        "xla_gpu_dot_merger_threshold_mb": 0,  # Merging copies the weights, and keeps sums out of the matmuls.
        "xla_gpu_exclude_nondeterministic_ops": True,  # No atomic sums, and no kernels chosen by timing them.
        "xla_gpu_shard_autotuning": False,  # Hosts that score apart would wait for each other's programs.
    },
}


class Programs:
    """The executables of jitted functions, by function and shapes. The first argument of each is static."""

    def __init__(self) -> None:
        self.seconds = 0.0  # Spent compiling.
        self._programs: dict[Hashable, tuple[Future[Any], Any]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def compiling(self) -> Iterator[ThreadPoolExecutor]:
        """A pool for `prepare`, whose programs are ready when the block ends."""
        started = time.perf_counter()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            yield pool
        self.seconds += time.perf_counter() - started

    def prepare(self, pool: ThreadPoolExecutor, function: Any, *arguments: Any) -> Any:
        """Starts compiling the call in `pool`, and returns the shapes of its result, as if on one device."""
        key = _key(function, arguments)
        if key not in self._programs:
            lowered = function.lower(*arguments)
            shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), lowered.out_info)
            self._programs[key] = pool.submit(compiled, lowered), shapes
        return self._programs[key][1]

    def call(self, function: Any, static: Hashable, *arguments: Any) -> Any:
        key = _key(function, (static, *arguments))
        if key not in self._programs:
            with self._lock, self.compiling() as pool:  # Two threads often come to need one program.
                self.prepare(pool, function, static, *arguments)
        return self._programs[key][0].result()(*arguments)


def compiled(lowered: Any) -> Any:
    return lowered.compile(_OPTIONS.get(jax.default_backend()))


def _key(function: Any, arguments: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments[1:])
    forms = ((x.shape, x.dtype, getattr(getattr(x, "sharding", None), "spec", None)) for x in leaves)
    return function, arguments[0], structure, tuple(forms)
