"""Opening the splits that a job needs, and reporting those that are missing."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from t0x.errors import T0xError, unknown_name
from t0x.prompts.p3 import p3
from t0x.settings import Settings
from t0x.sources.rows import DownloadError, MissingDataError
from t0x.tasks.catalog import CATALOG, Dataset, Role, datasets_with
from t0x.tasks.labels import own_labels_of
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.own import OwnDataset, own_dataset
from t0x.tasks.p3_rows import MissingTemplateError
from t0x.tasks.source import Source, TaskRows, has_own_rows
from t0x.tasks.task import Task

log = logging.getLogger(__name__)

FOR_THE_CATALOG = ("data_dir", "data_source", "download_missing")


def open_source(settings: Settings, names: Iterable[str], split: str | None, also_named: Iterable[str] = ()) -> Source:
    """With the user's own datasets, for which `split` is what one table of rows stands for.

    `names` are the tasks that were asked for, and `also_named` those that a training run evaluates.
    """
    own, named = [], list(names)
    for name, entry in settings.own_datasets.items():
        for key in entry.keys() - {"data", "templates", "labels"}:
            raise unknown_name(f"key of {name!r} in OWN_DATASETS", key, ("data", "templates", "labels"))
        own.append(own_dataset(**{"labels": settings.labels, **entry}, name=name, split=split))
    if settings.data is not None:
        own.append(own_dataset(settings.data, settings.templates, labels=settings.labels, split=split))
    elif settings.templates is not None:
        if len(named) != 1 or not _is_known(named[0]):
            raise T0xError("Your templates need rows: give --data FILE, or name one dataset with --tasks.")
        own.append(own_dataset(None, settings.templates, named[0], settings.labels))
    if settings.labels and not any(map(_has_index_labels, own)):
        raise T0xError(
            "--labels (LABELS in gin) is for templates of yours that index their choices with a label, as in "
            "`answer_choices[label]`, and there is none."
        )
    given = [name for name in FOR_THE_CATALOG if not settings.is_default(name)]
    if given and own and not _reads_the_catalog(settings, [*named, *also_named], own):
        raise T0xError(f"--{given[0]} ({given[0].upper()} in gin) is for the catalog's datasets, and none is named.")
    if settings.data_source == "p3" and getattr(settings, "train_sample", None):
        raise T0xError(
            "TRAIN_SAMPLE takes the same rows for all of a dataset's templates, and P3 does not say which row a prompt "
            "came from. Use another DATA_SOURCE."
        )
    return Source.of(settings, own)


def _reads_the_catalog(settings: Settings, names: Sequence[str], own: Sequence[Dataset]) -> bool:
    if settings.mixture_or_task_module or not all(map(has_own_rows, own)):
        return True
    by_name = {dataset.name: dataset for dataset in own}
    return bool(names) and any(task.dataset.name not in by_name for task in find_tasks(names, own=by_name))


def _is_known(name: str) -> bool:
    return name in CATALOG or name.startswith("bigbench/") or name in p3().datasets


def _has_index_labels(dataset: Dataset) -> bool:
    templates = dataset.templates if isinstance(dataset, OwnDataset) else ()
    return any(label.is_index for template in templates for label in own_labels_of(template))


Split = str | Mapping[str, str] | None  # One for all datasets, one for some of them, or each one's default.


@dataclass
class Opened:
    found: list[TaskRows] = field(default_factory=list)
    also: dict[Task, TaskRows] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # The cause, by "dataset split".
    on_request: dict[str, str] = field(default_factory=dict)  # Those of `missing` that an evaluation goes on without.
    failed: dict[str, str] = field(default_factory=dict)  # Those of `missing` whose download failed.

    @property
    def required(self) -> dict[str, str]:
        """The rest of `missing`."""
        return {label: cause for label, cause in self.missing.items() if label not in self.on_request}


def open_tasks(
    tasks: Sequence[Task], split: Split, source: Source, also: Split = None, with_target: bool = True
) -> Opened:
    """Each task's rows in `split`, and in the split `also` if there is one; and all that is missing."""
    opened = Opened()

    def open_split(task: Task, name: str | None, with_target: bool) -> TaskRows | None:
        stored = task.stored_split(name)
        if (label := f"{task.dataset.name} {stored}") not in opened.missing:
            try:
                return source.task_rows(task, stored, with_target)
            except MissingDataError as error:
                if isinstance(error, MissingTemplateError):  # The dataset's other tasks may be there.
                    label = f"{task.name} {stored}"
                opened.missing[label] = str(error)
                if isinstance(error, DownloadError):
                    opened.failed[label] = str(error)
                if task.dataset.on_request:
                    opened.on_request[label] = str(error)
        return None

    for task in (task for task in tasks if task.covers(_split_of(task, split))):
        part = open_split(task, _split_of(task, split), with_target)
        # Outside the catalog, only looking can tell whether a dataset has a validation split.
        has_failed = f"{task.dataset.name} validation" in opened.failed
        if not (part or has_failed or _split_of(task, split) or task.dataset.name in CATALOG):
            part = open_split(task, "test", with_target)
            opened.missing.pop(f"{task.dataset.name} validation" if part else "", None)
        other = open_split(task, _split_of(task, also), True) if also else None
        if part and (other or not also):
            opened.found.append(part)
            opened.also |= {task: other} if other else {}
    # P3's rows come task by task, and a dataset that is reported as missing must not count in part.
    opened.found = [part for part in opened.found if f"{part.task.dataset.name} {part.split}" not in opened.missing]
    return opened


def _split_of(task: Task, split: Split) -> str | None:
    return split.get(task.dataset.name) if isinstance(split, Mapping) else split


def require_tasks(
    tasks: Sequence[Task],
    split: Split,
    source: Source,
    *,
    skip_missing: bool = False,
    for_training: bool = False,
    also: Split = None,
    with_target: bool = True,
) -> Opened:
    """`open_tasks`, with one error for all that is missing, unless told to go on without it.

    An evaluation need not be told so of a dataset that is given out only on request. A training mixture must be.
    """
    for name in split.keys() - {*CATALOG, *(task.dataset.name for task in tasks)} if isinstance(split, Mapping) else ():
        raise unknown_name("dataset in SPLIT", name, CATALOG)
    opened = open_tasks(tasks, split, source, also, with_target)
    may_go_on = skip_missing or not (for_training or opened.required)
    if opened.missing and not (may_go_on and opened.found):
        advice = (
            "Save each as <dataset>/<split>.jsonl.gz, .jsonl or .parquet in the data folder (--data_dir, DATA_DIR), "
            "with the Hub's field names."
        )
        if opened.required and not source.may_download:
            advice += " --download_missing (DOWNLOAD_MISSING = True) downloads what the folder lacks."
        if opened.failed:
            advice = f"What was downloaded is kept, so the same command goes on from there. {advice}"
        if source.is_hub and opened.missing.keys() & {f"{dataset.name} train" for dataset in datasets_with(Role.T0)}:
            advice += " --data_source p3 (DATA_SOURCE = 'p3') reads the T0 authors' own rendered prompts instead."
        if opened.found:
            advice += " --skip_missing (SKIP_MISSING = True) goes on with the rest."
        listing = "".join(f"\n  {label}: {cause}" for label, cause in opened.missing.items())
        raise MissingDataError(f"Missing data:{listing}\n{advice}")
    if not opened.found:
        raise T0xError(f"None of the tasks has a split named {split!r}.")
    if opened.missing:
        log.warning(
            "Going on with %d of %d tasks. Missing: %s.", len(opened.found), len(tasks), ", ".join(opened.missing)
        )
    return opened
