"""A draft as the suite that `t0x eval` would evaluate if it were saved, under each method that the editor shows."""

import dataclasses
from collections.abc import Sequence

import pydantic

from t0x.editor.draft import Draft
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError, unknown_name
from t0x.evaluation.methods import built_in_methods
from t0x.evaluation.methods.base import Method
from t0x.evaluation.suite import Suite, open_suite
from t0x.sources.rows import Rows
from t0x.tasks.catalog import Dataset
from t0x.tasks.own import OwnDataset
from t0x.tasks.splits import Source

# Each view's title, by its first word. Methods share a view if one is for drafts with choices and one for the rest.
VIEWS = {
    title.split()[0].lower(): title
    for title in sorted({method.editor_view for method in built_in_methods().values() if method.editor_view})
}
FIRST_VIEW = next(iter(VIEWS))

ROWS_SHOWN = 5
ROWS_CHECKED = 100  # Few enough to follow the typing.


class Editing(pydantic.BaseModel, frozen=True):
    """What the page is showing."""

    dataset: str
    split: str
    draft: Draft
    first_row: pydantic.NonNegativeInt = 0

    def method(self, view: str) -> Method:
        if view not in VIEWS:
            raise unknown_name("view", view, VIEWS)
        for method in built_in_methods().values():
            if method.editor_view == VIEWS[view] and method.needs_choices == bool(self.draft.answer_choices.strip()):
                return method
        raise T0xError("This needs answer choices.")

    def shown(self, rows: Rows) -> range:
        return range(rows.count)[min(self.first_row, max(0, rows.count - 1)) :][:ROWS_SHOWN]


def draft_suite(workspace: Workspace, editing: Editing, view: str, all_rows: bool = False) -> Suite:
    """It has one task."""
    given, name = workspace.settings, editing.dataset
    dataset = dataclasses.replace(workspace.dataset(name), templates=(editing.draft.template(name),))
    size = (
        {"limit": None, "sample": None} if all_rows else {} if given.limit else {"sample": given.sample or ROWS_CHECKED}
    )
    settings = given.changed(tasks=(name,), split=editing.split, method=editing.method(view), **size)
    return open_suite(settings, _OpenRows(dataset, workspace.rows(name, editing.split)))


def on_rows(suite: Suite, numbers: Sequence[int]) -> Suite:
    return dataclasses.replace(suite, tasks=[dataclasses.replace(task, row_numbers=numbers) for task in suite.tasks])


class _OpenRows(Source):
    """Each draft makes a new dataset, whose rows a plain source would read again."""

    def __init__(self, dataset: OwnDataset, rows: Rows) -> None:
        super().__init__(own=[dataset])
        self._rows = dataset.with_field_names(rows)

    def rows(self, dataset: Dataset, split: str) -> Rows:
        return self._rows
