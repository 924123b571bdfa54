"""The files of a corpus, and what their readers have in common."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from etils import epath

from t0x.errors import T0xError
from t0x.runtime.paths import is_remote
from t0x.runtime.quiet import start_tensorflow

log = logging.getLogger(__name__)

TFDS_PREFIX = "tfds:"
NAME_FIELDS = ("url", "id")  # Copied from a document to its matches.
_TAKEN_FROM_FOLDERS = re.compile(r"\.(jsonl?|ndjson|txt)(-\d+-of-\d+)?(\.gz)?$", re.IGNORECASE)


class CorpusFile(NamedTuple):
    path: str
    size: int
    version: tuple[int, ...]  # Changes whenever the file does. Empty if its store keeps no times.
    tfds_format: str | None

    @classmethod
    def at(cls, path: str, tfds_format: str | None = None) -> "CorpusFile":
        if is_remote(path):
            remote = epath.Path(path).stat()
            return cls(path, remote.length, (remote.mtime,) if remote.mtime else (), tfds_format)
        # epath rounds times to seconds. Unlike mtime, ctime is not put back by `cp -p` or `rsync`.
        local = os.stat(path)
        return cls(path, local.st_size, (local.st_mtime_ns, local.st_ctime_ns), tfds_format)


class Document(NamedTuple):
    text: str
    record: dict[str, Any]  # Holds those of `NAME_FIELDS` that the document has.


class Reader(Protocol):
    """Reads the shards of one file, in rising order."""

    ended: bool  # Whether it has tried to read beyond the last document.

    def batches(self, shard: int) -> Iterator[list[Document]]: ...

    def close(self) -> None: ...


def absolute(path: epath.PathLike) -> str:
    name = os.fspath(path)
    return name if is_remote(name) else os.path.realpath(os.path.expanduser(name))


def find_files(names: Sequence[str], left_out: tuple[str, ...]) -> list[CorpusFile]:
    """The files that the names stand for, each once. `left_out` holds the beginnings of paths to pass over."""
    files: dict[str, CorpusFile] = {}
    for name in names:
        if name.startswith(TFDS_PREFIX):
            start_tensorflow()
            from t0x.contamination.tfds import tfds_files

            found = tfds_files(name.removeprefix(TFDS_PREFIX))
        else:
            paths = (absolute(path) for path in _expand(name))
            found = [CorpusFile.at(path) for path in paths if not path.startswith(left_out)]
        if not found:
            raise T0xError(f"The corpus {name} matches no file. In a folder, .jsonl, .json and .txt (.gz) are read.")
        files |= {file.path: file for file in found}
    return list(files.values())


def _expand(name: str) -> list[epath.Path]:
    path = epath.Path(name).expanduser()
    if path.exists():
        matches = [path]
    elif is_remote(name):
        if "**" in name:
            raise T0xError(f"The corpus {name} has **, which works only on local files. Name the folder instead.")
        scheme, _, bucket, *pattern = name.split("/")
        matches = list(epath.Path(f"{scheme}//{bucket}").glob("/".join(pattern))) if pattern else []
    else:
        matches = [epath.Path(match) for match in glob.glob(str(path), recursive=True)]
    return [file for match in sorted(matches) for file in (_in_folder(match) if match.is_dir() else [match])]


def _in_folder(folder: epath.Path) -> list[epath.Path]:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files: list[epath.Path] = []
    others: list[epath.Path] = []
    for path in visible:
        if path.is_dir():
            files += _in_folder(path)
        else:
            (files if _TAKEN_FROM_FOLDERS.search(path.name) else others).append(path)
    if others:
        log.warning(
            "Not scanned, as not named .jsonl, .json or .txt: %d in %s, such as %s.",
            len(others),
            folder,
            others[0].name,
        )
    return files
