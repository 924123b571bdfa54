"""promptsource's pinned source archive: fetched once, and only its YAML read."""

import re
import tarfile
from pathlib import Path

from t0x.errors import T0xError, first_line
from t0x.prompts.package_index import fetch, sha256
from t0x.runtime.cache import cache_dir
from t0x.runtime.files import whole_or_nothing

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
    if sha256(path) != ARCHIVE_SHA256:
        raise T0xError(f"{path} is not {ARCHIVE_NAME}: its SHA-256 should be {ARCHIVE_SHA256}. Replace or delete it.")
    with tarfile.open(path) as archive:
        return {
            match[1]: file.read()
            for member in archive
            if (match := _TEMPLATE_FILE.fullmatch(member.name)) and (file := archive.extractfile(member))
        }


def _download(path: Path) -> None:
    try:
        with whole_or_nothing(path) as partial:  # Several jobs may share the cache.
            fetch("promptsource", ARCHIVE_NAME, ARCHIVE_SHA256, Path(partial))
    except (OSError, T0xError) as error:
        raise T0xError(
            f"Could not fetch the P3 templates ({first_line(error)}). Get {ARCHIVE_NAME} from the Python package "
            f"index and save it as {path}, or point T0X_TEMPLATES at a folder of promptsource templates."
        ) from error
