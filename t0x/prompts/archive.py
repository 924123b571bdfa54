"""promptsource's pinned source archive: fetched once, and only its YAML read."""

import hashlib
import os
import re
import tarfile
import tempfile
from pathlib import Path

from t0x.errors import T0xError, first_line
from t0x.runtime.cache import cache_dir

ARCHIVE_NAME = "promptsource-0.2.3.tar.gz"
ARCHIVE_SHA256 = "f106c889778a0fe5590e7183904bf964e1a01691c8a29451e44f3df5ddef05f5"
_TEMPLATE_FILE = re.compile(r"[^/]+/promptsource/templates/(.+)/templates\.yaml")


def cached_archive() -> Path:
    path = cache_dir() / ARCHIVE_NAME
    if not path.exists():
        _download(path)
    return path


def read_archive(path: Path) -> dict[str, bytes]:
    """The text of each `templates.yaml`, by dataset. Nothing is unpacked to disk."""
    if not _is_pinned(path):
        raise T0xError(f"{path} is not {ARCHIVE_NAME}: its SHA-256 should be {ARCHIVE_SHA256}. Replace or delete it.")
    with tarfile.open(path) as archive:
        return {
            match[1]: file.read()
            for member in archive
            if (match := _TEMPLATE_FILE.fullmatch(member.name)) and (file := archive.extractfile(member))
        }


def _is_pinned(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == ARCHIVE_SHA256


def _download(path: Path) -> None:
    import pypi_simple

    path.parent.mkdir(parents=True, exist_ok=True)
    index = os.environ.get("PIP_INDEX_URL", pypi_simple.PYPI_SIMPLE_ENDPOINT)
    try:
        # Renamed into place when whole, because several jobs may share the cache.
        with pypi_simple.PyPISimple(index) as client, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            files = {file.filename: file for file in client.get_project_page("promptsource", timeout=60).packages}
            client.download_package(files[ARCHIVE_NAME], Path(scratch, ARCHIVE_NAME), verify=False, timeout=60)
            if not _is_pinned(Path(scratch, ARCHIVE_NAME)):
                raise T0xError("the index sent a file with another SHA-256")
            Path(scratch, ARCHIVE_NAME).replace(path)
    except (OSError, KeyError, ValueError, T0xError, pypi_simple.NoSuchProjectError) as error:
        raise T0xError(
            f"Could not fetch the P3 templates ({_root_cause(error)}). Get {ARCHIVE_NAME} from the Python package "
            f"index and save it as {path}, or point T0X_TEMPLATES at a folder of promptsource templates."
        ) from error


def _root_cause(error: BaseException) -> str:
    """Such as "Connection refused", which `requests` wraps in three layers of its own."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return first_line(error)
