"""Paths that may be in an object store."""

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def absolute(path: epath.Path) -> epath.Path:
    """epath's own `resolve` takes gs://bucket for a folder inside the working directory."""
    return path if is_remote(path) else path.resolve()
