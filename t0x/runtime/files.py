"""t0x's own files: writing one so that a crash cannot leave half of it, and reading JSON Lines back."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from t0x.errors import T0xError
from t0x.runtime.paths import is_remote


@contextlib.contextmanager
def whole_or_nothing(path: epath.PathLike) -> Iterator[epath.Path]:
    """Gives a new name under which to write a file or a folder, which takes the place of `path` when the block ends.

    Readers, and a crash, find the old content or the new. The name is unique, so several jobs may write at once.
    """
    target = epath.Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        yield partial
        if not is_remote(target) and partial.is_file():
            with open(partial, "rb") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
        partial.replace(target)
    except BaseException:
        partial.rmtree() if partial.is_dir() else partial.unlink(missing_ok=True)
        raise


def write_whole(path: epath.PathLike, content: str | bytes) -> None:
    with whole_or_nothing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def read_json_lines(path: epath.Path) -> Iterator[Any]:
    """Of a file that t0x wrote. A last line with no newline is one that a crash cut short, and is passed over."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield from [json.loads(line)] if line.strip() else []
            except ValueError as error:
                if line.endswith(b"\n"):
                    raise T0xError(f"Line {number} of {path} is damaged: {error}.") from error
