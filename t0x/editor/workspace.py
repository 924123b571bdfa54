"""The datasets that the editor offers: their splits, rows and templates, and where new templates are saved."""

import dataclasses
import logging
import threading
from collections import defaultdict
from pathlib import Path

from t0x.editor.draft import Draft
from t0x.editor.template_file import TemplateFile
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.p3 import p3
from t0x.runtime.paths import is_remote
from t0x.sources.rows import Rows
from t0x.tasks.catalog import CATALOG, find_dataset
from t0x.tasks.dataset_tasks import bare_tasks_of, tasks_of
from t0x.tasks.own import OwnDataset, own_dataset
from t0x.tasks.source import SPLIT_SUFFIXES, Source

log = logging.getLogger(__name__)

_BLANK = ({"jinja": ""},)  # A dataset of one's own must have a template.


class Workspace:
    """`settings.templates` is the file of the dataset that `settings` name. Others have theirs under `folder`."""

    def __init__(self, settings: EvalSettings, folder: Path) -> None:
        self.settings, self._folder = settings, folder.expanduser()
        self._source = Source.of(settings)
        # One for each split, so that a slow download holds up no other.
        self._reading: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._own: OwnDataset | None = None
        if settings.data is not None and settings.tasks:
            raise T0xError("Name a dataset or give --data, not both.")
        if settings.data is not None:
            self._own = self._declare(data=settings.data, split=str(settings.split) if settings.split else None)
        self.first = self._own.name if self._own else str(settings.tasks or "")  # The one that the page opens.
        self.names = self._names()
        self._file, self._borrowed = self._given_templates()
        if self.first:  # A fault in what was asked for belongs on the command line.
            saved = tuple(entry.template for entry in self.file(self.first).entries())
            if self._own:  # The templates' fields tell which line of a table is its header.
                self._own = dataclasses.replace(self._own, templates=saved or self._own.templates)
                self.rows(self.first, self.splits(self.first)[0])

    def dataset(self, name: str) -> OwnDataset:
        """With no draft in it yet."""
        if name not in self.names:
            raise unknown_name("dataset", name, self.names)
        return self._own if self._own and name == self.first else self._declare(name=name)

    def is_own(self, name: str) -> bool:
        """Whether its rows are those of --data."""
        return self._own is not None and name == self.first

    def splits_to_download(self, name: str) -> list[str]:
        return [split for split in self.splits(name) if self._source.must_download(self.dataset(name), split)]

    def splits(self, name: str) -> list[str]:
        """As they are stored, with the one to open first."""
        dataset = self.dataset(name)
        tasks = tasks_of(dataset)  # One for each round.
        splits = self._splits_on_disk(name) if dataset is not self._own else []
        splits = splits or [task.stored_split(split) for split in dataset.splits for task in tasks]
        asked = tasks[0].stored_split(str(self.settings.split)) if self.settings.split else None
        if asked and name == self.first:
            splits.append(asked)
        return sorted(dict.fromkeys(splits), key=lambda split: (split != asked, split != tasks[0].stored_split(None)))

    def rows(self, name: str, split: str) -> Rows:
        if split not in (splits := self.splits(name)):
            raise unknown_name(f"split of {name}", split, splits)
        with self._reading[name, split]:
            return self._source.rows(self.dataset(name), split)

    def file(self, name: str) -> TemplateFile:
        usual = self._folder / self.dataset(name).name / "templates.yaml"
        return TemplateFile(
            self._file if self._file and name == self.first else usual, name, not self.settings.unlabelled
        )

    def built_in(self, name: str) -> list[Draft]:
        """P3's templates, or t0x's one prompt for a dataset that P3 lacks. They can only be saved as copies."""
        if self._borrowed and name == self.first:
            name = self._borrowed
        elif self.is_own(name):
            return []
        dataset = find_dataset(name)
        templates = dict.fromkeys(task.template for task in (*tasks_of(dataset), *bare_tasks_of(dataset)))
        return [Draft.of(template, f"Adapted from the {template}.") for template in templates]

    def _declare(self, data: str | None = None, name: str | None = None, split: str | None = None) -> OwnDataset:
        dataset = own_dataset(data, _BLANK, name, self.settings.labels, split)
        assert isinstance(dataset, OwnDataset)
        return dataset

    def _names(self) -> list[str]:
        try:
            published = sorted({*CATALOG, *p3().datasets})
        except T0xError as error:
            if not self._own:
                raise
            log.warning("Only your own data is offered. %s", error)
            published = []
        if self.first and not self._own and self.first not in published and not self.first.startswith("bigbench/"):
            raise unknown_name("dataset", self.first, published)
        if (folder := self._source.data_dir) and not self.settings.download_missing:
            published = [name for name in published if (folder / name).is_dir()]
        if not (names := list(dict.fromkeys(filter(None, [self.first, *published])))):
            raise T0xError(f"The data folder {folder} has no dataset that t0x knows. Give your own rows with --data.")
        return names

    def _given_templates(self) -> tuple[Path | None, str | None]:
        """--templates as a file, or as the dataset whose templates are borrowed."""
        if (given := self.settings.templates) is None:
            return None, None
        if not self.first:
            raise T0xError("Your templates need rows: give --data FILE, or name a dataset.")
        if is_remote(given):
            raise T0xError(f"The editor saves to local files only, and {given} is not one.")
        if (path := Path(given).expanduser()).is_file() or path.suffix.lower() in (".yaml", ".yml"):
            return path, None
        if given not in p3().datasets:
            raise T0xError(f"--templates takes a .yaml file, new or not, or a dataset of P3, and {given} is neither.")
        return None, given

    def _splits_on_disk(self, name: str) -> list[str]:
        if self._source.data_dir is None or not (folder := self._source.data_dir / name).is_dir():
            return []
        files = sorted(file.name for file in folder.iterdir())
        return [file.removesuffix(end) for file in files for end in SPLIT_SUFFIXES if file.endswith(end)]
