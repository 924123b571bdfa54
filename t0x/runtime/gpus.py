"""Divides a node's GPUs among the job's processes there. JAX would give each one GPU, and leave the others idle."""

import ctypes
import hashlib
import importlib.util
from collections.abc import Sequence
from typing import Any

import jax

from t0x.errors import T0xError

_UUID_BYTES = 16


def visible_gpus() -> list[str]:
    """The identifiers of the NVIDIA GPUs that JAX would use here. Asking JAX would make it take them all."""
    platforms = jax.config.values["jax_platforms"] or "cuda"
    if not (importlib.util.find_spec("jax_plugins") and {"cuda", "gpu"} & set(platforms.split(","))):
        return []
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, uuid = ctypes.c_int(0), ctypes.c_int(0), ctypes.create_string_buffer(_UUID_BYTES)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    found = []
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.pointer(device), number)
        driver.cuDeviceGetUuid_v2(uuid, device)
        found.append(uuid.raw.hex())
    return found


def own_gpus(gpus: Sequence[str], process: int, store: Any, seconds: int) -> range:
    """Its places among `gpus`. Processes that see the same ones share them evenly, whatever launched them.

    Every process calls this, with the job's key-value `store`.
    """
    folder = f"t0x/gpus/{hashlib.sha256(' '.join(gpus).encode()).hexdigest()}"
    store.key_value_set(f"{folder}/{process}", str(process))
    store.wait_at_barrier("t0x/gpus", 1000 * seconds)
    sharing = sorted(int(other) for _, other in store.key_value_dir_get(folder))
    each, rest = divmod(len(gpus), len(sharing))
    if rest:
        raise T0xError(
            f"{len(sharing)} processes cannot share this node's {len(gpus)} GPUs evenly. Run one on each node, or a "
            "number that divides its GPUs."
        )
    return range(first := each * sharing.index(process), first + each)
