"""What a draft makes of the rows on the page, in each view, with the checks of `t0x prompts check`."""

import json
from typing import Any

from t0x.editor.model import LazyModel
from t0x.editor.views import ROWS_SHOWN, VIEWS, Editing, draft_suite, on_rows
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.checking import check_template
from t0x.evaluation.examples import Skipped, examples_of
from t0x.evaluation.queries import is_truncated, query_for
from t0x.evaluation.suite import Suite
from t0x.prompts.template import Row
from t0x.sources.tables import plain_name
from t0x.tasks.questions import Invalid
from t0x.tokens.encoding import Encoding

_FIELD_CHARACTERS = 2000


def preview(workspace: Workspace, model: LazyModel, editing: Editing, all_rows: bool = False) -> dict[str, Any]:
    """The rows' fields come even if the draft is broken, since they are what it takes to mend it."""
    rows = workspace.rows(editing.dataset, editing.split)
    shown, views = editing.shown(rows), dict[str, Any]()
    for view in VIEWS:
        try:
            suite = draft_suite(workspace, editing, view, all_rows)
            encoding = model.encoding_for(suite.settings)
            check = check_template(suite.tasks[0], encoding, suite.settings)
            figures = {name: value for name, value in check.figures().items() if name not in ("dataset", "template")}
            prompts = [_prompt(on_rows(suite, [index]), encoding) for index in shown]
            views[view] = {"figures": figures, "faults": check.faults, "prompts": prompts}
        except T0xError as error:
            views[view] = {"error": str(error)}
    fields = [{"row": index, "fields": _fields(rows.read(index))} for index in shown]
    return {"count": rows.count, "page_size": ROWS_SHOWN, "rows": fields, "views": views}


def _fields(row: Row) -> list[dict[str, str]]:
    fields = []
    for column, value in row.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        ending = f"... ({len(text):,} characters)" * (len(text) > _FIELD_CHARACTERS)
        name = column if column.isidentifier() else plain_name(column)
        fields.append({"name": name, "text": text[:_FIELD_CHARACTERS] + ending})
    return fields


def _prompt(suite: Suite, encoding: Encoding) -> dict[str, Any]:
    """For the suite's one row: what the model is given, and what it should predict."""
    try:
        [example] = examples_of(suite.tasks[0], encoding, suite.settings)
        if isinstance(example, Skipped):
            return {"skipped": True}
        if isinstance(example, Invalid):
            return {"fault": example.cause}
        query = query_for(example, encoding)
    except T0xError as error:
        return {"fault": str(error)}
    return {**suite.settings.method.preview(example, query), "cut": is_truncated(example, query)}
