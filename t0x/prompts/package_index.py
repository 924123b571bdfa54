"""One file from the Python package index that pip is set up to use.

An index's URL may hold a password, or a token in its path, and HTTP libraries quote URLs in their errors. So nothing
of such an error leaves this module but its kind, and nothing of a URL but its host.
"""

import configparser
import hashlib
import os
import shutil
import ssl
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from t0x.errors import T0xError

_TIMEOUT = "60"  # Seconds.


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def fetch(project: str, filename: str, digest: str, target: Path) -> None:
    """Looks in pip's `find-links` folders, its index and its extra indexes, until one has a file with this SHA-256."""
    import pypi_simple

    options = pip_options()
    for folder in options.get("find-links", "").split():
        found = Path(os.path.expanduser(folder.removeprefix("file://")), filename)
        if os.path.isfile(found) and sha256(found) == digest:
            shutil.copyfile(found, target)
            return
    if options.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        raise T0xError("pip is set up to use no index")
    faults = []
    for url in (
        options.get("index-url", pypi_simple.PYPI_SIMPLE_ENDPOINT),
        *options.get("extra-index-url", "").split(),
    ):
        try:
            _download(url, options, project, filename, target)
            if sha256(target) == digest:
                return
            cause = "it sent a file with another SHA-256"
        except Exception as error:  # Whatever it is, its text and its traceback may hold the URL.
            cause = _cause(error)
        faults.append(f"{url.rpartition('@')[2].split('//')[-1].split('/')[0].split('?')[0]}: {cause}")
    raise T0xError("; ".join(faults))


def pip_options() -> dict[str, str]:
    """From pip's files and its environment variables, with pip's precedence. pip itself need not be installed."""
    parser = configparser.RawConfigParser(strict=False)
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}, "download": {}}
    for file in _config_files():
        parser.clear()
        try:
            parser.read(file)
        except (configparser.Error, UnicodeError):
            break  # The error quotes the line.
        for name in sections.keys() & parser.sections():
            sections[name] |= {key.replace("_", "-").removeprefix("--"): value for key, value in parser.items(name)}
    else:
        variables = {key[4:].lower().replace("_", "-"): value for key, value in os.environ.items() if key[:4] == "PIP_"}
        return {key: value for layer in (*sections.values(), variables) for key, value in layer.items() if value}
    raise T0xError(f"pip's configuration in {file} cannot be read")


def _config_files() -> list[Path]:
    """Each overrides those before it."""
    if (named := os.environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    shared = [Path(folder, "pip") for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    own = [Path.home() / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip")]
    if sys.platform == "darwin":
        shared.append(Path("/Library/Application Support/pip"))
        own.append(Path.home() / "Library/Application Support/pip")
    folders = [*shared, Path("/etc"), *([] if named and os.path.exists(named) else own), Path(sys.prefix)]
    return [*(folder / "pip.conf" for folder in folders), *([Path(named)] if named else [])]


def _download(url: str, options: Mapping[str, str], project: str, filename: str, target: Path) -> None:
    import pypi_simple
    import requests

    index = urlsplit(url)
    host = index.netloc.rpartition("@")[2]
    trusted = options.get("trusted-host", "").split()
    certificates = {name: os.path.expanduser(options[name]) for name in ("cert", "client-cert") if name in options}
    for name in (name for name, path in certificates.items() if not os.path.exists(path)):
        raise T0xError(f"pip's {name}, {certificates[name]}, does not exist")

    class Session(requests.Session):
        """Gives each request its options, since `requests` puts its environment variables before a session's."""

        def request(self, method: Any, url: Any, *given: Any, **named: Any) -> Any:
            asked = urlsplit(url)
            named["verify"] = {asked.netloc, asked.hostname}.isdisjoint(trusted) and certificates.get("cert", True)
            named["cert"] = certificates.get("client-cert")
            if "proxy" in options:
                named["proxies"] = dict.fromkeys(("http", "https"), options["proxy"])
            if index.username and (asked.scheme, asked.netloc) == (index.scheme, host):  # Not for a file elsewhere.
                named["auth"] = unquote(index.username), unquote(index.password or "")
            return super().request(method, url, *given, **named)

    timeout = float(options.get("timeout") or options.get("default-timeout") or _TIMEOUT)
    with pypi_simple.PyPISimple(index._replace(netloc=host).geturl(), session=Session()) as client:
        files = {file.filename: file for file in client.get_project_page(project, timeout=timeout).packages}
        if filename not in files:
            raise T0xError(f"it has no {filename}")
        client.download_package(files[filename], target, verify=False, timeout=timeout)


def _cause(error: BaseException) -> str:
    """Such as "Connection refused", which `requests` wraps in three layers of its own."""
    import pypi_simple

    if isinstance(error, T0xError):
        return str(error)
    if isinstance(error, pypi_simple.NoSuchProjectError):
        return "HTTP status 404"
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP status {response.status_code}"
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted, {error.verify_message}"
    return (
        error.strerror
        if isinstance(error, OSError) and isinstance(error.errno, int) and error.strerror
        else type(error).__name__
    )
