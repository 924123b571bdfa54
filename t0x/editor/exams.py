"""A draft as the exam that `t0x eval` would set if it were saved."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pydantic

from t0x.editor.draft import Draft
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.exam import Exam, prepare_exam
from t0x.evaluation.settings import EvalSettings, Method
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset
from t0x.tasks.own import OwnDataset
from t0x.tasks.splits import Source, TaskRows

View = Literal["direct", "flipped", "mcp"]

ROWS_SHOWN = 5
ROWS_CHECKED = 100  # Few enough to follow the typing.


class Editing(pydantic.BaseModel, frozen=True):
    """What the page is showing."""

    dataset: str
    split: str
    draft: Draft
    first_row: pydantic.NonNegativeInt = 0

    def method(self, view: View) -> Method:
        if self.draft.answer_choices.strip():
            return "rank" if view == "direct" else view
        if view != "direct":
            raise T0xError("This needs answer choices.")
        return "generate"

    def shown(self, rows: Rows) -> range:
        return range(rows.count)[min(self.first_row, max(0, rows.count - 1)) :][:ROWS_SHOWN]


def draft_exam(workspace: Workspace, editing: Editing, view: View, all_rows: bool = False) -> Exam:
    """It has one part."""
    given, name = workspace.settings, editing.dataset
    dataset = dataclasses.replace(workspace.dataset(name), templates=(editing.draft.template(name),))
    size = {"limit": given.limit} if given.limit else {"sample": given.sample or ROWS_CHECKED}
    own = {"tasks": (name,), "split": editing.split, "method": editing.method(view), **({} if all_rows else size)}
    settings = EvalSettings.checked(given.model_dump(include={"model", "unlabelled", "input_eos"}) | own)
    return prepare_exam(settings, _OpenRows(dataset, workspace.rows(name, editing.split)))


def on_rows(exam: Exam, numbers: Sequence[int]) -> Exam:
    return _ChosenRows(**vars(exam), numbers=numbers)


@dataclass(frozen=True)
class _ChosenRows(Exam):
    numbers: Sequence[int]

    def row_numbers(self, part: TaskRows) -> Sequence[int]:
        return self.numbers


class _OpenRows(Source):
    """Each draft makes a new dataset, whose rows a plain source would read again."""

    def __init__(self, dataset: OwnDataset, rows: Rows) -> None:
        super().__init__(own=[dataset])
        self._rows = dataset.with_field_names(rows)

    def rows(self, dataset: Dataset, split: str) -> Rows:
        return self._rows
