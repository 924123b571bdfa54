"""What a draft makes of the rows: the checks of `t0x prompts check`, and each row's prompt."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from t0x.editor.command import eval_command
from t0x.editor.editing import Editing, draft_suite
from t0x.editor.model import LazyModel
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.checking import check_template
from t0x.evaluation.examples import Skipped, examples_of
from t0x.evaluation.queries import is_truncated, query_for
from t0x.evaluation.suite import Suite
from t0x.tasks.questions import Invalid
from t0x.tokens.encoding import Encoding


def checks(workspace: Workspace, model: LazyModel, editing: Editing, all_rows: bool = False) -> dict[str, Any]:
    suite = draft_suite(workspace, editing, model.direction)
    checked = draft_suite(workspace, editing, model.direction, limit=None, sample=None) if all_rows else suite
    check = check_template(checked.tasks[0], model.encoding_for(checked), checked.settings)
    return {
        "method": suite.settings.method.name,
        "figures": {name: value for name, value in check.figures().items() if name not in ("dataset", "template")},
        "faults": check.faults,
        "command": eval_command(workspace, suite)._asdict(),
    }


def prompts(workspace: Workspace, model: LazyModel, editing: Editing, rows: Sequence[int]) -> dict[int, Any]:
    """The inputs alone while the draft has no target yet, and None if it is broken. `checks` gives the cause."""
    for unlabelled in (workspace.settings.unlabelled, True):
        with contextlib.suppress(T0xError):
            suite = draft_suite(workspace, editing, model.direction, unlabelled=unlabelled)
            encoding = model.encoding_for(suite)
            return {row: _prompt(suite, encoding, row) for row in rows}
    return dict.fromkeys(rows)


def _prompt(suite: Suite, encoding: Encoding, row: int) -> dict[str, Any]:
    """What the model is given, and what it should predict."""
    try:
        [example] = examples_of(dataclasses.replace(suite.tasks[0], row_numbers=[row]), encoding, suite.settings)
        if isinstance(example, Skipped):
            return {"skipped": True}
        if isinstance(example, Invalid):
            return {"fault": f"This row cannot be scored: {example.cause}."}
        query = query_for(example, encoding)
    except T0xError as error:
        return {"fault": str(error)}
    return {**suite.settings.method.preview(example, query), "cut": is_truncated(example, query)}
