"""What the page is showing, as the suite that `t0x eval` would evaluate."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pydantic

from t0x.editor.draft import Draft
from t0x.editor.workspace import Workspace
from t0x.evaluation.methods import as_method
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import Suite, open_suite, row_numbers_of
from t0x.prompts.template import TemplateError
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset
from t0x.tasks.dataset_tasks import tasks_of
from t0x.tasks.own import OwnDataset
from t0x.tasks.source import Source, TaskRows
from t0x.tasks.task import Direction

SAMPLE = 100  # Few enough rows for the checks to follow the typing.
_NEEDS_CHOICES = "This method needs answer choices. Give some, as in `bad ||| good`, or choose another method."


class Place(pydantic.BaseModel, frozen=True):
    dataset: str
    split: str


class Editing(Place, frozen=True):
    draft: Draft
    method: str = ""  # If empty, the one that `t0x eval` would choose.


def sampled_rows(workspace: Workspace, place: Place) -> Sequence[int]:
    """The numbers of the rows that are shown, checked and scored. They do not depend on the draft."""
    task = tasks_of(workspace.dataset(place.dataset))[0]
    rows = TaskRows(task, place.split, workspace.rows(place.dataset, place.split))
    return row_numbers_of(rows, _sampling(workspace.settings))


def draft_suite(workspace: Workspace, editing: Editing, direction: Direction, **changes: Any) -> Suite:
    """It has one task. `direction` is the one in which the model was trained, and `changes` are to the settings."""
    name = editing.dataset
    template = editing.draft.template(name)
    if editing.method and as_method(editing.method).needs_choices and not template.answer_choices:
        raise TemplateError(template, "answer_choices", _NEEDS_CHOICES)
    dataset = dataclasses.replace(workspace.dataset(name), templates=(template,))
    asked = {"tasks": (name,), "split": editing.split, "method": editing.method or None}
    settings = _sampling(workspace.settings).changed(**asked | changes)
    return open_suite(settings, _OpenRows(dataset, workspace.rows(name, editing.split)), direction)


def _sampling(settings: EvalSettings) -> EvalSettings:
    return settings if settings.limit or settings.sample else settings.changed(sample=SAMPLE)


class _OpenRows(Source):
    """Each draft makes a new dataset, whose rows a plain source would read again."""

    def __init__(self, dataset: OwnDataset, rows: Rows) -> None:
        super().__init__(own=[dataset])
        self._rows = dataset.with_field_names(rows)

    def rows(self, dataset: Dataset, split: str) -> Rows:
        return self._rows
