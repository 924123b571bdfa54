"""Rows that lie in several files: a list of them, a glob, a folder of shards, or a folder saved by `datasets`."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from etils import epath

from t0x.errors import T0xError, first_line
from t0x.runtime.paths import absolute, is_remote
from t0x.sources.file_names import by_split
from t0x.sources.files import FORMATS, format_of, read_file
from t0x.sources.rows import Rows, concatenated

Location = str | os.PathLike[str]

_NOT_ROWS = re.compile(r"[._].*|(readme|license|dataset_infos?|dataset_dict)(\..*)?", re.IGNORECASE)
_UNREADABLE = re.compile(r"\.(xlsx?|feather|zip|zst|bz2|xz)$", re.IGNORECASE)  # Rows, which are not to be passed over.


def locations_in(data: Any) -> list[str]:
    """The paths that `data` is, or none if it is rows."""
    given = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(path) for path in given] if all(isinstance(path, str | os.PathLike) for path in given) else []


def read_files(locations: Sequence[Location], fields: Collection[str] = (), lines_as: str | None = None) -> Rows:
    """The rows of all the files, one file after another."""
    return concatenated([read_file(file, fields, lines_as) for file in find_files(locations)])


def find_files(locations: Sequence[Location]) -> list[epath.Path]:
    files = [file for location in locations for file in _files_at(epath.Path(location).expanduser())]
    for file, count in Counter(map(absolute, files)).items():
        if count > 1:
            raise T0xError(f"The data names {file} {count} times, so its rows would count more than once.")
    return files


def splits_in(location: Location) -> dict[str, list[epath.Path]]:
    """The files of each split, if this is a folder or a glob that holds several splits."""
    path = epath.Path(location).expanduser()
    if glob.has_magic(str(path)) and not path.exists():
        found = by_split(_files_at(path), _root_of(path))
        return found if len(found) > 1 and "" not in found else {}
    if not path.is_dir() or (path / "state.json").exists():
        return {}
    if (path / "dataset_dict.json").exists():
        return {split: [path / split] for split in _listed(path / "dataset_dict.json", "splits")}
    found = by_split(_shards(path), path)
    if len(found) > 1 and "" in found:
        raise T0xError(
            f"The files in {path} are named for splits, but {found[''][0].name} is for no one split. Name the "
            "files themselves, or give a glob."
        )
    return found if len(found) > 1 else {}


def _files_at(path: epath.Path) -> list[epath.Path]:
    if path.is_dir():
        if (path / "state.json").exists() and (path / "dataset_info.json").exists():
            return [path / name for name in _listed(path / "state.json", "_data_files", "filename")]
        if splits := splits_in(path):
            raise T0xError(
                f"{path} holds the splits {', '.join(splits)}. Give it by itself, or name one split's files."
            )
        return _shards(path)
    if path.exists():
        return [path]
    if not glob.has_magic(str(path)):
        raise T0xError(f"The data file {path} does not exist.")
    if not (matches := sorted((x for x in _matches(path) if not _NOT_ROWS.fullmatch(x.name)), key=_natural_order)):
        raise T0xError(f"No data file matches {path}.")
    return [file for match in matches for file in _files_at(match)]


def _matches(pattern: epath.Path) -> Iterator[epath.Path]:
    if not is_remote(str(pattern)):
        return map(epath.Path, glob.iglob(str(pattern), recursive=True))
    root = _root_of(pattern)
    if "**" not in (rest := str(pattern.relative_to(root))):
        return root.glob(rest)
    from fsspec.utils import glob_translate  # epath refuses `**`.

    wanted = re.compile(glob_translate(rest))
    return (file for file in (_walk(root) if root.is_dir() else ()) if wanted.match(str(file.relative_to(root))))


def _root_of(pattern: epath.Path) -> epath.Path:
    return next(parent for parent in pattern.parents if not glob.has_magic(str(parent)))


def _shards(folder: epath.Path) -> list[epath.Path]:
    files = sorted((x for x in _walk(folder) if format_of(x) or _UNREADABLE.search(x.name)), key=_natural_order)
    if not files:
        raise T0xError(f"The folder {folder} holds no data file. t0x reads {', '.join(FORMATS)}.")
    if len(examples := {format_of(file): file.name for file in files}) > 1:
        raise T0xError(
            f"The folder {folder} holds files of several formats, such as {' and '.join(examples.values())}. Give a "
            "glob for those that are rows."
        )
    return files


def _walk(folder: epath.Path) -> Iterator[epath.Path]:
    for path in (path for path in folder.iterdir() if not _NOT_ROWS.fullmatch(path.name)):
        yield from _walk(path) if path.is_dir() else [path]


def _natural_order(path: epath.Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _listed(file: epath.Path, key: str, inner: str | None = None) -> list[str]:
    try:
        return [str(item[inner] if inner else item) for item in json.loads(file.read_text())[key]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise T0xError(f"{file} is not as `datasets` saves it: {first_line(error)}") from error
