"""Where rows come from: a folder, the Hugging Face Hub, TFDS, or the T0 authors' rendered prompts."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from etils import epath

from t0x.errors import T0xError, unknown_name
from t0x.prompts.template import Row
from t0x.settings import Settings
from t0x.sources.files import read_file
from t0x.sources.hub import read_hub, stored_path
from t0x.sources.rows import MissingDataError, Rows
from t0x.sources.trec import with_template_labels
from t0x.tasks.bigbench import TASK_FILES, read_bigbench
from t0x.tasks.catalog import CATALOG, Dataset, Role
from t0x.tasks.own import OwnDataset
from t0x.tasks.p3_rows import read_rendered
from t0x.tasks.task import Task

SPLIT_SUFFIXES = (".jsonl.gz", ".jsonl", ".parquet")
_MENDS: dict[str, Callable[[Row], Row]] = {
    "trec": with_template_labels,
    "samsum": lambda row: {key: value or "" for key, value in row.items()},  # A null would be printed as "None".
}


class Source:
    """Opens the splits of datasets, each once.

    Rows come from the folder `data_dir`, or without one from `name`, which is `hub`, `tfds` or `p3`. With
    `download_missing`, the folder comes first and `name` supplies the rest.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        name: str = "hub",
        own: Sequence[Dataset] = (),
        download_missing: bool = False,
    ) -> None:
        if name not in _PUBLISHED:
            raise unknown_name("data source", name, _PUBLISHED)
        if data_dir is not None and name != "hub" and not download_missing:
            raise T0xError(
                f"With a data folder, nothing is read from {name.upper()}. --download_missing (DOWNLOAD_MISSING = "
                "True) takes from there what the folder lacks"
                + (", and TFDS_DATA_DIR sets TFDS's own folder." if name == "tfds" else ".")
            )
        if data_dir is None and download_missing:
            raise T0xError("--download_missing needs a data folder (--data_dir). Without one, all rows are downloaded.")
        self.data_dir = None if data_dir is None else epath.Path(data_dir).expanduser()
        if self.data_dir is not None and not self.data_dir.is_dir():
            raise T0xError(f"The data folder {self.data_dir} does not exist.")
        self.own = {dataset.name: dataset for dataset in own}  # The user's datasets, which hide others of their names.
        self._published = name if data_dir is None or download_missing else None
        self._opened: dict[tuple[Dataset, str], Rows] = {}

    @classmethod
    def of(cls, settings: Settings, own: Sequence[Dataset] = ()) -> "Source":
        return cls(settings.data_dir, settings.data_source, own, settings.download_missing)

    @property
    def may_download(self) -> bool:
        return self._published is not None

    @property
    def is_hub(self) -> bool:
        return self._published == "hub"

    def must_download(self, dataset: Dataset, split: str) -> bool:
        """Whether `rows` may have to wait for a download. This itself asks no server."""
        if (dataset, split) in self._opened:
            return False
        is_own = isinstance(dataset, OwnDataset) and dataset.is_on_hub
        if not (is_own or self._is_published(dataset, split)):
            return False
        is_on_hub = is_own or self.is_hub
        return not (is_on_hub and stored_path(dataset.hub_id, dataset.subset, split).exists())

    def task_rows(self, task: Task, split: str, with_target: bool = True) -> "TaskRows":
        if self._published == "p3" and self._is_published(task.dataset, split):
            task, rows = read_rendered(task, split, with_target)
            return TaskRows(task, split, rows)
        rows = self.rows(task.dataset, split)
        return TaskRows(task.for_rows(rows, with_target), split, rows)

    def rows(self, dataset: Dataset, split: str) -> Rows:
        if (dataset, split) not in self._opened:
            rows = self._read(dataset, split)
            rows = rows.map(_MENDS[dataset.name]) if dataset.name in _MENDS and dataset.hub_id else rows
            self._opened[dataset, split] = dataset.with_field_names(rows) if isinstance(dataset, OwnDataset) else rows
        return self._opened[dataset, split]

    def _read(self, dataset: Dataset, split: str) -> Rows:
        if dataset.role & Role.BIG_BENCH:
            return self._read_bigbench(dataset, split)
        if isinstance(dataset, OwnDataset) and dataset.data is not None:
            if split not in dataset.data:
                raise MissingDataError(f"its data has only {', '.join(dataset.data)}")
            return dataset.read(split)
        if isinstance(dataset, OwnDataset) and dataset.is_on_hub:
            return read_hub(dataset.hub_id, dataset.subset, split)
        if len(files := self._files(dataset, split)) > 1:
            raise T0xError(f"Both {files[0]} and {files[1]} hold the {split} split. Keep one.")
        if files:
            return read_file(files[0])
        if self._downloads(dataset):
            return _PUBLISHED[str(self._published)](dataset, split)
        file = f"{self.data_dir / dataset.name if self.data_dir else dataset.name}/{split}.jsonl.gz"
        if dataset.on_request:
            raise MissingDataError(f"its owners give it out only on request; save it as {file} in the data folder")
        raise MissingDataError(f"no {file} (on the Hub: {dataset.hub_id})")

    def _read_bigbench(self, dataset: Dataset, split: str) -> Rows:
        if split != "test":
            raise MissingDataError("BIG-bench has only a test split, and must never be trained on")
        in_folder = [self.data_dir / dataset.name / name for name in TASK_FILES] if self.data_dir else []
        for file in [epath.Path(dataset.file).expanduser()] if dataset.file else in_folder:
            if file.exists():
                return read_bigbench(file)
        raise MissingDataError(
            f"no {dataset.file or f'{dataset.name}/task.json in the data folder'}; copy the task's folder from "
            "bigbench/benchmark_tasks in the google/BIG-bench repository"
        )

    def lacks(self, dataset: Dataset, split: str) -> bool:
        """Whether it is known, without reading anything, that there is no such split."""
        is_elsewhere = isinstance(dataset, OwnDataset) or dataset.role & Role.BIG_BENCH
        return not (is_elsewhere or self._downloads(dataset) or self._files(dataset, split))

    def _is_published(self, dataset: Dataset, split: str) -> bool:
        """Whether the split is to come from the source that was named."""
        is_elsewhere = (isinstance(dataset, OwnDataset) and has_own_rows(dataset)) or dataset.role & Role.BIG_BENCH
        return not is_elsewhere and self._downloads(dataset) and not self._files(dataset, split)

    def _downloads(self, dataset: Dataset) -> bool:
        """The Hub has no rows of a dataset that is given out on request. TFDS has them once they are prepared."""
        return self._published == "tfds" or (self.may_download and not dataset.on_request)

    def _files(self, dataset: Dataset, split: str) -> list[epath.Path]:
        names = [f"{split}{suffix}" for suffix in SPLIT_SUFFIXES] if self.data_dir else []
        return [file for name in names if (file := epath.Path(str(self.data_dir), dataset.name, name)).exists()]


def has_own_rows(dataset: Dataset) -> bool:
    return not isinstance(dataset, OwnDataset) or dataset.data is not None or dataset.is_on_hub


def _read_hub(dataset: Dataset, split: str) -> Rows:
    try:
        return read_hub(dataset.hub_id, dataset.subset, split, may_change=dataset.name not in CATALOG)
    except MissingDataError as error:
        raise type(error)(str(error) + f" (TFDS has it as {dataset.tfds_name})" * bool(dataset.tfds_name)) from error


def _read_tfds(dataset: Dataset, split: str) -> Rows:
    from t0x.sources.tfds import read_tfds

    if dataset.tfds_name is None:
        raise MissingDataError(f"TFDS has no builder for it (on the Hub: {dataset.hub_id})")
    return read_tfds(dataset.tfds_name, split, bool(dataset.rounds))


def _refuse_p3(dataset: Dataset, split: str) -> Rows:
    raise T0xError(f"P3 has only finished prompts, and this needs the fields of {dataset.name}. Use another source.")


_PUBLISHED: dict[str, Callable[[Dataset, str], Rows]] = {"hub": _read_hub, "tfds": _read_tfds, "p3": _refuse_p3}


@dataclass(frozen=True)
class TaskRows:
    """A task with the rows of one split."""

    task: Task
    split: str
    rows: Rows

    @property
    def name(self) -> str:
        """That of the rows, which the tasks of a dataset share unless each has its own rendered ones."""
        return f"{self.task.name if self.task.read_rendered else self.task.dataset.name} {self.split}"

    def fault(self, index: int, cause: object) -> T0xError:
        return T0xError(f"Cannot use {self.rows.where(index)} with the template {self.task.template.name!r}: {cause}.")
