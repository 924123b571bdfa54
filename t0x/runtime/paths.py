"""Paths, which may be in an object store."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def absolute(path: epath.Path) -> epath.Path:
    """epath's own `resolve` takes gs://bucket for a folder inside the working directory."""
    return path if is_remote(path) else path.resolve()


@contextlib.contextmanager
def own_bucket_access() -> Iterator[None]:
    """For the block, epath opens gs:// paths as `gcs.py` does. It has no setting for that, and Orbax uses it too."""
    backend = epath.backend.fsspec_backend
    if "fs" in vars(backend):  # An outer block has done it.
        yield
        return
    usual = backend.fs
    vars(backend)["fs"] = lambda path: _gcs(os.getpid()) if os.fspath(path).startswith("gs://") else usual(path)
    try:
        yield
    finally:
        del vars(backend)["fs"]


@functools.cache
def _gcs(process: int) -> Any:
    """A connection does not outlive a fork."""
    from t0x.runtime.gcs import connect

    return connect()


@contextlib.contextmanager
def working_directory_importable() -> Iterator[None]:
    """For a user's modules. Python looks there when it runs a script, but not when it runs an installed command."""
    sys.path.append(folder := os.getcwd())
    try:
        yield
    finally:
        sys.path.reverse()
        sys.path.remove(folder)
        sys.path.reverse()
