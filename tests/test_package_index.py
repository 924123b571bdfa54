"""Fetching the templates, against an index on the loopback address."""

import base64
import hashlib
import http.server
import logging
import os
import shutil
import ssl
import subprocess
import threading
import traceback

import pytest

from t0x import T0xError
from t0x.prompts import archive, package_index

CONTENT, SECRET = b"an archive", "s3cr3t"


class Index(http.server.BaseHTTPRequestHandler):
    """The first part of the path says how it behaves."""

    def do_GET(self):
        kind, status, body = self.path.split("/")[1], 200, CONTENT
        self.server.asked.append(self.path)
        if self.path.endswith("/promptsource/"):
            link = f"{self.server.url}/{kind}/{SECRET}/{archive.ARCHIVE_NAME}"
            body = f'<a href="{link}">{archive.ARCHIVE_NAME}</a>'.encode() * (kind != "empty")
        elif kind in ("altered", "broken"):
            status, body = 200 if kind == "altered" else 500, b"something else"
        if kind == "private" and self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            status = 401
        self.send_response(404 if kind == "absent" else status)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """With none of this machine's own set-up of pip, so that no other index is asked."""
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(package_index, "_config_files", lambda: [tmp_path / "pip.conf"])
    monkeypatch.setattr(archive, "cache_dir", lambda: tmp_path / "cache")
    monkeypatch.setattr(archive, "ARCHIVE_SHA256", hashlib.sha256(CONTENT).hexdigest())
    server = http.server.HTTPServer(("127.0.0.1", 0), Index)
    monkeypatch.setattr("pypi_simple.PYPI_SIMPLE_ENDPOINT", f"http://127.0.0.1:{server.server_port}/absent")

    def serve(context=None):
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.asked = f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield serve
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("login", [f"me:{SECRET}@", f"{SECRET}@", ""])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [("private", "401"), ("absent", "404"), ("broken", "500"), ("empty", "has no"), ("altered", "another SHA-256")],
)
def test_no_failure_shows_a_password_or_a_token(serve, monkeypatch, tmp_path, caplog, login, kind, cause):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("PIP_INDEX_URL", f"{serve().url.replace('//', '//' + login)}/{kind}/{SECRET}/simple")
    with pytest.raises(T0xError, match=rf"\(127.0.0.1:\d+: .*{cause}") as caught:
        archive.cached_archive()
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert caught.value.__cause__.__context__ is None
    assert list((tmp_path / "cache").iterdir()) == []


def test_the_index_comes_from_pips_file_and_the_environment_overrides_it(serve, monkeypatch, tmp_path):
    server = serve()
    private = f"{server.url.replace('//', '//me:p%40ss@')}/private"
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex_url = {server.url}/broken\n[install]\nindex-url = {server.url}/empty\n"
        f"extra-index-url =\n  {server.url}/altered\n  {private}"
    )
    assert archive.cached_archive().read_bytes() == CONTENT
    assert [path.split("/")[1] for path in server.asked] == ["empty", "altered", "altered", "private", "private"]
    archive.cached_archive().unlink()
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/open")
    archive.cached_archive()
    assert [path.split("/")[1] for path in server.asked[5:]] == ["open", "open"]


def test_no_index_means_none(serve, monkeypatch, tmp_path):
    server = serve()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(T0xError, match="no index"):
        archive.cached_archive()
    (tmp_path / archive.ARCHIVE_NAME).write_bytes(CONTENT)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert (archive.cached_archive().read_bytes(), server.asked) == (CONTENT, [])


def test_a_broken_configuration_is_not_quoted(serve, tmp_path):
    (tmp_path / "pip.conf").write_text(f"index-url = {serve().url}/{SECRET}")
    with pytest.raises(T0xError, match=r"pip\.conf cannot be read") as caught:
        archive.cached_archive()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_pips_certificate_is_trusted(serve, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=index -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    settings = f"[global]\nindex-url = {serve(context).url}/open\n"
    (tmp_path / "pip.conf").write_text(settings)
    with pytest.raises(T0xError, match="certificate is not trusted"):
        archive.cached_archive()
    (tmp_path / "pip.conf").write_text(f"{settings}cert = {cert}")
    assert archive.cached_archive().read_bytes() == CONTENT


def test_the_files_are_the_ones_that_pip_reads(monkeypatch, tmp_path):
    theirs = pytest.importorskip("pip._internal.configuration")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    (tmp_path / "named.conf").touch()
    for named in (tmp_path / "named.conf", tmp_path / "missing.conf"):
        monkeypatch.setenv("PIP_CONFIG_FILE", str(named))
        files = dict(theirs.Configuration(isolated=False).iter_config_files())
        expected = [file for kind in theirs.OVERRIDE_ORDER for file in files.get(kind, ())]
        assert list(map(str, package_index._config_files())) == expected
