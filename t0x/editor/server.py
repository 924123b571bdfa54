"""The editor's web server. It answers only its own page, on this machine."""

import logging
import secrets
import socket
from pathlib import Path
from typing import Any

import flask
import pydantic
from werkzeug.exceptions import Forbidden, HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from t0x.editor.model import LazyModel
from t0x.editor.preview import preview
from t0x.editor.template_file import ConflictError, Opened
from t0x.editor.views import FIRST_VIEW, VIEWS, Editing, draft_suite
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError, first_line
from t0x.prompts.yaml_file import MAX_FILE_BYTES

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class _Browse(pydantic.BaseModel):
    dataset: str


class _Preview(Editing, frozen=True):
    all_rows: bool = False


class _Try(Editing, frozen=True):
    view: str = FIRST_VIEW


class _Save(Editing, frozen=True):
    replaces: Opened | None = None


def listen(workspace: Workspace, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """The server, and its address. The token is in the fragment, which a browser sends nowhere by itself."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # It would log a line for each keystroke.
    try:
        listener = socket.create_server((_LOOPBACK, port))  # Werkzeug would exit by itself if this failed.
    except (OSError, OverflowError) as error:
        raise T0xError(f"Cannot listen on port {port}: {first_line(error)}. Choose another with --port.") from error
    with listener:
        server = make_server(_LOOPBACK, port, make_app(workspace, token), threaded=True, fd=listener.fileno())
        return server, f"http://{_LOOPBACK}:{listener.getsockname()[1]}/#{token}"


def make_app(workspace: Workspace, token: str) -> flask.Flask:
    app = flask.Flask(__name__, template_folder=Path(__file__).parent, static_folder=None)
    # A site can point its own name at this machine, but its requests then carry that name.
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=MAX_FILE_BYTES)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(Exception, _as_message)
    model = LazyModel(workspace.settings)

    @app.before_request
    def require_token() -> None:
        request = flask.request
        if request.routing_exception or request.endpoint == "page":  # The page holds no data.
            return
        if not secrets.compare_digest(request.headers.get("X-Token", "").encode(), token.encode()):
            raise Forbidden("Open the whole address that `t0x prompts edit` printed. It changes at each start.")

    @app.get("/")
    def page() -> Any:
        nonce = secrets.token_urlsafe(16)
        html = flask.render_template("page.html", nonce=nonce, views=VIEWS)
        return html, {"Content-Security-Policy": _POLICY.format(nonce)}

    @app.post("/datasets")
    def datasets() -> Any:
        return {"names": workspace.names, "first": workspace.first, "model": workspace.settings.model}

    @app.post("/templates")
    def templates() -> Any:
        name = _Browse.model_validate(flask.request.json).dataset
        file = workspace.file(name)
        saved = [entry.draft for entry in file.entries()]
        return {
            "splits": workspace.splits(name),
            "file": str(file.path),
            "saved": [{"draft": draft.model_dump(), "version": draft.version} for draft in saved],
            "built_in": [{"draft": draft.model_dump()} for draft in workspace.built_in(name)],
        }

    @app.post("/preview")
    def show() -> Any:
        asked = _Preview.model_validate(flask.request.json)
        return preview(workspace, model, asked, asked.all_rows)

    @app.post("/try")
    def attempt() -> Any:
        asked = _Try.model_validate(flask.request.json)
        suite = draft_suite(workspace, asked, asked.view)
        return model.attempt(suite, asked.shown(suite.tasks[0].split.rows))

    @app.post("/save")
    def save() -> Any:
        asked = _Save.model_validate(flask.request.json)
        draft, backup = workspace.file(asked.dataset).save(asked.draft, asked.replaces)
        return {
            "draft": draft.model_dump(),
            "version": draft.version,
            "backup": backup and str(backup),
            "command": workspace.eval_command(asked.dataset, asked.split, asked.method(FIRST_VIEW).name),
        }

    return app


def _as_message(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 400
    if isinstance(error, pydantic.ValidationError):
        fault = error.errors()[0]
        return {"error": f"Bad {'.'.join(map(str, fault['loc'])) or 'request'}: {fault['msg']}."}, 400
    if isinstance(error, T0xError | OSError):
        return {"error": str(error)}, 409 if isinstance(error, ConflictError) else 400
    log.error("The editor failed.", exc_info=error)
    return {"error": f"The editor failed: {first_line(error)}. The terminal has the traceback."}, 500
