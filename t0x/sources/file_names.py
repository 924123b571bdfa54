"""What the paths of a user's files say of them: the dataset's name, and the split."""

import glob
import os
import re
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence

from etils import epath

from t0x.runtime.paths import absolute

FILE_SUFFIX = re.compile(r"\.(jsonl?|ndjson|[ct]sv|tab|txt|parquet|arrow|xlsx?)(\.gz)?$", re.IGNORECASE)

_SPLITS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(["test", "testing"], "test")
_SPLITS |= dict.fromkeys(["validation", "valid", "val", "eval", "dev"], "validation")
_WORD = re.compile(r"[a-z]+")
_SHARD_OR_WILDCARD = re.compile(r"([\W\d_]+of(?=[\W\d_]))?[\W\d_]*([*?\[].*)?$")


def dataset_name(paths: Sequence[str]) -> str:
    """That of one file. For several, the nearest name that they share and that says more than their split."""
    if not paths:
        return "data"
    if len(paths) == 1 and (path := epath.Path(paths[0]).expanduser()).exists() and not path.is_dir():
        name = FILE_SUFFIX.sub("", path.name)
    else:
        name = next((name for name in _shared_names(paths) if name.lower() not in _SPLITS), "")
    return name.replace(",", "_").strip() or "data"  # Commas separate the names of tasks.


def split_name(paths: Sequence[str], files: Sequence[epath.Path]) -> str | None:
    """The split with which the names of all the `files` end, or else the name that their `paths` share."""
    for names in ([_without_number(file.name) for file in files], list(_shared_names(paths))[:1]):
        words = {"".join(_WORD.findall(name.lower())[-1:]) for name in names}
        if len(words) == 1 and words <= _SPLITS.keys():
            return words.pop()
    return None


def by_split(files: Sequence[epath.Path], root: epath.Path) -> dict[str, list[epath.Path]]:
    """By what their paths say below `root`. Those that name no one split come under ''."""
    words = {}
    for file in files:
        named = [x for x in _SPLITS if x in _WORD.findall(str(file.relative_to(root)).lower())]
        words[file] = named[0] if len({_SPLITS[x] for x in named}) == 1 else ""
    # MMLU has `dev` beside `val`. They are two splits, so only the first of the usual words is renamed.
    usual = {_SPLITS[word]: word for word in reversed(_SPLITS) if word in words.values()}
    renamed, found = {word: split for split, word in usual.items()}, defaultdict(list)
    for file, word in words.items():
        found[renamed.get(word, word)].append(file)
    return dict(found)


def _shared_names(paths: Sequence[str]) -> Iterator[str]:
    """What the paths' own names have in common, and then the folders that hold them all, the nearest first."""
    given = [epath.Path(path).expanduser() for path in paths]
    # A file may be a link to one with no real name, as in the Hub's cache.
    whole = [absolute(path) if path.is_dir() else absolute(path.parent) / path.name for path in given]
    names = [FILE_SUFFIX.sub("", path.name) for path in whole]
    shared = os.path.commonprefix(names)  # noqa: RUF071
    if any(name[len(shared) : len(shared) + 1].isalpha() for name in names):  # `train` and `test` share no word.
        shared = shared.rstrip(string.ascii_letters)
    if shared := shared if len(whole) == 1 and whole[0].is_dir() else _without_number(shared):
        yield shared
    for folder in whole[0].parents if whole else ():
        if not glob.has_magic(folder.name) and all(folder in path.parents for path in whole):
            yield folder.name


def _without_number(name: str) -> str:
    return _SHARD_OR_WILDCARD.sub("", FILE_SUFFIX.sub("", name), count=1)
