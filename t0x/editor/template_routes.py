"""The requests that list and change a dataset's templates."""

from collections import defaultdict
from typing import Any

import flask
import pydantic

from t0x.editor.draft import Draft
from t0x.editor.history import History
from t0x.editor.template_file import Change, Opened
from t0x.editor.workspace import Workspace


class _Browse(pydantic.BaseModel):
    dataset: str


class _Save(_Browse):
    draft: Draft
    opened: Opened | None = None


class _Delete(_Browse):
    opened: Opened


class _Rename(_Delete):
    name: str


class _Revert(_Browse):
    number: int


def template_routes(workspace: Workspace) -> flask.Blueprint:
    routes = flask.Blueprint("templates", __name__)
    histories: dict[str, History] = defaultdict(History)

    def listing(name: str) -> dict[str, Any]:
        file = workspace.file(name)
        return {
            "file": str(file.path),
            "saved": [_as_saved(entry.draft) for entry in file.entries()],
            "built_in": [{"kind": "built_in", "draft": draft.model_dump()} for draft in workspace.built_in(name)],
            **histories[name].latest(),
        }

    def outcome(name: str, change: Change, act: str | None = None) -> dict[str, Any]:
        if act and change.before != change.after:
            histories[name].record(act.format(*change.names), change)
        return {
            "listing": listing(name),
            "before": change.before and _as_saved(change.before.draft),
            "after": change.after and _as_saved(change.after.draft),
            "backup": change.backup and str(change.backup),
        }

    @routes.post("/templates")
    def templates() -> Any:
        name = _Browse.model_validate(flask.request.json).dataset
        return listing(name) | {"splits": workspace.splits(name), "to_download": workspace.splits_to_download(name)}

    @routes.post("/save")
    def save() -> Any:
        asked = _Save.model_validate(flask.request.json)
        return outcome(asked.dataset, workspace.file(asked.dataset).save(asked.draft, asked.opened), "saving '{}'")

    @routes.post("/copy")
    def copy() -> Any:
        asked = _Save.model_validate(flask.request.json)
        return outcome(asked.dataset, workspace.file(asked.dataset).copy(asked.draft), "making '{}'")

    @routes.post("/rename")
    def rename() -> Any:
        asked = _Rename.model_validate(flask.request.json)
        change = workspace.file(asked.dataset).rename(asked.opened, asked.name)
        return outcome(asked.dataset, change, "renaming '{}' to '{}'")

    @routes.post("/delete")
    def delete() -> Any:
        asked = _Delete.model_validate(flask.request.json)
        return outcome(asked.dataset, workspace.file(asked.dataset).delete(asked.opened), "deleting '{}'")

    @routes.post("/revert")
    def revert() -> Any:
        asked = _Revert.model_validate(flask.request.json)
        file = workspace.file(asked.dataset)
        return outcome(asked.dataset, histories[asked.dataset].revert(file, asked.number))

    return routes


def _as_saved(draft: Draft) -> dict[str, Any]:
    return {"kind": "saved", "draft": draft.model_dump(), "version": draft.version}
