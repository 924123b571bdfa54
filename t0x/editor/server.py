"""The editor's web server. It answers only its own page, on this machine."""

import logging
import secrets
import socket
from typing import Any

import flask
import pydantic
from werkzeug.exceptions import Forbidden, HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from t0x.editor.row_routes import row_routes
from t0x.editor.template_file import ConflictError
from t0x.editor.template_routes import template_routes
from t0x.editor.workspace import Workspace
from t0x.errors import T0xError, first_line
from t0x.evaluation.methods import built_in_methods
from t0x.prompts.template import TemplateError
from t0x.prompts.yaml_file import MAX_FILE_BYTES

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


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
    app = flask.Flask(__name__)
    # A site can point its own name at this machine, but its requests then carry that name.
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=MAX_FILE_BYTES)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(Exception, _as_message)
    app.register_blueprint(template_routes(workspace))
    app.register_blueprint(row_routes(workspace))

    @app.before_request
    def require_token() -> None:
        request = flask.request
        if request.routing_exception or request.endpoint in ("page", "static"):  # These hold no data.
            return
        if not secrets.compare_digest(request.headers.get("X-Token", "").encode(), token.encode()):
            raise Forbidden("Open the whole address that `t0x prompts edit` printed. It changes at each start.")

    @app.after_request
    def add_policy(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    @app.get("/")
    def page() -> Any:
        return app.send_static_file("page.html")

    @app.post("/datasets")
    def datasets() -> Any:
        titles = {name: method.editor_view for name, method in built_in_methods().items() if method.editor_view}
        methods = dict(sorted(titles.items(), key=lambda pair: pair[1]))
        return {
            "names": workspace.names,
            "first": workspace.first,
            "model": workspace.settings.model,
            "methods": methods,
        }

    return app


def _as_message(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 400
    if isinstance(error, pydantic.ValidationError):
        fault = error.errors()[0]
        return {"error": f"Bad {'.'.join(map(str, fault['loc'])) or 'request'}: {fault['msg']}."}, 400
    if isinstance(error, TemplateError):
        return {"error": str(error), "box": error.key, "line": error.line, "cause": error.cause}, 400
    if isinstance(error, T0xError | OSError):
        return {"error": str(error)}, 409 if isinstance(error, ConflictError) else 400
    log.error("The editor failed.", exc_info=error)
    return {"error": f"The editor failed: {first_line(error)}. The terminal has the traceback."}, 500
