"""The requests that read a split's rows, and put a draft to them."""

from typing import Any

import flask

from t0x.editor.editing import Editing, Place, draft_suite, sampled_rows
from t0x.editor.fields import insertable
from t0x.editor.model import LazyModel
from t0x.editor.preview import checks
from t0x.editor.row_pages import Paging, row_page
from t0x.editor.tries import Tries
from t0x.editor.workspace import Workspace

_ROWS_FOR_FIELDS = 200


class _Check(Editing, frozen=True):
    all_rows: bool = False


def row_routes(workspace: Workspace) -> flask.Blueprint:
    routes = flask.Blueprint("rows", __name__)
    model, tries = LazyModel(workspace.settings), Tries()

    @routes.post("/open")
    def open_split() -> Any:
        """The one request that may wait for a download. The page sends none of the others until it has ended."""
        place = Place.model_validate(flask.request.json)
        rows = workspace.rows(place.dataset, place.split)
        return {
            "count": rows.count,
            "sampled": len(sampled_rows(workspace, place)),
            **insertable([rows.read(index) for index in rows.spread(_ROWS_FOR_FIELDS)]),
            "tries": tries.summaries(place),
        }

    @routes.post("/check")
    def check() -> Any:
        asked = _Check.model_validate(flask.request.json)
        return checks(workspace, model, asked, asked.all_rows)

    @routes.post("/rows")
    def rows() -> Any:
        return row_page(workspace, model, tries, Paging.model_validate(flask.request.json))

    @routes.post("/try")
    def attempt() -> Any:
        asked = Editing.model_validate(flask.request.json)
        suite = draft_suite(workspace, asked, model.direction)
        method = suite.settings.method
        same = (one for one in tries.on(asked) if (one.draft, one.method.name) == (asked.draft, method.name))
        tried = next(same, None) or tries.add(asked, method, model.evaluate(suite))
        return {"number": tried.number, "tries": tries.summaries(asked)}

    return routes
