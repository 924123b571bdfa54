"""Work that the first host does for all, such as a download, and the files that it passes on."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from t0x.runtime.files import whole_or_nothing

_CHUNK_BYTES = 16 << 20
_SMALLEST_CHUNK_BYTES = 1 << 20


def _hosts_in_step() -> Any:
    """A job that has not imported JAX has one host, and should not wait for that import."""
    hosts = sys.modules.get("t0x.runtime.hosts")
    return hosts if hosts and hosts.are_in_step() else None


def done_once(work: Callable[[], Any]) -> Any:
    """What `work` returns, which must be JSON. Where several hosts have come this far, only the first calls it."""
    if not (hosts := _hosts_in_step()):
        return work()
    return hosts.from_leader(work() if hosts.is_leader() else None)


def pass_on(path: Path, is_lacking: bool) -> None:
    """Copies the first host's file to each host that lacks it, through the devices' own network."""
    if not (hosts := _hosts_in_step()) or not any(hosts.gather(is_lacking)):
        return
    from jax.experimental import multihost_utils

    size = hosts.from_leader(path.stat().st_size if hosts.is_leader() else None)
    chunk = np.zeros(_CHUNK_BYTES if size > _SMALLEST_CHUNK_BYTES else _SMALLEST_CHUNK_BYTES, np.uint8)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open(path, "rb")) if hosts.is_leader() else None
        target = stack.enter_context(open(stack.enter_context(whole_or_nothing(path)), "wb")) if is_lacking else None
        for start in range(0, size, len(chunk)):
            if source:
                source.readinto(chunk.data)
            received = multihost_utils.broadcast_one_to_all(chunk.view(np.int32))
            if target:
                target.write(np.asarray(received).tobytes()[: size - start])
