"""A user's own datasets: rows from a file, the Hub or memory, with templates from a file, P3 or Python, or none."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from t0x.errors import T0xError, near_matches, unknown_name
from t0x.prompts.names import plain_name
from t0x.prompts.p3 import p3
from t0x.prompts.template import Template
from t0x.prompts.yaml_file import MAX_FILE_BYTES, parse_templates, templates_from
from t0x.runtime.paths import absolute, is_remote
from t0x.sources.file_names import FILE_SUFFIX, dataset_name, split_name
from t0x.sources.hub import read_hub
from t0x.sources.memory import read_in_memory
from t0x.sources.rows import MissingDataError, Rows
from t0x.sources.shards import find_files, locations_in, read_files, splits_in
from t0x.tasks.bigbench import TASK_FILES
from t0x.tasks.catalog import CATALOG, Dataset, Role, bigbench_dataset, find_dataset
from t0x.tasks.labels import Reading
from t0x.tasks.row_formats import FIELDS, LINE_FIELD, RowFormat

_HUB_NAME = re.compile(r"([\w.-]+/[\w.-]+)(?::([\w.-]+))?")
# Shots come from the first split. With none named `validation`, the last is evaluated.
_SPLIT_ORDER = {"train": 0, "validation": 1, "test": 3, "dev": 4, "valid": 4, "val": 4}


@dataclass(frozen=True)
class OwnDataset(Dataset):
    templates: tuple[Template, ...] = ()
    labels: Reading | None = None
    # By split: paths, a DataFrame, a `datasets.Dataset` or a list of dicts. None for rows that are published.
    data: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    is_on_hub: bool = False  # Even when there is a data folder.
    row_format: RowFormat | None = None  # For rows that need no template.
    opened: Mapping[str, Rows] = field(default_factory=dict, compare=False, repr=False)  # To learn that format.

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        if self.row_format or not self.templates:
            return FIELDS
        return frozenset().union(*(template.fields for template in self.templates))

    def read(self, split: str) -> Rows:
        assert self.data is not None
        if split in self.opened:
            return self.opened[split]
        data = self.data[split]
        if locations := locations_in(data):
            return read_files(locations, self.fields, LINE_FIELD if self.fields is FIELDS else None)
        return read_in_memory(data, f"the {type(data).__name__} {self.name!r}")

    def with_field_names(self, rows: Rows) -> Rows:
        """Columns under the names that the templates use for them, and with no NaN."""
        names = functools.lru_cache(64)(functools.partial(_field_names, self.fields, self.name))
        return rows.map(lambda row: dict(zip(names(tuple(row)), map(_without_nan, row.values()), strict=True)))


def own_dataset(
    data: Any = None,
    templates: Any = None,
    name: str | None = None,
    labels: Reading | None = None,
    split: str | None = None,
) -> Dataset:
    """With no `data`, `name` is a published dataset.

    `split` is what one table of rows is taken for. By default that is the split in its files' names, or else `test`.
    """
    if labels not in (None, "index", "text"):
        raise unknown_name("reading of labels", str(labels), ("index", "text"))
    if len(locations_in(data)) == 1:
        [data] = locations_in(data)
    hub = _HUB_NAME.fullmatch(data) if isinstance(data, str) and not _is_meant_as_file(data) else None
    paths = [path for value in (data.values() if isinstance(data, Mapping) else [data]) for path in locations_in(value)]
    if templates is None and not hub and (task_file := _bigbench_file(paths)):
        return bigbench_dataset(absolute(task_file).parent.name, str(task_file))
    first = locations_in(next(iter(data.values()), None)) if isinstance(data, Mapping) else paths
    name = name or (data if hub else dataset_name(first or paths[:1]))
    own: dict[str, Any] = {"templates": () if templates is None else _read_templates(templates, name), "labels": labels}
    if data is None and templates is None:
        raise T0xError(f"Your dataset {name} needs data, templates or both.")
    if data is None:
        return OwnDataset(**vars(find_dataset(name)), **own)
    if hub:
        dataset = OwnDataset(name, "own", Role(0), 0, hub[1], hub_config=hub[2] or "", is_on_hub=True, **own)
        return _with_format(dataset, _any_hub_split(dataset, split or "validation")) if templates is None else dataset
    if isinstance(data, Mapping):
        by_split = dict(data)
    elif not (by_split := dict(splits_in(data)) if isinstance(data, str) else {}):
        by_split = {split or split_name(paths, find_files(paths)) or "test": data}
    if not by_split:
        raise T0xError(f"The data of {name} has no split.")
    for value in by_split.values():
        find_files(locations_in(value))
    splits = tuple(sorted(by_split, key=lambda split: _SPLIT_ORDER.get(split, 2)))
    dataset = OwnDataset(name, "own", Role(0), 0, "", splits=splits, data=by_split, **own)
    if templates is not None:
        return dataset
    sample = split if split and split in by_split else dataset.default_split
    return _with_format(dataclasses.replace(dataset, opened={sample: (rows := dataset.read(sample))}), rows)


def _with_format(dataset: OwnDataset, rows: Rows) -> OwnDataset:
    row_format = RowFormat.of(rows, dataset.name)
    return dataclasses.replace(dataset, templates=(row_format.template(dataset.name),), row_format=row_format)


def _any_hub_split(dataset: OwnDataset, preferred: str) -> Rows:
    errors = []
    for split in dict.fromkeys([preferred, "validation", "test", "train"]):
        try:
            return read_hub(dataset.hub_id, dataset.subset, split)
        except MissingDataError as error:
            errors.append(error)
    raise errors[0]


def _bigbench_file(paths: Sequence[str]) -> epath.Path | None:
    given = epath.Path(paths[0]).expanduser() if len(paths) == 1 else None
    if given is None or given.name.endswith(TASK_FILES):
        return given
    return next((given / name for name in TASK_FILES if given.is_dir() and (given / name).exists()), None)


def _is_meant_as_file(name: str) -> bool:
    return bool(FILE_SUFFIX.search(name)) or epath.Path(name).parent.exists()


def _read_templates(given: Any, dataset: str) -> tuple[Template, ...]:
    if isinstance(given, str) and (one := _one_of_a_file(given, dataset)):
        return (one,)
    if not isinstance(given, str | os.PathLike) or "{" in os.fspath(given):
        return tuple(templates_from([given] if isinstance(given, str) else given, dataset, "`templates`"))
    if (path := epath.Path(given).expanduser()).is_file():
        return _read_template_file(path, dataset)
    if path.suffix.lower() in (".yaml", ".yml") or not (given in CATALOG or given in p3().datasets):
        raise T0xError(f"The template file {given} does not exist.")
    return tuple(dataclasses.replace(template, dataset=dataset) for template in p3().templates(str(given)))


def _read_template_file(path: epath.Path, dataset: str) -> tuple[Template, ...]:
    with path.open("rb") as file:
        return tuple(parse_templates(file.read(MAX_FILE_BYTES + 1), dataset, str(path)))


def _one_of_a_file(given: str, dataset: str) -> Template | None:
    """For `FILE:NAME`. Either part may hold colons too, so each colon is tried."""
    for colon in re.finditer(":(?!//)", given):
        file, name = given[: colon.start()], given[colon.end() :]
        if "{" not in file and _is_file(file):
            by_name = {one.name: one for one in _read_template_file(epath.Path(file).expanduser(), dataset)}
            if name not in by_name:
                raise T0xError(f"{file} has no template named {name!r}.{near_matches(name, by_name)}")
            return by_name[name]
    return None


def _is_file(text: str) -> bool:
    """`text` may be the start of a template, which can be too long for a path."""
    return epath.Path(text).is_file() if is_remote(text) else os.path.isfile(os.path.expanduser(text))


def _field_names(fields: Collection[str], dataset: str, columns: Sequence[Any]) -> list[str]:
    names = list(map(str, columns))
    for wanted in sorted(set(fields) - set(names)):
        alike = [name for name in names if plain_name(name) == plain_name(wanted) and name not in fields]
        if len(alike) > 1:
            raise T0xError(f"The columns {' and '.join(map(repr, alike))} of {dataset} could both be {wanted!r}.")
        names = [wanted if name in alike else name for name in names]
    return names


def _without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
