"""The scored rows, a page at a time, each with its fields, its prompt and the answers of up to two tries."""

from typing import Any, Literal

import pydantic

from t0x.editor.comparison import compare
from t0x.editor.editing import Editing, sampled_rows
from t0x.editor.fields import shown_fields
from t0x.editor.model import LazyModel
from t0x.editor.preview import prompts
from t0x.editor.tries import Tries
from t0x.editor.workspace import Workspace

PAGE_SIZE = 5


class Paging(Editing, frozen=True):
    page: pydantic.NonNegativeInt = 0
    tries: tuple[int, ...] = pydantic.Field(default=(), max_length=2)  # By number.
    only: Literal["all", "wrong", "differing"] = "all"


def row_page(workspace: Workspace, model: LazyModel, history: Tries, asked: Paging) -> dict[str, Any]:
    by_number = {one.number: one for one in history.on(asked)}
    tries = [by_number[number] for number in asked.tries if number in by_number]
    comparison = compare(*tries) if len(tries) == 2 else None
    lists = {"all": sampled_rows(workspace, asked)}
    lists |= {"wrong": tries[0].wrong_rows} if tries and tries[0].result.headline is not None else {}
    lists |= {"differing": comparison.differing} if comparison else {}

    only = asked.only if asked.only in lists else "all"
    page = min(asked.page, max(0, len(lists[only]) - 1) // PAGE_SIZE)
    shown, rows = lists[only][page * PAGE_SIZE :][:PAGE_SIZE], workspace.rows(asked.dataset, asked.split)
    return {
        "only": only,
        "counts": {name: len(numbers) for name, numbers in lists.items()},
        "page": page,
        "first": page * PAGE_SIZE,
        "comparison": comparison and comparison._asdict() | {"differing": len(comparison.differing)},
        "rows": [
            {
                "row": row,
                "fields": shown_fields(rows.read(row)),
                "prompt": prompt,
                "answers": [one.answer(row) for one in tries],
            }
            for row, prompt in prompts(workspace, model, asked, shown).items()
        ],
    }
