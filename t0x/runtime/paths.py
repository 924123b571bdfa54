"""Paths, which may be in an object store."""

import contextlib
import os
import sys
from collections.abc import Iterator

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def absolute(path: epath.Path) -> epath.Path:
    """epath's own `resolve` takes gs://bucket for a folder inside the working directory."""
    return path if is_remote(path) else path.resolve()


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
