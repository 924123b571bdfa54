"""What a draft makes of the rows on the page, in each view, with the checks of `t0x prompts check`."""

import json
from typing import Any, get_args

from t0x.editor.exams import ROWS_SHOWN, Editing, View, draft_exam, on_rows
from t0x.editor.model import LazyModel
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.checking import check_template
from t0x.evaluation.exam import Exam
from t0x.evaluation.methods import pose
from t0x.prompts.letters import letters_for
from t0x.prompts.template import Row
from t0x.sources.tables import plain_name
from t0x.tasks.questions import Invalid
from t0x.tasks.task import as_text
from t0x.tokens.encoding import Encoding

_FIELD_CHARACTERS = 2000


def preview(workspace: Workspace, model: LazyModel, editing: Editing, all_rows: bool = False) -> dict[str, Any]:
    """The rows' fields come even if the draft is broken, since they are what it takes to mend it."""
    rows = workspace.rows(editing.dataset, editing.split)
    shown, views = editing.shown(rows), dict[str, Any]()
    for view in get_args(View):
        try:
            exam, encoding = draft_exam(workspace, editing, view, all_rows), model.encoding
            check = check_template(exam, exam.parts[0], encoding)
            figures = {name: value for name, value in check.figures().items() if name not in ("dataset", "template")}
            prompts = [_prompt(on_rows(exam, [index]), encoding) for index in shown]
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


def _prompt(exam: Exam, encoding: Encoding) -> dict[str, Any]:
    """For the exam's one row: what the model is given, and what it should predict."""
    [part], method = exam.parts, exam.settings.method
    try:
        [question] = exam.questions(part, encoding)
        if question is None:
            return {"skipped": True}
        if isinstance(question, Invalid):
            return {"fault": question.cause}
        posed, prompt = pose(question, part.task.dataset, encoding, exam.settings), question.prompt
    except T0xError as error:
        return {"fault": str(error)}
    given, target = posed.input, prompt.target
    if method == "flipped":
        given, target = as_text(prompt, prompt.target or question.choices[0], "flipped")
    elif method == "mcp" and target:
        target = letters_for(len(question.choices))[prompt.target_index]
    is_cut = prompt.cut_a_field or any(pair.truncated for pair in posed.pairs)
    return {"input": given, "target": target, "choices": question.choices * (method == "rank"), "cut": is_cut}
