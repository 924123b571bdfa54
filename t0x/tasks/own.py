"""A user's own datasets: rows from a file, the Hub or memory, with templates from a file, P3 or Python."""

import dataclasses
import functools
import json
import math
import os
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from t0x.errors import T0xError, unknown_name
from t0x.prompts.p3 import p3
from t0x.prompts.template import Row, Template
from t0x.prompts.yaml_file import MAX_FILE_BYTES, parse_templates, templates_from
from t0x.runtime.paths import absolute
from t0x.sources.files import read_file
from t0x.sources.rows import Rows
from t0x.sources.tables import plain_name
from t0x.tasks.catalog import CATALOG, Dataset, Role, bigbench_dataset, find_dataset
from t0x.tasks.own_task import Reading

_HUB_NAME = re.compile(r"([\w.-]+/[\w.-]+)(?::([\w.-]+))?")
_FILE_SUFFIX = re.compile(r"\.(jsonl?|ndjson|[ct]sv|tab|txt|parquet|xlsx?)(\.gz)?$", re.IGNORECASE)
_SPLIT_ORDER = ("train", "validation", "test")


@dataclass(frozen=True)
class OwnDataset(Dataset):
    templates: tuple[Template, ...] = ()
    labels: Reading | None = None
    # By split: a path, a DataFrame, a `datasets.Dataset` or a list of dicts. None for rows that are published.
    data: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    is_on_hub: bool = False  # Even when there is a data folder.

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        return frozenset().union(*(template.fields for template in self.templates))

    def read(self, split: str) -> Rows:
        assert self.data is not None
        data = self.data[split]
        if isinstance(data, str | os.PathLike):
            return read_file(epath.Path(data).expanduser(), self.fields)
        return _rows_in_memory(data, f"the {type(data).__name__} {self.name!r}")

    def with_field_names(self, rows: Rows) -> Rows:
        """Columns under the names that the templates use for them, and with no NaN."""
        names = functools.lru_cache(64)(functools.partial(_field_names, self.fields, self.name))
        return rows.map(lambda row: dict(zip(names(tuple(row)), map(_plain, row.values()), strict=True)))


def own_dataset(
    data: Any = None, templates: Any = None, name: str | None = None, labels: Reading | None = None, split: str = "test"
) -> Dataset:
    """`split` is what one table of rows is taken for. With no `data`, `name` is a published dataset."""
    if labels not in (None, "index", "text"):
        raise unknown_name("reading of labels", str(labels), ("index", "text"))
    by_split = dict(data) if isinstance(data, Mapping) else {split: data}
    paths = [os.fspath(value) for value in by_split.values() if isinstance(value, str | os.PathLike)]
    hub = _HUB_NAME.fullmatch(data) if isinstance(data, str) and not _is_meant_as_file(data) else None
    if templates is None and paths and not hub and paths[0].endswith(("task.json", "task.json.gz")):
        return bigbench_dataset(absolute(epath.Path(paths[0])).parent.name, paths[0])
    if templates is None:
        raise T0xError("Your data needs templates: give --templates FILE.yaml (TEMPLATES in gin).")
    name = name or (data if hub else _name_of(paths[0]) if paths else "data")
    own: dict[str, Any] = {"templates": _read_templates(templates, name), "labels": labels}
    if data is None:
        return OwnDataset(**vars(find_dataset(name)), **own)
    if hub:
        return OwnDataset(name, "own", Role(0), 0, hub[1], hub_config=hub[2] or "", is_on_hub=True, **own)
    for path in (path for path in paths if not epath.Path(path).expanduser().is_file()):
        raise T0xError(f"The data file {path} does not exist.")
    splits = tuple(sorted(by_split, key=lambda split: _SPLIT_ORDER.index(split) if split in _SPLIT_ORDER else 3))
    return OwnDataset(name, "own", Role(0), 0, "", splits=splits, data=by_split, **own)


def _name_of(file: str) -> str:
    """Commas separate the names of tasks."""
    return _FILE_SUFFIX.sub("", epath.Path(file).name).replace(",", "_").strip() or "data"


def _is_meant_as_file(name: str) -> bool:
    return bool(_FILE_SUFFIX.search(name)) or epath.Path(name).parent.exists()


def _read_templates(given: Any, dataset: str) -> tuple[Template, ...]:
    if not isinstance(given, str | os.PathLike) or "{" in os.fspath(given):
        return tuple(templates_from([given] if isinstance(given, str) else given, dataset, "`templates`"))
    if (path := epath.Path(given).expanduser()).is_file():
        with path.open("rb") as file:
            return tuple(parse_templates(file.read(MAX_FILE_BYTES + 1), dataset, str(path)))
    if path.suffix.lower() in (".yaml", ".yml") or not (given in CATALOG or given in p3().datasets):
        raise T0xError(f"The template file {given} does not exist.")
    return tuple(dataclasses.replace(template, dataset=dataset) for template in p3().templates(str(given)))


def _field_names(fields: Collection[str], dataset: str, columns: Sequence[Any]) -> list[str]:
    names = list(map(str, columns))
    for wanted in sorted(set(fields) - set(names)):
        alike = [name for name in names if plain_name(name) == plain_name(wanted) and name not in fields]
        if len(alike) > 1:
            raise T0xError(f"The columns {' and '.join(map(repr, alike))} of {dataset} could both be {wanted!r}.")
        names = [wanted if name in alike else name for name in names]
    return names


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _rows_in_memory(data: Any, origin: str) -> Rows:
    def where(index: int) -> str:
        return f"row {index} of {origin}"

    def read(index: int) -> Row:
        if hasattr(data, "iloc"):  # Column by column, since a row of a DataFrame turns whole numbers into floats.
            own = data.iloc[[index]].astype(object)
            return dict(own.where(own.notna(), None).iloc[0])
        if not isinstance(row := data[index], Mapping):
            raise T0xError(f"Cannot read {where(index)}: it is not a dict.")
        return row

    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise T0xError(f"Data must be a file, a Hub id, a DataFrame, a Dataset or a list of dicts, not {origin}.")
    rows = Rows(len(data), read, where=where)
    sample = json.dumps([read(index) for index in rows.spread(256)], default=str)
    return dataclasses.replace(rows, checksum=zlib.crc32(sample.encode()))
